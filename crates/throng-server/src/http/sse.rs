//! The framing of server-sent events.

use std::fmt::Display;

use bytes::Bytes;
use throng_model::EventKind;
use throng_service::{EventEncoder, EventFrame};

/// Encodes the frames of a `text/event-stream` response.
pub(crate) struct SseEncoder;

impl EventEncoder for SseEncoder {
    fn encode_event(&self, id: &dyn Display, kind: EventKind, data: &[u8]) -> EventFrame {
        EventFrame::new(format_args!("id: {id}\nevent: {}\ndata: ", kind.as_str()), data, "\n\n")
    }

    /// Returns an empty comment, followed by `id` if there is one.
    fn encode_keep_alive(&self, id: Option<&dyn Display>) -> Bytes {
        id.map_or_else(|| ":\n\n".into(), |id| format!(":\nid: {id}\n\n").into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodes_events_and_keep_alives() {
        let frame = SseEncoder.encode_event(&"a-1", EventKind::Reset, b"{}");
        assert_eq!(frame.as_bytes(), b"id: a-1\nevent: reset\ndata: {}\n\n");
        assert_eq!(SseEncoder.encode_keep_alive(Some(&"a-1")), ":\nid: a-1\n\n");
        assert_eq!(SseEncoder.encode_keep_alive(None), ":\n\n");
    }
}
