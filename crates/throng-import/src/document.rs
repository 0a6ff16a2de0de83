//! A streaming JSON reader that holds one value in memory at a time.
//!
//! This module parses only the delimiters between values. Each value goes to `serde_json` as a slice, which it can
//! borrow from and parses several times faster than a reader.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Seek, Write},
};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::de::{SliceRead, StreamDeserializer};

use crate::{
    SkipReason, SourceLocation,
    object::{Object, format_without_position},
    output::{Output, ReadError},
};

const READ_BYTES: usize = 256 << 10;
/// The maximum size of one message, user or channel.
const MAX_VALUE_BYTES: usize = 16 << 20;

pub(crate) struct Document<R> {
    reader: R,
    buffer: Vec<u8>,
    /// The offset of the first unread byte of `buffer`. `line` is that byte's line number.
    start: usize,
    line: u64,
    /// The reader's error. It is reported after the bytes that precede it are consumed.
    failure: Option<io::Error>,
    /// A copy of the consumed bytes, while `spool_array` runs.
    copied: Option<Vec<u8>>,
}

impl<R: Read> Document<R> {
    pub(crate) fn new(reader: R) -> Self {
        Self { reader, buffer: Vec::new(), start: 0, line: 1, failure: None, copied: None }
    }

    pub(crate) fn line(&self) -> u64 {
        self.line
    }

    /// The next byte that is not white space, or `None` at the end.
    pub(crate) fn peek(&mut self) -> Result<Option<u8>, ReadError> {
        loop {
            self.advance(self.unread().len() - self.unread().trim_ascii_start().len());
            if !self.unread().is_empty() || !self.fill_buffer()? {
                return Ok(self.unread().first().copied());
            }
        }
    }

    /// Reads an object. `field` receives each key, and must read its value.
    pub(crate) fn read_fields(
        &mut self,
        mut field: impl FnMut(&mut Self, &str) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        self.read_sequence(b'{', b'}', |document| {
            let key: String = document.read_value()?;
            document.expect_byte(b':')?;
            field(document, &key)
        })
    }

    /// Reads an array of objects. An item that is not an object is skipped.
    pub(crate) fn read_objects(
        &mut self,
        file: &SourceLocation,
        output: &mut Output,
        mut visit: impl FnMut(Object, &SourceLocation, &mut Output) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        self.read_sequence(b'[', b']', |document| {
            let is_object = document.peek()? == Some(b'{');
            let location = file.at_line(document.line);
            if is_object {
                return document.read_object(|object| visit(object, &location, output))?;
            }
            document.read_value::<IgnoredAny>()?;
            output.report_skip(SkipReason::InvalidRecord, &location, "expected a JSON object");
            Ok(())
        })
    }

    pub(crate) fn read_object<T>(&mut self, mut convert: impl FnMut(Object) -> T) -> Result<T, ReadError> {
        self.parse(|bytes| parse_first_value(bytes).map(|(object, length)| (convert(object), length)))
    }

    pub(crate) fn read_value<T: DeserializeOwned>(&mut self) -> Result<T, ReadError> {
        self.peek()?;
        // A number that is split at the end of the buffer would parse as a shorter number.
        if self.unread().len() < 64 && self.failure.is_none() {
            self.fill_buffer()?;
        }
        self.parse(|bytes| parse_first_value(bytes))
    }

    /// Copies an array to a temporary file, to be read later with its original line numbers.
    pub(crate) fn spool_array(&mut self) -> Result<Document<File>, ReadError> {
        let line = self.line;
        let mut spool_file = BufWriter::new(tempfile::tempfile().map_err(ReadError::from_temp_file_error)?);
        self.copied = Some(Vec::new());
        let mut save = |document: &mut Self| {
            spool_file
                .write_all(&document.copied.replace(Vec::new()).unwrap_or_default())
                .map_err(ReadError::from_temp_file_error)
        };
        self.read_sequence(b'[', b']', |document| document.read_value::<IgnoredAny>().and_then(|_| save(document)))?;
        save(self)?;
        self.copied = None;
        spool_file.rewind().map_err(ReadError::from_temp_file_error)?;
        Ok(Document { line, ..Document::new(spool_file.into_parts().0) })
    }

