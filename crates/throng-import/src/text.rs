//! Decodes a file as text, and detects its format.

use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use serde::de::IgnoredAny;

use crate::{document::Document, output::ReadError};

/// The length of the prefix from which the format is detected.
const PREFIX_BYTES: u64 = 1 << 20;

/// The formats that are one file each.
pub(crate) enum Format {
    Lines,
    Discord,
}

/// Decompresses gzip or Zstandard, and transcodes according to a byte-order mark.
pub(crate) fn decode<'a>(mut file: impl Read + 'a) -> io::Result<impl Read + 'a> {
    let mut magic = Vec::new();
    file.by_ref().take(4).read_to_end(&mut magic)?;
    let rejoined = Cursor::new(magic.clone()).chain(file);
    let bytes: Box<dyn Read> = match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(rejoined)),
        [0x28, 0xb5, 0x2f, 0xfd] => Box::new(zstd::Decoder::new(rejoined)?),
        _ => Box::new(rejoined),
    };
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
}

/// Detects the format from the first key that is unique to one, and returns a reader of the whole text.
pub(crate) fn detect_format(mut text: impl Read) -> Result<(Format, impl Read), ReadError> {
    let mut prefix = Vec::new();
    let failure = text.by_ref().take(PREFIX_BYTES).read_to_end(&mut prefix).err();
    let mut format = None;
    let mut document = Document::new(&prefix[..]);
    let first_byte = document.peek()?;
    let line = document.line();
    // The format's own reader reports syntax errors.
    let _ = document.read_fields(|document, key| {
        format = match key {
            "type" | "channel_id" => Some(Format::Lines),
            "guild" | "channel" | "messages" => Some(Format::Discord),
            _ => return document.read_value::<IgnoredAny>().map(drop),
        };
        Err(ReadError::Stopped)
    });
    match (format, failure, first_byte) {
        (Some(format), failure, _) => Ok((format, Cursor::new(prefix).chain(RemainingReader { failure, text }))),
        (None, Some(failure), _) => Err(failure.into()),
        (None, None, None) => Err(ReadError::for_file("the file is empty")),
        (None, None, Some(b'[')) => Err(ReadError::at_line(
            line,
            "this is one JSON array; write Throng's records one object a line, or pass a Slack export's \
             ZIP or directory",
        )),
        (None, None, _) if prefix.starts_with(b"PK") => Err(ReadError::for_file("pass a ZIP as a separate path")),
        (None, None, Some(_)) => Err(ReadError::at_line(
            line,
            "expected Throng's lines (one JSON object a line, each with a `type`), a DiscordChatExporter JSON file, \
             or a Slack export's ZIP or directory",
        )),
    }
}

/// The text after the prefix. It replays an error from reading the prefix, because a decoder may not repeat it.
struct RemainingReader<R> {
    failure: Option<io::Error>,
    text: R,
}

impl<R: Read> Read for RemainingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.failure.take().map_or_else(|| self.text.read(buffer), Err)
    }
}
