//! Reads a range of messages across buckets. A caller other than the channel's writer reads at a snapshot.

use std::ops::Bound::Included;

use throng_cluster::{Reserved, Storage};
use throng_model::{MessageId, Result};
use throng_store::{RangeQuery, RawRow, Rows};

use super::{
    buckets::{BucketIndex, BucketSpan},
    encoded_message::{EncodedMessage, decode_message_id},
    index::ChannelGeneration,
    snapshot::SnapshotReader,
};
use crate::schema::MessageRow;

/// The usual `max_bytes` of one scan.
pub(crate) const MAX_SCAN_BYTES: usize = 1 << 20;

/// A read of up to `limit` consecutive messages.
pub(crate) struct ScanPlan {
    spans: Vec<BucketSpan>,
    is_ascending: bool,
    limit: usize,
}

/// The messages that a scan read, in its direction.
#[derive(Default)]
pub(crate) struct ScanResult {
    parts: Vec<Reserved<Rows>>,
    /// Whether it stopped at a limit, so that more messages may follow.
    pub is_truncated: bool,
}

impl ScanPlan {
    /// From `high` down.
    pub(crate) fn descending(buckets: &BucketIndex, high: MessageId, limit: usize) -> Self {
        Self { spans: buckets.list_spans_descending(high, limit), is_ascending: false, limit }
    }

    /// From `low` up to `high`.
    pub(crate) fn ascending(buckets: &BucketIndex, low: MessageId, high: MessageId, limit: usize) -> Self {
        Self { spans: buckets.list_spans_ascending(low, high, limit), is_ascending: true, limit }
    }

    /// From `high` down, within `bucket`.
    pub(crate) fn in_bucket(buckets: &BucketIndex, bucket: MessageId, high: MessageId, limit: usize) -> Self {
        let span = buckets.get_full_span(bucket).map(|span| BucketSpan { high: span.high.min(high), ..span });
        Self { spans: span.into_iter().collect(), is_ascending: false, limit }.ignore_bucket_counts()
    }

    /// For a scan that includes the newest messages, where a bucket may hold more than the index has counted.
    pub(crate) fn ignore_bucket_counts(mut self) -> Self {
        self.spans.iter_mut().for_each(|span| span.message_count = u64::MAX);
        self
    }

    /// The starts of the buckets that it may read.
    pub(crate) fn iter_buckets(&self) -> impl Iterator<Item = MessageId> {
        self.spans.iter().map(|span| span.bucket)
    }

    /// Reads until the limit, or until `max_bytes` have been read.
    pub(crate) async fn read(
        self,
        storage: &Storage,
        channel: ChannelGeneration<'_>,
        max_bytes: usize,
    ) -> Result<ScanResult> {
        self.read_from(channel, max_bytes, |_, query| storage.read(query)).await
    }

    /// Like [`Self::read`], at a snapshot.
    pub(crate) async fn read_snapshot(self, reader: SnapshotReader<'_>, max_bytes: usize) -> Result<ScanResult> {
        self.read_from(reader.channel, max_bytes, |_, query| reader.read(query)).await
    }

    /// Like [`Self::read`], with `read_span` in place of the store.
    pub(crate) async fn read_from<E, F: Future<Output = Result<Reserved<Rows>, E>>>(
        &self,
        ChannelGeneration { channel_id, generation }: ChannelGeneration<'_>,
        max_bytes: usize,
        read_span: impl Fn(BucketSpan, RangeQuery) -> F,
    ) -> Result<ScanResult, E> {
        let mut result = ScanResult::default();
        let mut row_count = 0;
        let mut bytes = 0;
        for &span in self.spans.iter().filter(|span| span.low <= span.high) {
            let to_bound = |id: MessageId| Included(MessageRow::key(channel_id, generation, span.bucket.0, id.0));
            // A limit of the bucket's message count keeps the store from scanning the tombstones past its last message.
            let query = RangeQuery::new(MessageRow::partition(channel_id, generation, span.bucket.0))
                .from(to_bound(span.high))
                .to(to_bound(span.low))
                .reverse(self.is_ascending)
                .limit((self.limit - row_count).min(span.message_count.try_into().unwrap_or(usize::MAX)))
                .max_bytes(max_bytes - bytes);
            let part = read_span(span, query).await?;
            row_count += part.len();
            bytes += part.value_bytes();
            result.parts.push(part);
            result.is_truncated = row_count >= self.limit || bytes >= max_bytes;
            if result.is_truncated {
                break;
            }
        }
        Ok(result)
    }
}

impl ScanResult {
    pub(crate) fn iter(&self) -> impl Iterator<Item = RawRow<'_>> {
        self.parts.iter().flat_map(|part| part.raw())
    }

    pub(crate) fn len(&self) -> usize {
        self.parts.iter().map(|part| part.len()).sum()
    }

    pub(crate) fn to_messages(&self) -> Result<Vec<(MessageId, EncodedMessage)>> {
        self.iter().map(|raw| Ok((decode_message_id(raw)?, EncodedMessage::from_raw(raw)))).collect()
    }
}
