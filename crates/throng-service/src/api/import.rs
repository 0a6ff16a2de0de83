//! Validates every line of an import, and only then sends each channel's records to its owner, in order.
//!
//! Parsed records take several times the memory of their text. So validation builds an index of the lines and keeps a
//! record only while under a quarter of the limiter is used; the others are parsed again, one chunk at a time.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use throng_cluster::{MemoryLimiter, Reservation};
use throng_model::{
    ChannelId, Code, Imported, MemberRecord, MessageId, Record, Result, Timestamp, limits::BATCH_ITEMS,
};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::service::Service;
use crate::{
    channel::{EnsureChannel, ImportBatch, ImportHistory},
    read_state::{Membership, ReadStateChange, UpdateReadState},
    response::report_partial_write,
};

/// The most channels of one request that are written concurrently.
const CONCURRENT_CHANNELS: usize = 64;
/// The chunks of one request that are in flight need at most this much memory, and at most `1 / CAPACITY_DIVISOR` of
/// the `queued` limiter. One chunk needs at most `MAX_CHUNK_BYTES`.
const MAX_IN_FLIGHT_BYTES: usize = 8 << 20;
const CAPACITY_DIVISOR: usize = 6;
const MAX_CHUNK_BYTES: usize = 4 << 20;

/// A valid line that stores something.
struct IndexedLine {
    channel_id: ChannelId,
    kind: LineKind,
    /// Its offset in the body.
    offset: u32,
    /// See [`ImportBatch::estimate_bytes`].
    memory_bytes: u32,
    record: Option<Box<Record>>,
}

#[derive(Clone, Copy, PartialEq)]
enum LineKind {
    /// Holds the number of message lines before it.
    Message(u32),
    Member,
    Other,
}

/// The lines of a request by channel. Within a channel the members are last, and the order is otherwise the body's.
struct LineIndex {
    lines: Vec<IndexedLine>,
    message_count: usize,
    /// When the export began, if every line that stores something is from one. Of several exports, it is the latest.
    exported_at: Option<Timestamp>,
    reservation: Reservation,
}

/// One request in progress.
struct Importer<'a> {
    service: &'a Service,
    body: &'a [u8],
    /// See [`LineIndex::exported_at`].
    exported_at: Option<Timestamp>,
    /// One permit for each byte that its chunks may need.
    memory_permits: Semaphore,
    max_in_flight_bytes: usize,
    /// How many chunks and lists of members have been submitted.
    submitted_count: AtomicUsize,
    /// Whether any of them has been committed.
    has_committed: AtomicBool,
    result: Mutex<(Imported, Reservation)>,
}

fn split_lines(body: &[u8]) -> impl Iterator<Item = &[u8]> {
    body.split(|&byte| byte == b'\n')
}

fn index_lines(body: &[u8], now: Timestamp, limiter: &MemoryLimiter) -> Result<LineIndex> {
    // No line that stores something is shorter.
    const MIN_LINE_BYTES: usize = r#"{"type":"channel","channel_id":"c"}"#.len();
    let max_line_count = split_lines(body).filter(|line| line.len() >= MIN_LINE_BYTES).count();
    let reservation = limiter.reserve(max_line_count * size_of::<IndexedLine>())?;
    let mut index =
        LineIndex { lines: Vec::with_capacity(max_line_count), message_count: 0, exported_at: None, reservation };
    let mut is_export = false;
    let mut has_other_lines = false;
    for (line_index, line) in split_lines(body).enumerate().filter(|(_, line)| !line.trim_ascii().is_empty()) {
        let record = Record::parse(line).and_then(|record| {
            if is_export { record.validate_exported() } else { record.validate(now) }.map(|()| record)
        });
        let record = record.map_err(|error| error.at(format_args!("line {}", line_index + 1)))?;
        let (channel_id, kind) = match &record {
            Record::Channel(channel) => (channel.channel_id.clone(), LineKind::Other),
            Record::Message(message) => {
                index.message_count += 1;
                (message.channel_id.clone(), LineKind::Message(index.message_count as u32 - 1))
            }
            Record::Reactions(reactions) => (reactions.channel_id.clone(), LineKind::Other),
            Record::Member(member) => (member.channel_id.clone(), LineKind::Member),
            Record::Export(export) => {
                is_export = true;
                index.exported_at = index.exported_at.max(Some(export.started_at));
                continue;
            }
            Record::End(_) => {
                is_export = false;
                continue;
            }
        };
        has_other_lines |= !is_export;
        if channel_id.len() > size_of::<ChannelId>() {
            index.reservation.grow(channel_id.len())?;
        }
        let offset = body.element_offset(&line[0]).expect("the line is in the body") as u32;
        let memory_bytes = ImportBatch::estimate_bytes(&record) as u32;
        if let Record::Member(member) = &record
            && member.last_read_id.is_some_and(|id| is_export && id.time() > now)
        {
            // The line is also part of a chunk, which raises the channel's id ceiling to its cursor.
            index.reservation.grow(size_of::<IndexedLine>() + channel_id.len())?;
            let channel_id = channel_id.clone();
            index.lines.push(IndexedLine { channel_id, kind: LineKind::Other, offset, memory_bytes, record: None });
        }
        let is_kept = limiter.used_bytes() < limiter.capacity() / 4
            && index.reservation.grow(ImportBatch::get_record_bytes(&record)).is_ok();
        index.lines.push(IndexedLine {
            channel_id,
            kind,
            offset,
            memory_bytes,
            record: is_kept.then(|| record.into()),
        });
    }
    index.exported_at.take_if(|_| has_other_lines);
    index.lines.sort_unstable_by(|a, b| a.get_sort_key().cmp(&b.get_sort_key()));
    Ok(index)
}

