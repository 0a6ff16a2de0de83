use serde::{Deserialize, Serialize};
use throng_model::{ChannelId, EventKind, MessageId, Result, UserId};

use crate::{
    channel::{
        command::Command, read_set::ReadKeys, reader::ChannelReader, request::impl_slot_request,
        transaction::ChannelTransaction,
    },
    history::ChannelGeneration,
};

/// Removes a user from the `mentions` of a message, and deletes the index rows of that mention. It is not an edit, so
/// `version` and `edited_at` are unchanged.
#[derive(Serialize, Deserialize)]
pub(crate) struct EraseMention {
    pub channel_id: ChannelId,
    pub generation: u64,
    pub message_id: MessageId,
    pub user_id: UserId,
}

impl_slot_request!(EraseMention -> ());

impl EraseMention {
    async fn run(self, channel: ChannelReader) -> Result<()> {
        channel.submit(self).await
    }
}

impl Command for EraseMention {
    type Response = ();

    fn get_read_keys(&self) -> ReadKeys<'_> {
        ReadKeys { message_ids: std::slice::from_ref(&self.message_id), ..ReadKeys::default() }
    }

    fn execute(self, transaction: &mut ChannelTransaction) -> Result<()> {
        let Self { channel_id, generation, message_id, user_id } = self;
        let is_current = generation == transaction.header().generation;
        if let Some(message) = transaction.find_message(message_id).filter(|_| is_current) {
            let old = message.decode(transaction.channel_id, message_id)?;
            let mut new = old.clone();
            new.mentions.retain(|&mention| mention != user_id.as_str());
            if new != old {
                let json = transaction.encode_response(&new)?;
                transaction.replace_message(&old, Some(&new));
                transaction.add_message_event(EventKind::MessageUpdated, &new, json);
                return Ok(());
            }
        }
        let channel = ChannelGeneration { channel_id: &channel_id, generation };
        channel.delete_mention(&mut transaction.batch, message_id, &user_id);
        Ok(())
    }
}
