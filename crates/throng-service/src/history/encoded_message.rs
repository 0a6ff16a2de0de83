//! A message in memory: the encoded value of its row.

use std::sync::Arc;

use throng_cluster::convert_store_error;
use throng_model::{MessageId, Result};
use throng_store::{KeyPart, RawRow, Row, U64};

use super::tail_buffer::HeapSize;
use crate::schema::MessageRow;

/// A message's columns, without its key.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct EncodedMessage(Arc<[u8]>);

impl EncodedMessage {
    pub(crate) fn new(row: &MessageRow) -> Self {
        let mut bytes = Vec::with_capacity(row.content.len() + row.metadata.len() + 64);
        row.put_value(&mut bytes);
        Self(bytes.into())
    }

    pub(crate) fn from_raw(raw: RawRow) -> Self {
        Self(raw.value.into())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Returns the row, with `generation` and `bucket` set to zero.
    pub(crate) fn decode<'a>(&'a self, channel_id: &'a str, id: MessageId) -> Result<MessageRow<'a>> {
        decode_message(channel_id, id, &self.0)
    }
}

impl HeapSize for EncodedMessage {
    fn heap_bytes(&self) -> usize {
        // With the reference counts and the allocator's rounding.
        self.0.len() * 9 / 8 + 24
    }
}

pub(crate) fn decode_message<'a>(channel_id: &'a str, id: MessageId, value: &'a [u8]) -> Result<MessageRow<'a>> {
    let row = MessageRow::from_value(value)
        .map_err(|error| convert_store_error(error).at(format_args!("message {id} of channel `{channel_id}`")))?;
    Ok(MessageRow { channel_id, id: id.0, ..row })
}

/// Decodes the id at the end of a message's key.
pub(crate) fn decode_message_id(raw: RawRow) -> Result<MessageId> {
    let mut last_column = &raw.key[raw.key.len().saturating_sub(size_of::<u64>())..];
    U64::take_key(&mut last_column, true).map(MessageId).map_err(convert_store_error)
}
