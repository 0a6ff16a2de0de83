//! The rows that are committed to the log and not yet written to their own tables, grouped by partition.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use throng_store::{Schema, WriteBatch};
use tokio::{
    sync::{Notify, mpsc},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{chunk::Chunk, ring::RowPin};
use crate::slot::Slot;

/// How long a partition collects rows. A row in a batch costs the database a fraction of what a request does.
const APPLY_DELAY: Duration = Duration::from_secs(2);
/// A chunk of this size is applied without the delay, since a larger one would be split into several requests.
const FULL_CHUNK_BYTES: usize = 128 << 10;
/// One partition may use this fraction of the memory, so that a stalled one leaves the rest to others.
const PARTITION_SHARE_DIVISOR: usize = 16;

type PartitionKey = Arc<[u8]>;

pub(crate) struct UnappliedRows {
    schema: &'static Schema,
    max_bytes: usize,
    /// Changed only under the lock of `state`.
    bytes: AtomicUsize,
    state: Mutex<State>,
    /// Notified when the head of the queue may have become due.
    pub(super) queue_changed: Notify,
    /// The writes that must not wait in the queue.
    urgent_sender: mpsc::UnboundedSender<ChunkWrite>,
    pub(super) urgent_receiver: Mutex<Option<mpsc::UnboundedReceiver<ChunkWrite>>>,
}

#[derive(Default)]
struct State {
    partitions: HashMap<PartitionKey, Partition>,
    /// Every open chunk that is not due yet, oldest first. It can also list chunks that are no longer open.
    queue: VecDeque<QueuedChunk>,
    last_chunk_id: u64,
    /// The chunks up to this id are due.
    flushed_chunk_id: u64,
}

struct QueuedChunk {
    key: PartitionKey,
    id: u64,
    deadline: Instant,
}

struct Partition {
    key: PartitionKey,
    /// The chunk that is being written.
    sealed: Option<Chunk>,
    /// The chunk that takes new mutations.
    open: Option<Chunk>,
}

/// The write of a sealed chunk. It must be retried until it succeeds or the chunk is discarded.
pub(super) struct ChunkWrite {
    key: PartitionKey,
    id: u64,
    pub batch: Arc<WriteBatch>,
    pub min_timestamp: u64,
}

/// A copy of the parts that one slot has in a stalled partition.
pub(crate) struct StalledParts {
    pub slot: Slot,
    pub batch: Arc<WriteBatch>,
    key: PartitionKey,
    /// The chunk id, the index and the end of each part.
    indexes: Vec<(u64, usize, usize)>,
}

impl Partition {
    fn iter_chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.sealed.iter().chain(&self.open)
    }

    /// Seals the open chunk, if it is due and no other is being written.
    fn seal_if_due(&mut self) -> Option<ChunkWrite> {
        let is_idle = self.sealed.is_none();
        let chunk = self.sealed.insert(self.open.take_if(|chunk| is_idle && chunk.is_due)?);
        let Chunk { id, min_timestamp, .. } = *chunk;
        Some(ChunkWrite { key: self.key.clone(), id, batch: chunk.batch.clone(), min_timestamp })
    }

    fn mark_as_due(&mut self) -> Option<ChunkWrite> {
        self.open.as_mut()?.is_due = true;
        self.seal_if_due()
    }

    fn subscribe(&mut self) -> Option<CancellationToken> {
        self.open.as_mut().or(self.sealed.as_mut()).map(Chunk::subscribe)
    }
}

