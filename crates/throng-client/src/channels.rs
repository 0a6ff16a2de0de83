//! Channels and their members.

use reqwest::Method;

use crate::{
    AddMembers, Channel, ChannelId, ChannelList, Client, HotChannels, ListQuery, MemberList, Result, UpdateChannel,
    UserId, request::encode_path_segment, retry::RetryPolicy,
};

impl Client {
    /// Lists the channels.
    pub async fn channels(&self, query: &ListQuery) -> Result<ChannelList> {
        self.request(Method::GET, "/v1/channels").query(query).fetch_json().await
    }

    /// Lists the channels that are busiest now.
    pub async fn hot_channels(&self) -> Result<HotChannels> {
        self.request(Method::GET, "/v1/hot-channels").fetch_json().await
    }

    /// Reads a channel's metadata and its newest message's id.
    pub async fn channel(&self, channel: &ChannelId) -> Result<Channel> {
        self.request(Method::GET, channel_path(channel)).fetch_json().await
    }

    /// Replaces a channel's metadata.
    pub async fn update_channel(&self, channel: &ChannelId, update: &UpdateChannel) -> Result<Channel> {
        self.request(Method::PATCH, channel_path(channel)).json(update).fetch_json().await
    }

    /// Deletes a channel, with its history and members.
    ///
    /// It is not retried when its outcome is unknown: the id can be reused immediately, and a retry would delete what
    /// was written after the first attempt.
    pub async fn delete_channel(&self, channel: &ChannelId) -> Result<()> {
        self.request(Method::DELETE, channel_path(channel)).retry_policy(RetryPolicy::IfNotApplied).execute().await
    }

    /// Adds up to 1,000 members. Existing members are unchanged.
    pub async fn add_members(&self, channel: &ChannelId, members: &AddMembers) -> Result<()> {
        self.request(Method::POST, channel_path(channel) + "/members").json(members).execute().await
    }

    /// Lists a channel's members, each with their `last_read_id`.
    pub async fn members(&self, channel: &ChannelId, query: &ListQuery) -> Result<MemberList> {
        self.request(Method::GET, channel_path(channel) + "/members").query(query).fetch_json().await
    }

    /// Removes a member, and their read state.
    pub async fn remove_member(&self, channel: &ChannelId, user: &UserId) -> Result<()> {
        self.request(Method::DELETE, format!("{}/members/{}", channel_path(channel), encode_path_segment(user)))
            .execute()
            .await
    }
}

pub(crate) fn channel_path(channel: &ChannelId) -> String {
    format!("/v1/channels/{}", encode_path_segment(channel))
}
