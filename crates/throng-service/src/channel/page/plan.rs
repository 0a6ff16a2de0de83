//! Selects the messages of a page, from the tail buffer and from below it, and encodes them.

use std::sync::Arc;

use throng_cluster::{MemoryLimiter, Reserved};
use throng_model::{Anchor, Emoji, MessageId, Result, ViewerReaction, Window, limits::PAGE_BYTES};
use throng_store::{RangeQuery, Rows};

use super::{
    body::{PAGE_PREFIX, PageBody},
    cache::{CachedPage, PageKey},
    dependencies::{PageDependencies, TailDependency},
};
use crate::{
    channel::state::ChannelState,
    history::{
        BucketSpan, ChannelGeneration, EncodedMessage, RangeCache, ScanPlan, ScanResult, SnapshotReader,
        decode_message, decode_message_id,
    },
    json::{EncodedJson, write_message, write_raw},
};

/// The most bytes of a page besides its messages.
const ENVELOPE_BYTES: usize = 64;
/// About the size of a message's JSON besides its stored values.
const FIELD_NAME_BYTES: usize = 112;

/// The sources of a page's messages, in two directions: at or below a pivot, and above it.
pub(in crate::channel) struct PagePlan {
    pub key: PageKey,
    /// The channel's latest version.
    pub version: u64,
    /// The start and the version of each bucket that a scan may read.
    bucket_versions: Vec<(MessageId, u64)>,
    generation: u64,
    pivot: MessageId,
    is_pivot_below_tail: bool,
    /// If the bucket index proves `has_older`, the id at or below which it has an entire bucket.
    older_bucket_bound: Option<MessageId>,
    older: DirectionPlan,
    newer: DirectionPlan,
}

struct DirectionPlan {
    requested_count: usize,
    /// From the tail buffer, nearest to the pivot first, with one more than is requested if there is one.
    tail: Vec<(MessageId, EncodedMessage)>,
    /// The read below the tail buffer, likewise.
    scan: Option<ScanPlan>,
    /// Whether a message is known to exist beyond all of those.
    has_more: bool,
}

/// The id and the row value of a message.
type RawMessage<'a> = (MessageId, &'a [u8]);

/// How many messages of each direction a page has.
#[derive(Clone, Copy, Default)]
struct MessageCounts {
    older: usize,
    newer: usize,
}

impl PagePlan {
    pub(in crate::channel) fn new(state: &ChannelState, window @ Window { anchor, limit }: Window) -> Self {
        let (pivot, older_count, newer_count) = match anchor {
            Anchor::Newest => (MessageId::MAX, limit, 0),
            Anchor::Before(id) => (id.previous(), limit, 0),
            Anchor::After(id) => (id, 0, limit),
            Anchor::Around(id) => (id, limit - limit / 2, limit / 2),
        };
        let (at_or_below, above) = state.tail.split_at(pivot);
        let mut older = DirectionPlan::new(older_count, at_or_below.rev());
        let mut newer = DirectionPlan::new(newer_count, above);
        let mut older_bucket_bound = None;
        if state.has_messages_below_tail() {
            let highest_id = state.tail.floor().previous();
            let missing_count = older_count + 1 - older.tail.len();
            if missing_count <= 1 && (pivot >= highest_id || state.buckets.has_bucket_below(pivot)) {
                older.has_more = true;
                older_bucket_bound = Some(pivot.min(highest_id)).filter(|&id| state.buckets.has_bucket_below(id));
            } else {
                older.scan = Some(ScanPlan::descending(&state.buckets, pivot.min(highest_id), missing_count));
            }
            if pivot < highest_id && newer_count > 0 {
                newer.scan = Some(ScanPlan::ascending(&state.buckets, pivot.next(), highest_id, newer_count + 1));
            }
        }
        let buckets = older.scan.iter().chain(&newer.scan).flat_map(ScanPlan::iter_buckets);
        Self {
            key: (state.versions.initial, window),
            version: state.versions.latest,
            bucket_versions: buckets.map(|start| (start, state.versions.get_bucket_version(start))).collect(),
            generation: state.header.generation,
            pivot,
            is_pivot_below_tail: pivot < state.tail.floor(),
            older_bucket_bound,
            older,
            newer,
        }
    }

