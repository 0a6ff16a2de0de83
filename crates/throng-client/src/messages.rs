//! Messages, their reactions, and pins.

use reqwest::Method;
use uuid::Uuid;

use crate::{
    BulkDelete, ChannelId, Client, EditMessage, Emoji, ListQuery, Message, MessageId, MessageList, Nonce, Page,
    PageOrError, PageQuery, PageRequest, PageRequests, Pages, ReactorList, Result, SendMessage, UserId,
    channels::channel_path, request::encode_path_segment, retry::RetryPolicy,
};

impl Client {
    /// Sends `message`. If it has no nonce, one is generated, so that retries store it once.
    ///
    /// To retry a send after this call has failed, set the nonce yourself.
    pub async fn send(&self, channel: &ChannelId, mut message: SendMessage) -> Result<Message> {
        message.nonce.get_or_insert_with(|| Nonce::trusted(&Uuid::new_v4().simple().to_string()));
        self.request(Method::POST, channel_path(channel) + "/messages").json(&message).fetch_json().await
    }

    /// Reads a page of history, newest first. The default query is the newest 50 messages.
    pub async fn page(&self, channel: &ChannelId, query: &PageQuery) -> Result<Page> {
        self.request(Method::GET, channel_path(channel) + "/messages").query(query).fetch_json().await
    }

    /// Reads several pages in one call. The results are in request order, and each may fail independently.
    pub async fn pages(&self, requests: Vec<PageRequest>) -> Result<Vec<PageOrError>> {
        let request = self.request(Method::POST, "/v1/pages").json(&PageRequests { requests });
        Ok(request.fetch_json::<Pages>().await?.pages)
    }

    /// Reads one message. A missing one is [`Code::NotFound`](crate::Code::NotFound).
    pub async fn message(&self, channel: &ChannelId, id: MessageId) -> Result<Message> {
        self.request(Method::GET, message_path(channel, id)).fetch_json().await
    }

    /// Replaces the fields that `edit` names.
    ///
    /// An edit with `if_version` is not retried when its outcome is unknown, because a retry would conflict with the
    /// first attempt. Read the message to find out whether the edit was applied.
    pub async fn edit(&self, channel: &ChannelId, id: MessageId, edit: &EditMessage) -> Result<Message> {
        let retry_policy = if edit.if_version.is_some() { RetryPolicy::IfNotApplied } else { RetryPolicy::Idempotent };
        self.request(Method::PATCH, message_path(channel, id)).json(edit).retry_policy(retry_policy).fetch_json().await
    }

    /// Deletes a message, if it exists.
    pub async fn delete(&self, channel: &ChannelId, id: MessageId) -> Result<()> {
        self.request(Method::DELETE, message_path(channel, id)).execute().await
    }

    /// Deletes those of up to 1,000 messages that exist.
    pub async fn bulk_delete(&self, channel: &ChannelId, ids: Vec<MessageId>) -> Result<()> {
        self.request(Method::POST, channel_path(channel) + "/messages/bulk-delete")
            .json(&BulkDelete { ids })
            .execute()
            .await
    }

    /// Adds a user's reaction, unless it exists.
    pub async fn react(&self, channel: &ChannelId, id: MessageId, emoji: &Emoji, user: &UserId) -> Result<()> {
        self.request(Method::PUT, format!("{}/{}", emoji_path(channel, id, emoji), encode_path_segment(user)))
            .execute()
            .await
    }

    /// Removes a user's reaction, if it exists.
    pub async fn unreact(&self, channel: &ChannelId, id: MessageId, emoji: &Emoji, user: &UserId) -> Result<()> {
        self.request(Method::DELETE, format!("{}/{}", emoji_path(channel, id, emoji), encode_path_segment(user)))
            .execute()
            .await
    }

    /// Lists the users who reacted to a message with one emoji.
    pub async fn reactors(
        &self,
        channel: &ChannelId,
        id: MessageId,
        emoji: &Emoji,
        query: &ListQuery,
    ) -> Result<ReactorList> {
        self.request(Method::GET, emoji_path(channel, id, emoji)).query(query).fetch_json().await
    }

    /// Pins a message.
    pub async fn pin(&self, channel: &ChannelId, id: MessageId) -> Result<()> {
        self.request(Method::PUT, pin_path(channel, id)).execute().await
    }

    /// Unpins a message.
    pub async fn unpin(&self, channel: &ChannelId, id: MessageId) -> Result<()> {
        self.request(Method::DELETE, pin_path(channel, id)).execute().await
    }

    /// Lists a channel's pinned messages, newest first.
    pub async fn pins(&self, channel: &ChannelId, query: &ListQuery) -> Result<MessageList> {
        self.request(Method::GET, channel_path(channel) + "/pins").query(query).fetch_json().await
    }
}

fn message_path(channel: &ChannelId, id: MessageId) -> String {
    format!("{}/messages/{id}", channel_path(channel))
}

fn emoji_path(channel: &ChannelId, id: MessageId, emoji: &Emoji) -> String {
    format!("{}/reactions/{}", message_path(channel, id), encode_path_segment(emoji))
}

fn pin_path(channel: &ChannelId, id: MessageId) -> String {
    format!("{}/pins/{id}", channel_path(channel))
}
