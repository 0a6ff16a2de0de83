use serde::{Deserialize, Serialize};
use throng_model::{ChannelId, Error, EventKind, MessageId, Result, limits::PINS_PER_CHANNEL};

use crate::{
    channel::{
        command::Command,
        read_set::ReadKeys,
        reader::ChannelReader,
        request::{ChannelWrite, impl_slot_request},
        transaction::ChannelTransaction,
    },
    schema::MessageRow,
};

/// Pins or unpins a message.
#[derive(Serialize, Deserialize)]
pub struct SetPinned {
    /// The channel.
    pub channel_id: ChannelId,
    /// The message.
    pub id: MessageId,
    /// Its new state.
    pub is_pinned: bool,
}

impl_slot_request!(SetPinned -> ());

impl ChannelWrite for SetPinned {}

impl SetPinned {
    async fn run(self, channel: ChannelReader) -> Result<()> {
        channel.submit(self).await
    }
}

impl Command for SetPinned {
    type Response = ();

    fn get_read_keys(&self) -> ReadKeys<'_> {
        ReadKeys { message_ids: std::slice::from_ref(&self.id), ..ReadKeys::default() }
    }

    fn execute(self, transaction: &mut ChannelTransaction) -> Result<()> {
        let Self { id, is_pinned, .. } = self;
        if !is_pinned && transaction.find_message(id).is_none() {
            return Ok(());
        }
        let message = transaction.get_message(id)?;
        let old = message.decode(transaction.channel_id, id)?;
        if old.pinned == is_pinned {
            return Ok(());
        }
        let new = MessageRow { pinned: is_pinned, ..old.clone() };
        let json = transaction.encode_response(&new)?;
        if is_pinned {
            increment_pin_count(transaction)?;
        } else {
            transaction.header_mut().pin_count -= 1;
        }
        transaction.replace_message(&old, Some(&new));
        transaction.add_message_event(EventKind::MessageUpdated, &new, json);
        Ok(())
    }
}

pub(super) fn increment_pin_count(transaction: &mut ChannelTransaction) -> Result<()> {
    if transaction.header().pin_count >= PINS_PER_CHANNEL as u64 {
        return Err(Error::limit(format!("a channel can have {PINS_PER_CHANNEL} pins; unpin a message first")));
    }
    transaction.header_mut().pin_count += 1;
    Ok(())
}
