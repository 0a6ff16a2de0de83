//! Snapshot reads of a channel's message rows, so that readers and the writer never wait for each other.
//!
//! A batch is not atomic to a reader of the store. So before it writes, the writer logs the before-image of each message
//! row that it changes, and a reader replaces whatever it read of those rows with their before-images. A batch that only
//! appends is not logged. The log holds nothing unless a batch is in flight or a snapshot exists.

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Included},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use throng_cluster::{MemoryLimiter, Reservation, Reserved, Storage};
use throng_model::{Code, Error, Result};
use throng_store::{Key, RangeQuery, RawRow, Row, Rows};

use super::{encoded_message::EncodedMessage, index::ChannelGeneration};
use crate::schema::MessageRow;

/// The memory of one logged row, besides its key and value.
const ENTRY_BYTES: usize = 64;
const EXPIRED_DETAIL: &str = "the channel was deleted or reloaded during the read; try again";

/// The value that each row had, by encoded key. `None` is a row that did not exist.
pub(crate) type BeforeImages = BTreeMap<Box<[u8]>, Option<EncodedMessage>>;

/// The undo log of one channel state. Dropping it expires its snapshots.
#[derive(Default)]
pub(crate) struct UndoLog(Mutex<LogState>);

#[derive(Default)]
struct LogState {
    /// Snapshots own the segments, each of which owns the next.
    last_segment: Weak<Mutex<Segment>>,
    /// Whether no batch has finished since `last_segment` began, so that a new snapshot can begin there too.
    is_last_segment_current: bool,
    in_flight: Option<Box<LoggedBatch>>,
}

struct LoggedBatch {
    images: BeforeImages,
    limiter: MemoryLimiter,
}

/// The first before-image of each row that changed between the creation of two snapshots.
#[derive(Default)]
struct Segment {
    images: BeforeImages,
    reservation: Option<Reservation>,
    /// Why the snapshots that need this segment cannot be read.
    error: Option<Error>,
    next: Option<Arc<Mutex<Segment>>>,
}

/// The message rows as of the channel state that it was created from.
pub(crate) struct Snapshot {
    first_segment: Arc<Mutex<Segment>>,
    pub generation: u64,
}

/// The error of a read whose channel state no longer exists.
pub(crate) fn new_expired_error() -> Error {
    Error::new(Code::Unavailable, EXPIRED_DETAIL)
}

/// Runs `read` again if its channel state was replaced meanwhile.
pub(crate) async fn retry_if_expired<T, F: Future<Output = Result<T>>>(read: impl Fn() -> F) -> Result<T> {
    loop {
        match read().await {
            Err(error) if error.detail == EXPIRED_DETAIL => {}
            outcome => return outcome,
        }
    }
}

impl UndoLog {
    pub(crate) fn create_snapshot(&self, generation: u64) -> Snapshot {
        let mut log = self.0.lock();
        let previous = match log.last_segment.upgrade() {
            Some(segment) if log.is_last_segment_current && segment.lock().error.is_none() => {
                return Snapshot { first_segment: segment, generation };
            }
            previous => previous,
        };
        let mut segment = Segment::default();
        if let Some(batch) = &log.in_flight {
            segment.append(batch);
        }
        let segment = Arc::new(Mutex::new(segment));
        if let Some(previous) = previous {
            previous.lock().next = Some(segment.clone());
        }
        log.last_segment = Arc::downgrade(&segment);
        log.is_last_segment_current = true;
        Snapshot { first_segment: segment, generation }
    }

    /// Logs a batch that is about to be written. What snapshots retain of it is charged to `limiter`.
    pub(crate) fn begin_batch(&self, images: BeforeImages, limiter: &MemoryLimiter) {
        let batch = LoggedBatch { images, limiter: limiter.clone() };
        let mut log = self.0.lock();
        if let Some(segment) = log.last_segment.upgrade() {
            segment.lock().append(&batch);
        }
        log.in_flight = Some(Box::new(batch));
    }

    /// Ends the logged batch, if there is one. Call this under the same lock that applies the batch to the state.
    pub(crate) fn finish_batch(&mut self) {
        let log = self.0.get_mut();
        if log.in_flight.take().is_some() {
            log.is_last_segment_current = false;
        }
    }
}

impl Drop for UndoLog {
    fn drop(&mut self) {
        if let Some(segment) = self.0.get_mut().last_segment.upgrade() {
            segment.lock().error = Some(new_expired_error());
        }
    }
}

impl Segment {
    fn append(&mut self, batch: &LoggedBatch) {
        if self.error.is_some() {
            return;
        }
        let mut bytes = 0;
        for (key, image) in &batch.images {
            if !self.images.contains_key(key) {
                bytes += ENTRY_BYTES + key.len() + image.as_ref().map_or(0, |stored| stored.bytes().len());
                self.images.insert(key.clone(), image.clone());
            }
        }
        if let Err(error) = self.reservation.get_or_insert_with(|| batch.limiter.reserve_unchecked(0)).grow(bytes) {
            self.images.clear();
            self.reservation = None;
            self.error = Some(error);
        }
    }
}