    fn get_bucket_version(&self, span: &BucketSpan) -> u64 {
        let entry = self.bucket_versions.iter().find(|&&(start, _)| start == span.bucket);
        entry.expect("a scan reads only the buckets of its plan").1
    }

    /// Builds the page without a read of the store, if `ranges` has all that it needs.
    pub(in crate::channel) async fn build_from_memory(
        &self,
        ranges: &RangeCache,
        limiter: &MemoryLimiter,
        channel_id: &str,
    ) -> Option<Result<CachedPage>> {
        let channel = ChannelGeneration { channel_id, generation: self.generation };
        let get_cached = |span, query| {
            let version = self.get_bucket_version(&span);
            std::future::ready(ranges.get_range(version, &span, &query).map(Reserved::transient).ok_or(()))
        };
        let older = self.older.run_scan(channel, get_cached).await.ok()?;
        let newer = self.newer.run_scan(channel, get_cached).await.ok()?;
        Some(self.encode_page(limiter, channel_id, &older, &newer))
    }

    /// Builds the page from the store, and from `ranges` for the buckets that it has. The snapshot of `reader` must be
    /// of the state that this plan was created from.
    pub(in crate::channel) async fn build_from_store(
        &self,
        ranges: &RangeCache,
        reader: SnapshotReader<'_>,
    ) -> Result<CachedPage> {
        let read_span = |span, query: RangeQuery| async move {
            let version = self.get_bucket_version(&span);
            if let Some(rows) = ranges.get_range(version, &span, &query) {
                let reservation = reader.limiter.reserve(rows.heap_bytes())?;
                return Ok(Reserved::new(rows, reservation));
            }
            let rows = reader.read(query.clone()).await?;
            ranges.insert_range(version, &span, &query, &rows);
            Ok::<_, throng_model::Error>(rows)
        };
        let (older, newer) = tokio::try_join!(
            self.older.run_scan(reader.channel, read_span),
            self.newer.run_scan(reader.channel, read_span)
        )?;
        self.encode_page(reader.limiter, reader.channel.channel_id, &older, &newer)
    }

    fn encode_page(
        &self,
        limiter: &MemoryLimiter,
        channel_id: &str,
        scanned_older: &ScanResult,
        scanned_newer: &ScanResult,
    ) -> Result<CachedPage> {
        let older = self.older.collect_messages(self.older.iter_tail().chain(iter_scanned(scanned_older)))?;
        // A truncated scan holds more than the page can, so the gap after it is never reached.
        let newer = self.newer.collect_messages(iter_scanned(scanned_newer).chain(self.newer.iter_tail()))?;
        let mut counts = MessageCounts {
            older: self.older.requested_count.min(older.len()),
            newer: self.newer.requested_count.min(newer.len()),
        };
        let iter_page = |counts: MessageCounts| newer[..counts.newer].iter().rev().chain(&older[..counts.older]);

        // Escapes make a message at most six times its stored size, so most pages need not be measured.
        let stored_bytes: usize =
            iter_page(counts).map(|(_, value)| value.len() + channel_id.len() + FIELD_NAME_BYTES).sum();
        if stored_bytes * 6 > PAGE_BYTES {
            counts = count_fitting_messages(channel_id, &older[..counts.older], &newer[..counts.newer])?;
        }
        let has_older = older.len() > counts.older || self.older.has_more;
        let has_newer = newer.len() > counts.newer;

        let mut output = Vec::with_capacity(stored_bytes.min(PAGE_BYTES) + ENVELOPE_BYTES);
        let mut first_message = None;
        let mut reactions = Vec::new();
        write_raw(&mut output, PAGE_PREFIX);
        for &(message_id, value) in iter_page(counts) {
            if first_message.is_some() {
                output.push(b',');
            }
            let row = decode_message(channel_id, message_id, value)?;
            write_message(&mut output, &row);
            first_message.get_or_insert((message_id, output.len() - PAGE_PREFIX.len()));
            let listed = row.reactions.iter().filter(|reaction| reaction.listed > 0);
            reactions
                .extend(listed.map(|reaction| ViewerReaction { message_id, emoji: Emoji::trusted(reaction.label) }));
        }
        write_raw(&mut output, if has_older { "],\"has_older\":true" } else { "],\"has_older\":false" });
        write_raw(&mut output, if has_newer { ",\"has_newer\":true}" } else { ",\"has_newer\":false}" });
        if output.capacity() > output.len() * 5 / 4 {
            output.shrink_to_fit();
        }

        let is_below_tail =
            self.is_pivot_below_tail && (self.newer.requested_count == 0 || scanned_newer.len() > counts.newer);
        let get_id = |&(id, _): &RawMessage| id;
        let dependencies = self.create_dependencies(
            older.get(counts.older).map(get_id),
            newer.get(counts.newer).map(get_id),
            is_below_tail,
        );
        let body = Arc::new(PageBody::new(EncodedJson::from(output).reserve(limiter)?, first_message, reactions));
        Ok(CachedPage { body, dependencies })
    }

