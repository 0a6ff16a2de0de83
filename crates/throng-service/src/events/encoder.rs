//! The wire format of an event stream, which the transport defines.

use std::{fmt::Display, io::Write, ops::Range};

use bytes::Bytes;
use throng_model::EventKind;

/// Encodes the frames of an event stream. A stream is the concatenation of its frames.
///
/// An `id` is the value that resumes a stream after that frame. It consists of hexadecimal digits and a hyphen.
pub trait EventEncoder: Send + Sync {
    /// Returns the frame of one event, which all subscribers share. It must contain `data`, a line of JSON, unchanged.
    fn encode_event(&self, id: &dyn Display, kind: EventKind, data: &[u8]) -> EventFrame;

    /// Returns a frame without an event. `id` is `None` if the stream has no valid offset yet.
    fn encode_keep_alive(&self, id: Option<&dyn Display>) -> Bytes;
}

/// One encoded event.
pub struct EventFrame {
    pub(super) bytes: Bytes,
    /// The range of the event's data in `bytes`, so that it can be sent to another node without a second copy.
    data_range: Range<u32>,
}

impl EventFrame {
    /// The capacity that is allocated for a frame's header and trailer.
    const FRAMING_BYTES: usize = 72;

    /// Concatenates `header`, `data` and `trailer`.
    pub fn new(header: impl Display, data: &[u8], trailer: &str) -> Self {
        let mut bytes = Vec::with_capacity(data.len() + Self::FRAMING_BYTES);
        write!(bytes, "{header}").expect("a write to a `Vec` cannot fail");
        let data_range = bytes.len() as u32..(bytes.len() + data.len()) as u32;
        bytes.extend_from_slice(data);
        bytes.extend_from_slice(trailer.as_bytes());
        Self { bytes: bytes.into(), data_range }
    }

    /// The whole frame.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn get_data(&self) -> Bytes {
        self.bytes.slice(self.data_range.start as usize..self.data_range.end as usize)
    }
}

/// Encodes an event as the line `{"id":"…","event":"…","data":{…}}`, and a keep-alive as the line `{"id":"…"}`.
pub struct JsonLinesEncoder;

impl EventEncoder for JsonLinesEncoder {
    fn encode_event(&self, id: &dyn Display, kind: EventKind, data: &[u8]) -> EventFrame {
        EventFrame::new(format_args!(r#"{{"id":"{id}","event":"{}","data":"#, kind.as_str()), data, "}\n")
    }

    fn encode_keep_alive(&self, id: Option<&dyn Display>) -> Bytes {
        id.map_or_else(|| "{}\n".into(), |id| format!("{{\"id\":\"{id}\"}}\n").into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodes_one_json_object_per_line() {
        let frame = JsonLinesEncoder.encode_event(&"a-1", EventKind::Reset, br#"{"channel_id":"c"}"#);
        assert_eq!(frame.bytes, concat!(r#"{"id":"a-1","event":"reset","data":{"channel_id":"c"}}"#, "\n"));
        assert_eq!(frame.get_data(), r#"{"channel_id":"c"}"#);
        assert_eq!(JsonLinesEncoder.encode_keep_alive(Some(&"a-1")), "{\"id\":\"a-1\"}\n");
        assert_eq!(JsonLinesEncoder.encode_keep_alive(None), "{}\n");
    }
}
