//! The tables of earlier formats, which only migrations use. Their ids and names must not be reused.

use std::time::Duration;

use throng_store::{Blob, Text, U64, table};

table! {
    /// Format 1: the last batch of a channel, on a store without atomic batches.
    pub(crate) struct RedoRow in "journal" = 12 {
        partition { channel_id: Text }
        clustering Ascending {}
        values {
            /// A write timestamp above those of the channel's earlier batches, and below that of this one.
            written_at: U64,
            /// An encoded `WriteBatch`.
            changes: Blob,
        }
    }
}

table! {
    /// Format 1: the message that a nonce created.
    pub(crate) struct Format1NonceRow in "nonces" = 4 {
        partition { channel_id: Text, period: U64 }
        clustering Ascending { author_id: Text, nonce: Text }
        values { message_id: U64 }
        ttl Duration::from_mins(15)
    }
}

table! {
    /// Format 1: a completed erasure.
    pub(crate) struct Format1ErasureRow in "erasures" = 14 {
        partition { user_id: Text }
        clustering Ascending {}
        values {}
        ttl Duration::from_hours(30 * 24)
    }
}
