//! A user's read states, messages and erasure.

use reqwest::Method;

use crate::{
    Ack, AckItem, Acks, ChannelId, Client, Erasure, ListQuery, MarkUnread, MessageId, MessageList, ReadStateList,
    ReadStateQuery, Result, UserId, request::encode_path_segment,
};

impl Client {
    /// Moves a member's cursor forward to a message, or with `None` to the newest.
    pub async fn ack(&self, user: &UserId, channel: &ChannelId, message_id: Option<MessageId>) -> Result<()> {
        self.request(Method::POST, membership_path(user, channel) + "/ack").json(&Ack { message_id }).execute().await
    }

    /// Sends up to 1,000 acks in one call. Acks of non-members are ignored.
    pub async fn acks(&self, acks: Vec<AckItem>) -> Result<()> {
        self.request(Method::POST, "/v1/acks").json(&Acks { acks }).execute().await
    }

    /// Moves a member's cursor back, so that this message is the first unread one.
    pub async fn mark_unread(&self, user: &UserId, channel: &ChannelId, message_id: MessageId) -> Result<()> {
        let path = membership_path(user, channel) + "/mark-unread";
        self.request(Method::POST, path).json(&MarkUnread { message_id }).execute().await
    }

    /// Lists a user's channels, with their unread and mention counts.
    pub async fn read_states(&self, user: &UserId, query: &ReadStateQuery) -> Result<ReadStateList> {
        self.request(Method::GET, user_path(user) + "/read-states").query(query).fetch_json().await
    }

    /// Lists a user's messages in all channels.
    pub async fn user_messages(&self, user: &UserId, query: &ListQuery) -> Result<MessageList> {
        self.request(Method::GET, user_path(user) + "/messages").query(query).fetch_json().await
    }

    /// Starts to erase a user's messages, reactions and memberships. [`Self::erasure`] reports the status.
    pub async fn erase_user(&self, user: &UserId) -> Result<()> {
        self.request(Method::DELETE, user_path(user)).execute().await
    }

    /// Reads the status of a user's erasure. If none was requested, the error is
    /// [`Code::NotFound`](crate::Code::NotFound).
    pub async fn erasure(&self, user: &UserId) -> Result<Erasure> {
        self.request(Method::GET, user_path(user) + "/erasure").fetch_json().await
    }
}

fn user_path(user: &UserId) -> String {
    format!("/v1/users/{}", encode_path_segment(user))
}

fn membership_path(user: &UserId, channel: &ChannelId) -> String {
    format!("{}/channels/{}", user_path(user), encode_path_segment(channel))
}