    /// Reads to the end, where a compressed file has its checksum.
    pub(crate) fn read_to_end(&mut self) -> Result<(), ReadError> {
        self.peek()?.map_or(Ok(()), |_| {
            Err(ReadError::at_line(self.line, "unexpected text after the end of the JSON document"))
        })
    }

    fn read_sequence(
        &mut self,
        open: u8,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        self.expect_byte(open)?;
        let mut has_more = self.peek()? != Some(close);
        while has_more {
            item(self)?;
            has_more = self.peek()? != Some(close);
            if has_more {
                self.expect_byte(b',')?;
            }
        }
        self.expect_byte(close)
    }

    fn expect_byte(&mut self, expected: u8) -> Result<(), ReadError> {
        match self.peek()? {
            Some(byte) if byte == expected => self.advance(1),
            Some(byte) => {
                return Err(ReadError::at_line(
                    self.line,
                    format!("expected `{}`, found `{}`", char::from(expected), byte.escape_ascii()),
                ));
            }
            None => return Err(new_truncation_error(self.line)),
        }
        Ok(())
    }

    /// A value that is split at the end of the buffer can cause any error, so an error is reported only when no more
    /// input can be read.
    fn parse<T>(&mut self, mut parse: impl FnMut(&[u8]) -> serde_json::Result<(T, usize)>) -> Result<T, ReadError> {
        self.peek()?.ok_or_else(|| new_truncation_error(self.line))?;
        loop {
            let error = match parse(self.unread()) {
                Ok((value, length)) => {
                    self.advance(length);
                    return Ok(value);
                }
                Err(error) => error,
            };
            let is_full = self.unread().len() >= MAX_VALUE_BYTES;
            if !is_full && self.fill_buffer()? {
                continue;
            }
            let line = self.line + error.line().saturating_sub(1) as u64;
            return Err(match (error.is_eof(), is_full) {
                (true, true) => {
                    ReadError::at_line(self.line, format!("a JSON value exceeds {} MiB", MAX_VALUE_BYTES >> 20))
                }
                (true, false) => new_truncation_error(line),
                (false, _) => ReadError::at_line(line, format_without_position(&error)),
            });
        }
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    fn advance(&mut self, bytes: usize) {
        self.line += memchr::memchr_iter(b'\n', &self.unread()[..bytes]).count() as u64;
        if let Some(copied) = &mut self.copied {
            copied.extend_from_slice(&self.buffer[self.start..][..bytes]);
        }
        self.start += bytes;
    }

    /// Returns whether it read any bytes. The unread part doubles, so that a long value is parsed only a few times.
    fn fill_buffer(&mut self) -> Result<bool, ReadError> {
        self.buffer.drain(..self.start);
        self.start = 0;
        let previous_len = self.buffer.len();
        if self.failure.is_none() {
            let read_limit = previous_len.max(READ_BYTES) as u64;
            self.failure = self.reader.by_ref().take(read_limit).read_to_end(&mut self.buffer).err();
        }
        match &self.failure {
            Some(error) if self.buffer.len() == previous_len => Err(ReadError::from_io_error(Some(self.line), error)),
            _ => Ok(self.buffer.len() > previous_len),
        }
    }
}

/// Parses the first value in `bytes`, and returns it with its length.
fn parse_first_value<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> serde_json::Result<(T, usize)> {
    let mut values = StreamDeserializer::new(SliceRead::new(bytes));
    let value = values.next().expect("the bytes are not all white space")?;
    Ok((value, values.byte_offset()))
}

fn new_truncation_error(line: u64) -> ReadError {
    ReadError::at_line(line, "the file is truncated here; copy or export it again")
}
