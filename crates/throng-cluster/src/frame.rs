//! The encoding of RPC frames: MessagePack, with large byte strings shared with the frame rather than copied.
//!
//! A request frame starts with the RPC name and a zero byte.

use std::fmt::Display;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use throng_model::{Code, Error};

/// A shorter byte string is copied, so that it does not keep a large frame in memory.
const MIN_SHARED_BYTES: usize = 2 << 10;
/// A longer RPC name is unknown, and is truncated for the error message.
const MAX_NAME_BYTES: usize = 128;

tokio::task_local! {
    /// The frame that is being decoded.
    static CURRENT_FRAME: Bytes;
}

/// The two parts of a request frame.
pub(crate) struct RequestFrame {
    /// A copy, so that dropping `body` releases the frame.
    pub name: String,
    pub body: Bytes,
}

impl RequestFrame {
    pub(crate) fn split(mut frame: Bytes) -> Self {
        let name_length = frame.iter().position(|&byte| byte == 0).unwrap_or(frame.len());
        let name = String::from_utf8_lossy(&frame[..name_length.min(MAX_NAME_BYTES)]).into_owned();
        frame.advance(frame.len().min(name_length + 1));
        Self { name, body: frame }
    }
}

pub(crate) fn encode_request(name: &str, request: &impl Serialize) -> Vec<u8> {
    append_value([name.as_bytes(), &[0]].concat(), request)
}

pub(crate) fn encode_response(response: &impl Serialize) -> Vec<u8> {
    append_value(Vec::new(), response)
}

/// Fields are encoded by name, so that nodes of two releases can communicate during a rolling upgrade.
fn append_value(mut output: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    rmp_serde::encode::write_named(&mut output, value).expect("RPC values serialize to MessagePack");
    output
}

pub(crate) fn decode<T: DeserializeOwned>(frame: &Bytes) -> Result<T, rmp_serde::decode::Error> {
    CURRENT_FRAME.sync_scope(frame.clone(), || rmp_serde::from_slice(frame))
}

/// Deserializes bytes of an RPC frame as a slice of that frame, so that they keep the frame's memory reservation.
pub fn deserialize_shared<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    let bytes = <&[u8]>::deserialize(deserializer)?;
    if bytes.len() < MIN_SHARED_BYTES {
        return Ok(Bytes::copy_from_slice(bytes));
    }
    Ok(CURRENT_FRAME.with(|frame| frame.slice_ref(bytes)))
}

/// The error of the node at `own_address`, which cannot decode a request of the RPC `name`.
pub(crate) fn new_request_decode_error(name: &str, own_address: Option<&str>, cause: impl Display) -> Error {
    new_decode_error(format!("request `{name}` on {}", own_address.unwrap_or("a standalone node")), cause)
}

/// The error for a response to the RPC `name`, from the node at `address`, that cannot be decoded.
pub(crate) fn new_response_decode_error(name: &str, address: &str, cause: impl Display) -> Error {
    new_decode_error(format!("response `{name}` from {address}"), cause)
}

fn new_decode_error(subject: String, cause: impl Display) -> Error {
    let detail = format!("cannot decode RPC {subject}: {cause}; check that all nodes run the same version");
    Error::new(Code::Unavailable, detail)
}