impl IndexedLine {
    fn get_sort_key(&self) -> (&ChannelId, bool, u32) {
        (&self.channel_id, self.kind == LineKind::Member, self.offset)
    }

    fn take_record(&mut self, body: &[u8]) -> Result<Record> {
        let parse_line = || Record::parse(split_lines(&body[self.offset as usize..]).next().unwrap_or_default());
        self.record.take().map_or_else(parse_line, |record| Ok(*record))
    }
}

impl Service {
    /// Stores the records in `lines`, one per line, that do not exist yet. If any line is invalid, nothing is stored.
    pub async fn import(&self, lines: &[u8]) -> Result<Imported> {
        let memory = &self.memory;
        let body = lines.strip_prefix("\u{feff}".as_bytes()).unwrap_or(lines);
        let mut index = index_lines(body, self.clock.now(), &memory.requests)?;
        let reservation = memory.responses.reserve(index.message_count * size_of::<MessageId>())?;
        let total = Imported { ids: vec![MessageId::ZERO; index.message_count], ..Imported::default() };
        let max_in_flight_bytes = MAX_IN_FLIGHT_BYTES.min(memory.queued.capacity() / CAPACITY_DIVISOR);
        let importer = Importer {
            service: self,
            body,
            exported_at: index.exported_at,
            memory_permits: Semaphore::new(max_in_flight_bytes),
            max_in_flight_bytes,
            submitted_count: AtomicUsize::new(0),
            has_committed: AtomicBool::new(false),
            result: Mutex::new((total, reservation)),
        };
        let channels = index.lines.chunk_by_mut(|a, b| a.channel_id == b.channel_id);
        let imports = stream::iter(channels).map(|lines| importer.import_channel(lines)).boxed();
        match imports.buffer_unordered(CONCURRENT_CHANNELS).try_collect().await {
            Ok(()) => Ok(importer.result.into_inner().0),
            Err(error) if importer.has_committed.into_inner() || importer.submitted_count.into_inner() > 1 => {
                Err(report_partial_write(error))
            }
            Err(error) => Err(error),
        }
    }
}

