//! Checks that a streamed export is complete, by its line count and its `end` record.

use anyhow::{Result, bail, ensure};
use throng_model::Record;

/// An upper bound on the length of an `end` line.
const TAIL_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct TrailerValidator {
    line_count: u64,
    tail: Vec<u8>,
}

impl TrailerValidator {
    pub(super) fn push(&mut self, chunk: &[u8]) {
        self.line_count += memchr::memchr_iter(b'\n', chunk).count() as u64;
        self.tail.extend_from_slice(&chunk[chunk.len().saturating_sub(TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }

    pub(super) fn line_count(&self) -> u64 {
        self.line_count
    }

    /// Returns the record count between the first and last lines. Fails unless the last is a matching `end` record.
    pub(super) fn validate_record_count(&self) -> Result<u64> {
        let last = self.tail.strip_suffix(b"\n").and_then(|tail| tail.rsplit(|&byte| byte == b'\n').next());
        let Some(Ok(Record::End(end))) = last.map(Record::parse) else {
            bail!("the export is truncated: it has no `end` record; run it again");
        };
        let received_count = self.line_count.saturating_sub(2);
        ensure!(
            received_count == end.records,
            "the server sent {} records, and {received_count} arrived; run it again",
            end.records
        );
        Ok(received_count)
    }
}
