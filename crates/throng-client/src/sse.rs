//! An incremental decoder for server-sent events.

use std::mem::take;

use bytes::BytesMut;

/// The fields between two blank lines of a `text/event-stream` body. A keep-alive has no `name` and no `data`.
#[derive(Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SseFrame {
    /// The `id` field, which a client sends as `Last-Event-ID` to resume the stream.
    pub id: Option<String>,
    /// The `event` field.
    pub name: String,
    /// The `data` fields, each followed by a newline.
    pub data: String,
}

/// Decodes the body of one `GET /v1/events` response from chunks of any size.
///
/// [`Client::events`](crate::Client::events) uses it. Use it directly with another HTTP client.
#[derive(Debug, Default)]
pub struct SseDecoder {
    buffer: BytesMut,
    partial_frame: SseFrame,
}

impl SseDecoder {
    /// Appends the next `chunk` of the body.
    pub fn push_chunk(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    /// The next complete frame, if any. A truncated frame is never returned, so a client never resumes from its id.
    pub fn next_frame(&mut self) -> Option<SseFrame> {
        while let Some(newline_index) = memchr::memchr(b'\n', &self.buffer) {
            let line = self.buffer.split_to(newline_index + 1);
            let line = String::from_utf8_lossy(line.trim_ascii_end());
            if line.is_empty() {
                return Some(take(&mut self.partial_frame));
            }
            match line.split_once(':').map(|(field, value)| (field, value.trim_start())) {
                Some(("id", id)) => self.partial_frame.id = Some(id.into()),
                Some(("event", name)) => self.partial_frame.name = name.into(),
                Some(("data", data)) => self.partial_frame.data.extend([data, "\n"]),
                _ => {}
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_same_complete_frames_for_every_chunk_size() {
        let body = ":\nid: 1\n\nid: 2\r\nevent: reset\r\ndata: é\r\ndata:b\r\n\r\nid: 3\nevent: truncated\n";
        let expected = [
            SseFrame { id: Some("1".into()), ..SseFrame::default() },
            SseFrame { id: Some("2".into()), name: "reset".into(), data: "é\nb\n".into() },
        ];
        for chunk_size in 1..=body.len() {
            let mut decoder = SseDecoder::default();
            let mut frames = Vec::new();
            for chunk in body.as_bytes().chunks(chunk_size) {
                decoder.push_chunk(chunk);
                frames.extend(std::iter::from_fn(|| decoder.next_frame()));
            }
            assert_eq!(frames, expected, "chunk_size={chunk_size}");
        }
    }
}
