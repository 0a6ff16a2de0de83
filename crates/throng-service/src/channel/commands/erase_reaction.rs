use serde::{Deserialize, Serialize};
use throng_model::{ChannelId, Emoji, MessageId, Result, UserId};

use super::set_reaction::SetReaction;
use crate::{
    channel::{
        command::Command,
        read_set::{Reaction, ReadKeys},
        reader::ChannelReader,
        request::impl_slot_request,
        transaction::ChannelTransaction,
    },
    history::ChannelGeneration,
};

/// Removes a user's reaction, even if its message or its generation has been deleted.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EraseReaction {
    pub channel_id: ChannelId,
    pub generation: u64,
    pub message_id: MessageId,
    /// Without variation selectors.
    pub emoji: Emoji,
    pub user_id: UserId,
}

impl_slot_request!(EraseReaction -> (), TIMEOUT_MULTIPLIER: u32 = 10);

impl EraseReaction {
    async fn run(self, channel: ChannelReader) -> Result<()> {
        while !channel.submit(self.clone()).await? {
            channel.wait_for_orphan_removal(&[self.message_id]).await?;
        }
        Ok(())
    }
}

impl Command for EraseReaction {
    /// False if the message has orphaned reactors, whose stored cursor may name the user. Nothing is written then.
    type Response = bool;

    fn get_read_keys(&self) -> ReadKeys<'_> {
        let reaction = Reaction { message_id: self.message_id, emoji: &self.emoji, user_id: &self.user_id };
        let message_ids = std::slice::from_ref(&self.message_id);
        ReadKeys { message_ids, reaction: Some(reaction), ..ReadKeys::default() }
    }

    fn execute(self, transaction: &mut ChannelTransaction) -> Result<bool> {
        let Self { channel_id, generation, message_id, emoji, user_id } = self;
        if generation == transaction.header().generation {
            if transaction.header().orphans.message_ids.contains(&message_id) {
                return Ok(false);
            }
            if transaction.find_message(message_id).is_some() && transaction.has_reaction(message_id, &emoji, &user_id)
            {
                let removal = SetReaction { channel_id, message_id, emoji, user_id, is_present: false };
                return removal.execute(transaction).map(|()| true);
            }
        }
        let channel = ChannelGeneration { channel_id: &channel_id, generation };
        channel.set_reaction(&mut transaction.batch, message_id, &emoji, &user_id, false);
        Ok(true)
    }
}