    /// `next_older` and `next_newer` are the nearest messages that were examined and are not in the page.
    fn create_dependencies(
        &self,
        next_older: Option<MessageId>,
        next_newer: Option<MessageId>,
        is_below_tail: bool,
    ) -> PageDependencies {
        let (high, tail) = match next_newer {
            None => (MessageId::MAX, TailDependency::ContentsAndAppends),
            Some(id) if is_below_tail => {
                // Without a scan above the pivot, `id` is in the tail buffer, and any newer message can replace it.
                (
                    if self.newer.requested_count == 0 { self.pivot } else { id },
                    TailDependency::MessageAbove(self.pivot),
                )
            }
            Some(id) => (id, TailDependency::Contents),
        };
        let low = next_older.or(self.older_bucket_bound).unwrap_or(MessageId::ZERO);
        let needs_older_bucket = next_older.is_none() && self.older_bucket_bound.is_some();
        PageDependencies { version: self.version, ids: low..=high, tail, needs_older_bucket }
    }
}

impl DirectionPlan {
    fn new<'a>(requested_count: usize, tail: impl Iterator<Item = &'a (MessageId, EncodedMessage)>) -> Self {
        Self { requested_count, tail: tail.take(requested_count + 1).cloned().collect(), scan: None, has_more: false }
    }

    async fn run_scan<E, F: Future<Output = Result<Reserved<Rows>, E>>>(
        &self,
        channel: ChannelGeneration<'_>,
        read_span: impl Fn(BucketSpan, RangeQuery) -> F,
    ) -> Result<ScanResult, E> {
        let Some(scan) = &self.scan else { return Ok(ScanResult::default()) };
        scan.read_from(channel, PAGE_BYTES, read_span).await
    }

    fn iter_tail(&self) -> impl Iterator<Item = Result<RawMessage<'_>>> {
        self.tail.iter().map(|(id, message)| Ok((*id, message.bytes())))
    }

    /// Collects the requested number of `messages`, and one more if there is one.
    fn collect_messages<'a>(
        &self,
        messages: impl Iterator<Item = Result<RawMessage<'a>>>,
    ) -> Result<Vec<RawMessage<'a>>> {
        let mut collected = Vec::with_capacity(self.requested_count + 1);
        for message in messages.take(self.requested_count + 1) {
            collected.push(message?);
        }
        Ok(collected)
    }
}

fn iter_scanned(result: &ScanResult) -> impl Iterator<Item = Result<RawMessage<'_>>> {
    result.iter().map(|raw| Ok((decode_message_id(raw)?, raw.value)))
}

/// Alternates between the two directions, so that the messages nearest to the pivot are kept.
fn count_fitting_messages(channel_id: &str, older: &[RawMessage], newer: &[RawMessage]) -> Result<MessageCounts> {
    let mut counts = MessageCounts::default();
    let mut free_bytes = PAGE_BYTES - ENVELOPE_BYTES;
    let mut buffer = Vec::new();
    loop {
        let (&(id, value), count) = match (older.get(counts.older), newer.get(counts.newer)) {
            (Some(message), None) => (message, &mut counts.older),
            (Some(message), Some(_)) if counts.older <= counts.newer => (message, &mut counts.older),
            (_, Some(message)) => (message, &mut counts.newer),
            (None, None) => return Ok(counts),
        };
        buffer.clear();
        write_message(&mut buffer, &decode_message(channel_id, id, value)?);
        let Some(remaining_bytes) = free_bytes.checked_sub(buffer.len() + 1) else { return Ok(counts) };
        free_bytes = remaining_bytes;
        *count += 1;
    }
}
