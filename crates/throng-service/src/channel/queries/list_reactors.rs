use serde::{Deserialize, Serialize};
use throng_cluster::{decode_rows, flatten_run_error};
use throng_model::{ChannelId, Cursor, Emoji, MessageId, ReactorList, Result, UserId};
use throng_store::{RangeQuery, Text};

use crate::{
    channel::{
        reader::ChannelReader, request::impl_slot_request, service::ListKey, transaction::new_message_not_found_error,
    },
    history::retry_if_expired,
    schema::ReactorRow,
};

/// Lists the users who reacted with `emoji`. Identical requests for an unchanged channel share one read.
#[derive(Serialize, Deserialize)]
pub(crate) struct ListReactors {
    pub channel_id: ChannelId,
    pub id: MessageId,
    pub emoji: Emoji,
    pub after: Option<UserId>,
    pub limit: usize,
}

impl_slot_request!(ListReactors -> ReactorList, READ_ONLY: bool = true);

impl ListReactors {
    async fn run(self, channel: ChannelReader) -> Result<ReactorList> {
        let position = (self.id, self.emoji.clone(), self.after.clone());
        let key = ListKey { version: get_non_append_version(&channel).await?, position, limit: self.limit };
        let start_read = || {
            let channel = channel.clone();
            async move { retry_if_expired(|| self.read_reactors(&channel)).await }
        };
        flatten_run_error(channel.service.lists.reactors.join(key, start_read).await)
    }

    async fn read_reactors(&self, channel: &ChannelReader) -> Result<ReactorList> {
        let version = get_non_append_version(channel).await?;
        let generation = self.check_message_exists(channel).await?;
        let partition = ReactorRow::partition(&channel.id, generation, self.id.0);
        let prefix = partition.with_column::<Text>(&Emoji::identity(&self.emoji));
        let after = self.after.as_ref().map(|user_id| prefix.clone().with_column::<Text>(user_id));
        let rows = channel.context.storage.read(RangeQuery::new(prefix).after(after).limit(self.limit + 1)).await?;
        // The reactors of a message that was deleted meanwhile may be partly removed.
        if get_non_append_version(channel).await? != version {
            self.check_message_exists(channel).await?;
        }
        let user_ids: Vec<_> =
            decode_rows::<ReactorRow>(&rows)?.iter().take(self.limit).map(|row| UserId::trusted(row.user_id)).collect();
        let next_cursor = user_ids.last().filter(|_| rows.len() > self.limit).map(Cursor::encode);
        Ok(ReactorList { user_ids, next_cursor })
    }

    /// Returns the channel's generation if the message exists.
    async fn check_message_exists(&self, channel: &ChannelReader) -> Result<u64> {
        let generation = channel.read_state(|state| state.header.generation).await?;
        let messages = channel.fetch_messages(vec![self.id]).await?;
        messages.get(self.id).map(|_| generation).ok_or_else(|| new_message_not_found_error(self.id))
    }
}

async fn get_non_append_version(channel: &ChannelReader) -> Result<u64> {
    channel.read_state(|state| state.versions.non_append).await
}
