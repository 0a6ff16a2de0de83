//! An encoded response body.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use throng_cluster::MemoryLimiter;
use throng_model::Result;

use super::encode::{write_message, write_value};
use crate::schema::MessageRow;

/// A response up to this size needs no reservation: the allowance of its connection or HTTP/2 stream covers it.
pub(crate) const UNRESERVED_BYTES: usize = 2 << 10;

/// A JSON value as bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncodedJson(#[serde(deserialize_with = "throng_cluster::deserialize_shared")] pub Bytes);

impl EncodedJson {
    /// Encodes `value`.
    pub fn encode(value: &impl Serialize) -> Self {
        let mut output = Vec::with_capacity(128);
        write_value(&mut output, value);
        output.into()
    }

    /// Charges the bytes to `limiter` until their last clone is dropped, or fails with `overloaded`.
    pub fn reserve(self, limiter: &MemoryLimiter) -> Result<Self> {
        if self.0.len() <= UNRESERVED_BYTES {
            return Ok(self);
        }
        Ok(Self(limiter.reserve(self.0.len())?.attach(self.0)))
    }
}

impl From<Vec<u8>> for EncodedJson {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl From<&MessageRow<'_>> for EncodedJson {
    fn from(row: &MessageRow) -> Self {
        let mut output = Vec::with_capacity(row.content.len() + row.metadata.len() + 192);
        write_message(&mut output, row);
        output.into()
    }
}
