//! Encodes a list response, and holds its memory reservation until its last byte is sent.

use throng_cluster::{MemoryLimiter, Reservation};
use throng_model::{Cursor, Result, limits::BATCH_ITEMS};

use super::{
    encode::{write_raw, write_value},
    encoded::EncodedJson,
};

/// The expected total size of the items of one fetch.
const FETCH_BYTES: usize = 1 << 20;
/// The reservation grows in steps of this size.
const RESERVATION_STEP_BYTES: usize = 4 << 10;

pub(crate) struct JsonListWriter {
    output: Vec<u8>,
    item_count: usize,
    reservation: Reservation,
}

impl JsonListWriter {
    /// Begins `{"name": [...]}`.
    pub(crate) fn new(limiter: &MemoryLimiter, name: &str) -> Self {
        let output = format!("{{\"{name}\":[").into_bytes();
        Self { output, item_count: 0, reservation: limiter.reserve_unchecked(0) }
    }

    pub(crate) fn len(&self) -> usize {
        self.item_count
    }

    pub(crate) fn bytes(&self) -> usize {
        self.output.len()
    }

    /// How many items to fetch next. It starts low, and grows while the items are small.
    pub(crate) fn get_fetch_count(&self) -> usize {
        (FETCH_BYTES * self.item_count / self.output.len()).clamp(1, 4 * self.item_count + 2).min(BATCH_ITEMS)
    }

    pub(crate) fn push(&mut self, write_item: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        if self.item_count > 0 {
            self.output.push(b',');
        }
        write_item(&mut self.output);
        self.item_count += 1;
        self.reservation.resize(self.output.len().next_multiple_of(RESERVATION_STEP_BYTES))
    }

    pub(crate) fn finish(mut self, next_cursor: Option<Cursor>) -> EncodedJson {
        self.output.push(b']');
        if let Some(cursor) = next_cursor {
            write_raw(&mut self.output, ",\"next_cursor\":");
            write_value(&mut self.output, &cursor);
        }
        self.output.push(b'}');
        EncodedJson(self.reservation.attach(self.output))
    }
}
