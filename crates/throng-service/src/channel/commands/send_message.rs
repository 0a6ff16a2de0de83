use serde::{Deserialize, Serialize};
use throng_model::{ChannelId, Code, Error, EventKind, MessageId, Metadata, Result, Timestamp};

use crate::{
    channel::{
        command::Command,
        nonces,
        read_set::{AuthorNonce, ReadKeys},
        reader::ChannelReader,
        request::{ChannelWrite, impl_slot_request},
        transaction::{ChannelTransaction, estimate_message_command_bytes},
    },
    json::EncodedJson,
    schema::{KeyedHash, MessageRow, NonceRow},
};

/// Stores a message, unless its nonce has created one already.
#[derive(Serialize, Deserialize)]
pub struct SendMessage {
    /// The channel.
    pub channel_id: ChannelId,
    /// The message.
    pub message: Box<throng_model::SendMessage>,
}

/// The result of a send.
#[derive(Debug, Serialize, Deserialize)]
pub struct SendResponse {
    /// The message.
    pub message: EncodedJson,
    /// False if an earlier send with the same nonce created it.
    pub created: bool,
}

impl_slot_request!(SendMessage -> SendResponse);

impl ChannelWrite for SendMessage {
    fn validate(&self) -> Result<()> {
        self.message.validate()
    }
}

impl SendMessage {
    async fn run(self, channel: ChannelReader) -> Result<SendResponse> {
        channel.submit(self).await
    }
}

impl Command for SendMessage {
    type Response = SendResponse;

    fn estimate_bytes(&self, channel_id: &str) -> usize {
        let throng_model::SendMessage { author_id, content, mentions, metadata, .. } = &*self.message;
        estimate_message_command_bytes(channel_id, author_id, content, mentions, metadata.as_ref())
    }

    fn get_read_keys(&self) -> ReadKeys<'_> {
        let nonce = self.message.nonce.as_ref().map(|nonce| AuthorNonce { author_id: &self.message.author_id, nonce });
        ReadKeys { nonce, ..ReadKeys::default() }
    }

    fn execute(self, transaction: &mut ChannelTransaction) -> Result<SendResponse> {
        transaction.admit_user(&self.message.author_id)?;
        let channel_id = transaction.channel_id;
        let nonce_key = self.get_read_keys().nonce;
        if let Some(id) = transaction.read_set.find_nonce(nonce_key) {
            let message = transaction.find_message(id).ok_or_else(|| {
                Error::new(Code::MessageDeleted, format!("this `nonce` created message {id}, which has been deleted"))
            })?;
            let message = transaction.encode_shared(&message.decode(channel_id, id)?)?;
            return Ok(SendResponse { message, created: false });
        }

        let now = transaction.read_set.now;
        let id = MessageId::at(Timestamp::from_millis(now.as_millis())).max(transaction.delta.head.next());
        let send = &*self.message;
        let row = MessageRow {
            channel_id,
            id: id.0,
            author_id: &send.author_id,
            content: &send.content,
            reply_to: send.reply_to.unwrap_or_default().0,
            mentions: transaction.admit_mentions(&send.mentions),
            mention_everyone: send.mention_everyone,
            metadata: send.metadata.as_ref().map_or("", Metadata::as_stored),
            ..MessageRow::default()
        };
        let message = transaction.encode_response(&row)?;
        transaction.insert_message(&row);
        if let Some(key @ AuthorNonce { author_id, nonce }) = nonce_key {
            transaction.read_set.insert_nonce(key, id);
            let period = nonces::get_period(now);
            let KeyedHash { high, low } = transaction.read_set.hash_key.hash_nonce(author_id, nonce);
            transaction.batch.put(&NonceRow { channel_id, period, hash_high: high, hash_low: low, message_id: id.0 });
        }
        transaction.add_message_event(EventKind::MessageCreated, &row, message.clone());
        Ok(SendResponse { message, created: true })
    }
}