impl Importer<'_> {
    /// Imports one channel's history, and then its members.
    async fn import_channel(&self, lines: &mut [IndexedLine]) -> Result<()> {
        let (mut history, members) = lines.split_at_mut(lines.partition_point(|line| line.kind != LineKind::Member));
        while !history.is_empty() {
            let line_count = self.import_chunk(history).await?;
            history = &mut history[line_count..];
        }
        for chunk in members.chunks_mut(BATCH_ITEMS) {
            self.import_members(chunk).await?;
        }
        Ok(())
    }

    /// Imports the first lines of `lines` as one chunk, and returns their number.
    async fn import_chunk(&self, lines: &mut [IndexedLine]) -> Result<usize> {
        let max_bytes = MAX_CHUNK_BYTES.min(self.max_in_flight_bytes);
        let permit = self.acquire_memory(lines, max_bytes).await;
        let mut chunk = ImportBatch { exported_at: self.exported_at, ..ImportBatch::default() };
        let mut reservation = self.service.memory.requests.reserve_unchecked(0);
        let mut record_bytes = 0;
        let mut line_count = 0;
        for line in lines.iter_mut() {
            if line_count > 0 && (chunk.is_full() || chunk.memory_bytes + line.memory_bytes as usize > max_bytes) {
                break;
            }
            let record = line.take_record(self.body)?;
            record_bytes += ImportBatch::get_record_bytes(&record);
            chunk.add_record(record);
            line_count += 1;
        }
        reservation.grow(record_bytes)?;

        let chunk = Arc::new(chunk);
        let channel_id = &lines[0].channel_id;
        let send_chunk = || self.service.call(ImportHistory { channel_id: channel_id.clone(), batch: chunk.clone() });
        let imported = self.submit_write(permit, send_chunk).await?;

        let (total, reservation) = &mut *self.result.lock();
        let message_indexes = lines[..line_count].iter().filter_map(|line| match line.kind {
            LineKind::Message(message_index) => Some(message_index as usize),
            _ => None,
        });
        message_indexes.zip(imported.ids).for_each(|(message_index, id)| total.ids[message_index] = id);
        total.added += imported.added;
        total.erased += imported.erased;
        let skipped_bytes = imported.skipped.iter().map(|text| size_of::<String>() + text.len()).sum();
        reservation.grow(skipped_bytes)?;
        total.skipped.extend(imported.skipped.iter().cloned());
        Ok(line_count)
    }

    async fn import_members(&self, lines: &mut [IndexedLine]) -> Result<()> {
        let permit = self.acquire_memory(lines, self.max_in_flight_bytes).await;
        let _reservation = self.service.memory.requests.reserve(lines.len() * size_of::<MemberRecord>())?;
        let mut members = Vec::with_capacity(lines.len());
        for line in lines.iter_mut() {
            if let Record::Member(member) = line.take_record(self.body)? {
                members.push(member);
            }
        }
        let user_ids = members.iter().map(|member| &member.user_id).collect();
        let lookup = self.service.erasures.find_erased_users(user_ids, self.exported_at);
        let erased_users = self.service.run_with_timeout(lookup).await?;
        members.retain(|member| {
            !erased_users.is_erased(&member.user_id, member.last_read_id.map_or(Timestamp::MIN, MessageId::time))
        });
        self.result.lock().0.erased.members += (lines.len() - members.len()) as u64;
        if members.is_empty() {
            return Ok(());
        }
        self.submit_write(permit, || self.join_members(&lines[0].channel_id, &members)).await
    }

    async fn join_members(&self, channel_id: &ChannelId, members: &[MemberRecord]) -> Result<()> {
        // A cursor may name a message that was deleted before the export, or that a later request imports.
        let now = self.service.clock.now();
        let cursors = members.iter().filter_map(|member| member.last_read_id).filter(|id| id.time() <= now);
        let cursor = cursors.max().unwrap_or_default();
        let watermarks = self.service.call(EnsureChannel { channel_id: channel_id.clone(), cursor }).await?;
        let generation = watermarks.generation;
        let create_join = |member: &MemberRecord| UpdateReadState {
            membership: Membership { user_id: member.user_id.clone(), channel_id: channel_id.clone(), generation },
            change: ReadStateChange::Join(watermarks.clamp_cursor(member.last_read_id)),
        };
        self.service.apply_joins(members.iter().map(create_join).collect()).await
    }

    /// Waits for the memory that `lines` need, up to `max_bytes`.
    async fn acquire_memory(&self, lines: &[IndexedLine], max_bytes: usize) -> SemaphorePermit<'_> {
        let add_line = |sum, line: &IndexedLine| Some(sum + line.memory_bytes as usize).filter(|&sum| sum < max_bytes);
        self.acquire_bytes(lines.iter().try_fold(0, add_line).unwrap_or(max_bytes)).await
    }

    async fn acquire_bytes(&self, bytes: usize) -> SemaphorePermit<'_> {
        self.memory_permits.acquire_many(bytes as u32).await.expect("the semaphore is never closed")
    }

    /// Runs `write`. The memory for its reads of stored messages is not known in advance, so if it is `overloaded`, it
    /// runs once more while no other part of this request does.
    async fn submit_write<T, F>(&self, permit: SemaphorePermit<'_>, write: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.submitted_count.fetch_add(1, Relaxed);
        let result = match write().await {
            Err(error) if error.code == Code::Overloaded => {
                drop(permit);
                let _all_permits = self.acquire_bytes(self.max_in_flight_bytes).await;
                write().await
            }
            result => result,
        };
        result.inspect(|_| self.has_committed.store(true, Relaxed))
    }
}