impl Drop for Segment {
    /// Iterates, because a recursive drop of a long list would overflow the stack.
    fn drop(&mut self) {
        let mut next = self.next.take();
        while let Some(segment) = next.and_then(Arc::into_inner) {
            next = segment.into_inner().next.take();
        }
    }
}

impl Snapshot {
    /// Calls `visit` with each segment, oldest first.
    fn visit_segments(&self, mut visit: impl FnMut(&BeforeImages)) -> Result<()> {
        let mut next = Some(self.first_segment.clone());
        while let Some(segment) = next {
            let segment = segment.lock();
            if let Some(error) = &segment.error {
                return Err(error.clone());
            }
            visit(&segment.images);
            next = segment.next.clone();
        }
        Ok(())
    }

    /// Returns the before-images within the bounds of `query`, which are whole keys in order.
    fn find_before_images(&self, query: &RangeQuery) -> Result<BeforeImages> {
        let bounds = (query.from.as_ref().map(Key::as_bytes), query.to.as_ref().map(Key::as_bytes));
        let mut result = BeforeImages::new();
        self.visit_segments(|images| {
            for (key, image) in images.range::<[u8], _>(bounds) {
                result.entry(key.clone()).or_insert_with(|| image.clone());
            }
        })?;
        Ok(result)
    }
}

/// Reads the message rows of `channel` at `snapshot`.
#[derive(Clone, Copy)]
pub(crate) struct SnapshotReader<'a> {
    pub storage: &'a Storage,
    pub limiter: &'a MemoryLimiter,
    pub snapshot: &'a Snapshot,
    pub channel: ChannelGeneration<'a>,
}

impl SnapshotReader<'_> {
    /// Returns the value of each of `keys`, which are in one partition.
    pub(crate) async fn get(self, keys: Vec<Key>) -> Result<Reserved<BeforeImages>> {
        let rows = self.storage.get(keys.clone()).await?;
        let reservation = self.limiter.reserve(rows.value_bytes())?;
        let mut values = BeforeImages::new();
        self.snapshot.visit_segments(|images| {
            for (key, image) in keys.iter().filter_map(|key| images.get_key_value(key.as_bytes())) {
                values.entry(key.clone()).or_insert_with(|| image.clone());
            }
        })?;
        for row in rows.raw() {
            values.entry(row.key.into()).or_insert_with(|| Some(EncodedMessage::from_raw(row)));
        }
        Ok(Reserved::new(values, reservation))
    }

    /// Reads `query`, whose bounds are whole keys in order.
    pub(crate) async fn read(self, query: RangeQuery) -> Result<Reserved<Rows>> {
        let mut rows = self.storage.read(query.clone()).await?;
        if self.snapshot.find_before_images(&query)?.is_empty() {
            return Ok(rows);
        }
        let mut merged = Rows::default();
        let mut reservation = self.limiter.reserve_unchecked(0);
        let mut remaining = query.clone();
        loop {
            let last_row = rows.raw().next_back().filter(|_| query.is_filled_by(&rows));
            let last_key = last_row.map(|row| Key::from_row_key(MessageRow::TABLE, row.key));
            let covered = match last_key.clone() {
                Some(key) if query.reverse => remaining.clone().from(Included(key)),
                Some(key) => remaining.clone().to(Included(key)),
                None => remaining.clone(),
            };
            merge_rows(&mut merged, &query, &rows, &self.snapshot.find_before_images(&covered)?);
            drop(rows);
            reservation.resize(merged.value_bytes() + merged.len() * ENTRY_BYTES)?;
            // Rows that were inserted after the snapshot may have used up the limit of the read.
            let Some(key) = last_key.filter(|_| !query.is_filled_by(&merged)) else {
                return Ok(Reserved::new(merged, reservation));
            };
            remaining = if query.reverse { remaining.to(Excluded(key)) } else { remaining.from(Excluded(key)) };
            rows = self.storage.read(remaining.clone()).await?;
        }
    }
}

/// Appends `rows`, with `images` substituted, to `merged` until that fills `query`.
fn merge_rows(merged: &mut Rows, query: &RangeQuery, rows: &Rows, images: &BeforeImages) {
    let mut values: BTreeMap<_, _> = rows.raw().map(|row| (row.key, Some(row.value))).collect();
    values.extend(images.iter().map(|(key, image)| (&**key, image.as_ref().map(EncodedMessage::bytes))));
    while !query.is_filled_by(merged)
        && let Some((key, value)) = if query.reverse { values.pop_last() } else { values.pop_first() }
    {
        if let Some(value) = value {
            merged.push(RawRow { key, value });
        }
    }
}
