//! Reads one message, the reactors of a message, and pinned messages.

use throng_model::{Anchor, ChannelId, Emoji, ListQuery, MessageId, ReactorList, Result, Window};

use super::service::Service;
use crate::{
    channel::{ListPins, ListReactors, new_message_not_found_error},
    json::EncodedJson,
};

impl Service {
    /// Returns the message `id`.
    pub async fn get_message(&self, channel_id: ChannelId, id: MessageId) -> Result<EncodedJson> {
        self.hot_channels.record_request(&channel_id);
        // As a page of one message, the read is coalesced and cached like any other page.
        let page = self.page_router.get_fresh_page(channel_id, Window { anchor: Anchor::Around(id), limit: 1 }).await?;
        page.get_message(id).ok_or_else(|| new_message_not_found_error(id))
    }

    /// Lists the users who reacted to the message `id` with `emoji`.
    pub async fn list_reactors(
        &self,
        channel_id: ChannelId,
        id: MessageId,
        emoji: Emoji,
        query: ListQuery,
    ) -> Result<ReactorList> {
        let (limit, after) = query.resolve()?;
        self.call(ListReactors { channel_id, id, emoji, after, limit }).await
    }

    /// Lists the pinned messages, newest first.
    pub async fn list_pins(&self, channel_id: ChannelId, query: ListQuery) -> Result<EncodedJson> {
        let (limit, after) = query.resolve()?;
        self.call(ListPins { channel_id, after, limit }).await
    }
}
