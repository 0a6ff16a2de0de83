use serde::{Deserialize, Serialize};
use throng_model::{ChannelId, MessageId, MessagesDeleted, Result, UserId, limits};

use crate::{
    channel::{
        command::{Command, MAX_BATCH_MESSAGE_READS},
        read_set::ReadKeys,
        reader::ChannelReader,
        request::{ChannelWrite, impl_slot_request},
        transaction::ChannelTransaction,
    },
    events::ChangeEvent,
    response::report_partial_write,
};

/// Deletes those of `ids` that exist.
#[derive(Serialize, Deserialize)]
pub struct DeleteMessages {
    /// The channel.
    pub channel_id: ChannelId,
    /// The messages.
    pub ids: Vec<MessageId>,
}

impl_slot_request!(DeleteMessages -> (), TIMEOUT_MULTIPLIER: u32 = 2);

impl ChannelWrite for DeleteMessages {
    fn validate(&self) -> Result<()> {
        limits::items("ids", &self.ids)
    }
}

impl DeleteMessages {
    async fn run(self, channel: ChannelReader) -> Result<()> {
        delete_in_batches(&channel, &self.ids, None).await
    }
}

/// Deletes `ids` in as many batches as they need. With `author_id`, it deletes only that user's messages.
pub(super) async fn delete_in_batches(
    channel: &ChannelReader,
    ids: &[MessageId],
    author_id: Option<UserId>,
) -> Result<()> {
    let mut is_partial = false;
    for chunk in ids.chunks(MAX_BATCH_MESSAGE_READS) {
        let mut remaining_ids = chunk.to_vec();
        while !remaining_ids.is_empty() {
            let result = channel.submit(DeleteBatch { ids: remaining_ids, author_id: author_id.clone() }).await;
            remaining_ids = if is_partial { result.map_err(report_partial_write) } else { result }?;
            is_partial = true;
        }
    }
    Ok(())
}

/// Deletes as many of `ids` as fit in the batch, and returns the others.
pub(in crate::channel) struct DeleteBatch {
    pub ids: Vec<MessageId>,
    /// If set, a message by any other author is kept.
    pub author_id: Option<UserId>,
}

impl Command for DeleteBatch {
    type Response = Vec<MessageId>;

    fn estimate_bytes(&self, _: &str) -> usize {
        size_of_val(self.ids.as_slice())
    }

    fn get_read_keys(&self) -> ReadKeys<'_> {
        ReadKeys { message_ids: &self.ids, ..ReadKeys::default() }
    }

    fn execute(self, transaction: &mut ChannelTransaction) -> Result<Vec<MessageId>> {
        let mut deleted_ids = Vec::new();
        let mut remaining_ids = self.ids.as_slice();
        while (deleted_ids.is_empty() || !transaction.is_full())
            && remaining_ids.first().is_some_and(|&id| !transaction.read_set.messages.is_deferred(id))
            && let Some(&id) = remaining_ids.split_off_first()
        {
            let Some(message) = transaction.find_message(id) else { continue };
            let row = message.decode(transaction.channel_id, id)?;
            if self.author_id.as_ref().is_some_and(|author_id| author_id.as_str() != row.author_id) {
                continue;
            }
            if row.pinned {
                transaction.header_mut().pin_count -= 1;
            }
            if row.reactions.iter().any(|reaction| reaction.listed > 0) {
                transaction.header_mut().orphans.message_ids.push(id);
            }
            transaction.replace_message(&row, None);
            deleted_ids.push(id);
        }
        if !deleted_ids.is_empty() {
            let event = MessagesDeleted { channel_id: transaction.channel_id.clone(), ids: deleted_ids };
            transaction.events.push(ChangeEvent::Deleted(event));
        }
        Ok(remaining_ids.to_vec())
    }
}
