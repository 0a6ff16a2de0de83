//! The interface to a channel's stored messages.
//!
//! Messages are partitioned into `buckets`, and held in memory as an `encoded_message`. A `scan` reads a range of them,
//! at a `snapshot` if the reader is not the channel's writer. The `tail_buffer` and the `range_cache` keep the newest and
//! the recently read. `index` writes the rows derived from a message, and `reaction_gc` and `purge` remove what deleted
//! messages and channels leave.

mod buckets;
mod encoded_message;
mod index;
mod purge;
mod range_cache;
mod reaction_gc;
mod scan;
mod snapshot;
mod tail_buffer;

pub(crate) use buckets::{
    Bucket, BucketIndex, BucketSpan, MAX_UNFLUSHED_BYTES, MAX_UNFLUSHED_MESSAGES, UnflushedCounts, get_message_weight,
};
pub(crate) use encoded_message::{EncodedMessage, decode_message, decode_message_id};
pub(crate) use index::{ChannelGeneration, list_mention_targets};
pub(crate) use purge::{HistoryPurger, PurgeCursor, WRITE_COPIES};
pub(crate) use range_cache::RangeCache;
pub(crate) use reaction_gc::{OrphanedReactors, ReactorCursor};
pub(crate) use scan::{MAX_SCAN_BYTES, ScanPlan, ScanResult};
pub(crate) use snapshot::{BeforeImages, Snapshot, SnapshotReader, UndoLog, new_expired_error, retry_if_expired};
pub(crate) use tail_buffer::{HeapSize, TailBuffer};
