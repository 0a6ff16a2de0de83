use serde::{Deserialize, Serialize};
use throng_model::{ChannelId, Code, Error, EventKind, MessageId, Metadata, Result};

use crate::{
    channel::{
        command::Command,
        read_set::ReadKeys,
        reader::ChannelReader,
        request::{ChannelWrite, impl_slot_request},
        transaction::{ChannelTransaction, estimate_message_command_bytes},
    },
    json::EncodedJson,
    schema::MessageRow,
};

/// Changes a message, and returns its new state.
#[derive(Serialize, Deserialize)]
pub struct EditMessage {
    /// The channel.
    pub channel_id: ChannelId,
    /// The message.
    pub id: MessageId,
    /// The fields to change.
    pub edit: Box<throng_model::EditMessage>,
}

impl_slot_request!(EditMessage -> EncodedJson);

impl ChannelWrite for EditMessage {
    fn validate(&self) -> Result<()> {
        self.edit.validate()
    }
}

impl EditMessage {
    async fn run(self, channel: ChannelReader) -> Result<EncodedJson> {
        channel.submit(self).await
    }
}

impl Command for EditMessage {
    type Response = EncodedJson;

    fn estimate_bytes(&self, channel_id: &str) -> usize {
        let content = self.edit.content.as_deref().unwrap_or_default();
        let mentions = self.edit.mentions.as_deref().unwrap_or_default();
        estimate_message_command_bytes(channel_id, "", content, mentions, self.edit.metadata.as_ref())
    }

    fn get_read_keys(&self) -> ReadKeys<'_> {
        ReadKeys { message_ids: std::slice::from_ref(&self.id), ..ReadKeys::default() }
    }

    fn execute(self, transaction: &mut ChannelTransaction) -> Result<EncodedJson> {
        let Self { id, edit, .. } = self;
        let message = transaction.get_message(id)?;
        let old = message.decode(transaction.channel_id, id)?;
        if let Some(expected) = edit.if_version.filter(|&expected| u64::from(expected) != old.version) {
            let detail = format!("`if_version` is {expected} and the message is at {}; read it again", old.version);
            return Err(Error::new(Code::VersionConflict, detail));
        }
        let mut new = MessageRow {
            content: edit.content.as_deref().unwrap_or(old.content),
            mention_everyone: edit.mention_everyone.unwrap_or(old.mention_everyone),
            metadata: edit.metadata.as_ref().map_or(old.metadata, Metadata::as_stored),
            ..old.clone()
        };
        if let Some(mentions) = &edit.mentions {
            new.mentions = transaction.admit_mentions(mentions);
        }
        if new == old {
            return transaction.encode_shared(&old);
        }
        new.version = (old.version + 1).min(u32::MAX.into());
        if new.content != old.content {
            new.edited_at = Some(transaction.read_set.now.as_millis());
        }
        let response = transaction.encode_response(&new)?;
        transaction.replace_message(&old, Some(&new));
        transaction.add_message_event(EventKind::MessageUpdated, &new, response.clone());
        Ok(response)
    }
}