impl UnappliedRows {
    pub(crate) fn new(schema: &'static Schema, max_bytes: usize) -> Self {
        let (urgent_sender, urgent_receiver) = mpsc::unbounded_channel();
        Self {
            schema,
            max_bytes,
            bytes: 0.into(),
            state: Mutex::default(),
            queue_changed: Notify::new(),
            urgent_sender,
            urgent_receiver: Mutex::new(Some(urgent_receiver)),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(SeqCst)
    }

    fn is_nearly_full(&self) -> bool {
        self.bytes() > self.max_bytes / 4 * 3
    }

    /// Adds a committed `batch` of `slot`, which the row of `pin` holds. If it exceeds a memory limit, the caller must
    /// wait for the returned tokens before it commits another.
    pub(crate) fn insert(&self, slot: Slot, batch: &WriteBatch, pin: &Arc<RowPin>) -> Vec<CancellationToken> {
        let State { partitions, queue, last_chunk_id, .. } = &mut *self.state.lock();
        let was_idle = queue.is_empty();
        let mut urgent_keys = Vec::new();
        for mutation in batch.changes() {
            let table = self.schema.find_table(mutation.key);
            let prefix = table.map_or(mutation.key, |table| table.get_partition_prefix(mutation.key));
            let partition = match partitions.get_mut(prefix) {
                Some(partition) => partition,
                None => {
                    let key = PartitionKey::from(prefix);
                    partitions.entry(key.clone()).or_insert(Partition { key, sealed: None, open: None })
                }
            };
            let previous_bytes = partition.open.as_ref().map_or(0, Chunk::bytes);
            let chunk = partition.open.get_or_insert_with(|| {
                *last_chunk_id += 1;
                let chunk = Chunk::new(*last_chunk_id);
                let deadline = chunk.created_at + APPLY_DELAY;
                queue.push_back(QueuedChunk { key: partition.key.clone(), id: chunk.id, deadline });
                chunk
            });
            chunk.push(slot, pin, mutation);
            self.bytes.fetch_add(chunk.bytes() - previous_bytes, SeqCst);
            let is_full = chunk.batch.as_bytes().len() >= FULL_CHUNK_BYTES;
            if is_full || self.is_over_limit(partition) {
                urgent_keys.push(partition.key.clone());
            }
        }
        if was_idle || self.is_nearly_full() {
            self.queue_changed.notify_one();
        }
        urgent_keys.sort_unstable();
        urgent_keys.dedup();
        let expedite = |key: &PartitionKey| {
            let partition = partitions.get_mut(key)?;
            self.write_urgently(partition);
            if self.is_over_limit(partition) { partition.subscribe() } else { None }
        };
        urgent_keys.iter().filter_map(expedite).collect()
    }

    fn is_over_limit(&self, partition: &Partition) -> bool {
        self.bytes() > self.max_bytes
            || partition.iter_chunks().map(Chunk::bytes).sum::<usize>() > self.max_bytes / PARTITION_SHARE_DIVISOR
    }

    fn write_urgently(&self, partition: &mut Partition) {
        if let Some(write) = partition.mark_as_due() {
            _ = self.urgent_sender.send(write);
        }
    }

    /// Starts to apply the rows of the encoded partition `key`, if it has any. The token is cancelled once that is done.
    pub(crate) fn flush_partition(&self, key: &[u8]) -> Option<CancellationToken> {
        if self.bytes() == 0 {
            return None;
        }
        let mut state = self.state.lock();
        let partition = state.partitions.get_mut(key)?;
        self.write_urgently(partition);
        partition.subscribe()
    }

    /// Makes all current rows due.
    pub(crate) fn flush_all(&self) {
        let mut state = self.state.lock();
        state.flushed_chunk_id = state.last_chunk_id;
        self.queue_changed.notify_one();
    }

    /// Discards all rows, which the next owners of their slots recover from the log.
    pub(crate) fn clear(&self) {
        let mut state = self.state.lock();
        state.partitions = HashMap::default();
        state.queue = VecDeque::new();
        self.bytes.store(0, SeqCst);
    }

    /// Takes the next write from the queue. If none is due, returns when the next one will be.
    pub(super) fn take_due_write(&self) -> Result<ChunkWrite, Option<Instant>> {
        let State { partitions, queue, flushed_chunk_id, .. } = &mut *self.state.lock();
        let now = Instant::now();
        let is_due = |queued: &mut QueuedChunk| {
            queued.deadline <= now || queued.id <= *flushed_chunk_id || self.is_nearly_full()
        };
        while let Some(QueuedChunk { key, id, .. }) = queue.pop_front_if(is_due) {
            let is_open = |partition: &&mut Partition| partition.open.as_ref().is_some_and(|chunk| chunk.id == id);
            if let Some(write) = partitions.get_mut(&key).filter(is_open).and_then(Partition::mark_as_due) {
                return Ok(write);
            }
        }
        Err(queue.front().map(|queued| queued.deadline))
    }

    pub(super) fn is_discarded(&self, write: &ChunkWrite) -> bool {
        let state = self.state.lock();
        let sealed = state.partitions.get(&write.key).and_then(|partition| partition.sealed.as_ref());
        sealed.is_none_or(|chunk| chunk.id != write.id)
    }

    /// Drops the chunk of a `write` that has succeeded. Returns the partition's next write, if one is due.
    pub(super) fn finish_write(&self, write: &ChunkWrite) -> Option<ChunkWrite> {
        let mut state = self.state.lock();
        let partition = state.partitions.get_mut(&write.key)?;
        let chunk = partition.sealed.take_if(|chunk| chunk.id == write.id)?;
        self.bytes.fetch_sub(chunk.bytes(), SeqCst);
        if partition.open.is_some() {
            return partition.seal_if_due();
        }
        state.partitions.remove(&write.key);
        None
    }

    /// Copies the parts of each partition that has waited for `min_age`, unless they are in rewritten rows already.
    pub(crate) fn copy_stalled_parts(&self, min_age: Duration) -> Vec<StalledParts> {
        let state = self.state.lock();
        let needs_rewrite = |partition: &&Partition| {
            let mut parts = partition.iter_chunks().flat_map(|chunk| &chunk.parts);
            partition.sealed.as_ref().is_some_and(|chunk| chunk.created_at.elapsed() >= min_age)
                && parts.any(|part| !part.is_rewritten || part.pin.is_segment_failing())
        };
        let mut copies = Vec::new();
        for partition in state.partitions.values().filter(needs_rewrite) {
            let mut by_slot = HashMap::<Slot, (Vec<u8>, Vec<_>)>::default();
            for chunk in partition.iter_chunks() {
                for (index, part) in chunk.parts.iter().enumerate() {
                    let (bytes, indexes) = by_slot.entry(part.slot).or_default();
                    bytes.extend_from_slice(&chunk.batch.as_bytes()[part.range.clone()]);
                    indexes.push((chunk.id, index, part.range.end));
                }
            }
            copies.extend(by_slot.into_iter().map(|(slot, (bytes, indexes))| {
                let batch = WriteBatch::from_bytes(&bytes).expect("a part consists of whole mutations").into();
                StalledParts { slot, batch, key: partition.key.clone(), indexes }
            }));
        }
        copies
    }

    /// Records that the row of `pin` holds `copy`, which releases the rows that held it before.
    pub(crate) fn replace_pins(&self, copy: &StalledParts, pin: &Arc<RowPin>) {
        let mut state = self.state.lock();
        let Some(Partition { sealed, open, .. }) = state.partitions.get_mut(&copy.key) else { return };
        for chunk in sealed.iter_mut().chain(open) {
            for &(_, index, end) in copy.indexes.iter().filter(|&&(id, ..)| id == chunk.id) {
                // A part that has grown since it was copied still needs its row.
                if let Some(part) = chunk.parts.get_mut(index).filter(|part| part.range.end == end) {
                    part.pin = pin.clone();
                    part.is_rewritten = true;
                }
            }
        }
    }
}
