//! Every table. A table's id and name, and the names and order of its fields, are part of the stored format.
//!
//! A channel's rows have its `generation` in their keys. Deleting the channel increments that, and a background job
//! removes the old rows.

use std::time::Duration;

use throng_cluster::LOG_TABLE;
use throng_model::limits::NONCE_WINDOW;
use throng_store::{Blob, Bool, LabeledCountList, Row, Schema, Text, TextList, TimestampMillis, U64, table};

use super::retired_tables::{Format1ErasureRow, Format1NonceRow, RedoRow};

/// The tables that a store is opened with. A new `version` needs an entry in `migrations/catalog.rs`.
pub static SCHEMA: Schema = Schema {
    version: 2,
    tables: &[
        ChannelRow::TABLE,
        BucketRow::TABLE,
        MessageRow::TABLE,
        MentionRow::TABLE,
        PinRow::TABLE,
        ReactorRow::TABLE,
        UserReactionRow::TABLE,
        AuthorBucketRow::TABLE,
        ReadStateRow::TABLE,
        MemberRow::TABLE,
        JobRow::TABLE,
        LOG_TABLE,
        UserMentionRow::TABLE,
        UserMembershipRow::TABLE,
        NonceRow::TABLE,
        ErasedUserRow::TABLE,
        HashKeyRow::TABLE,
    ],
    retired_tables: &[Format1NonceRow::TABLE, RedoRow::TABLE, Format1ErasureRow::TABLE],
};

table! {
    /// A channel. The row remains after a delete, so that generations and ids keep increasing.
    pub(crate) struct ChannelRow in "channels" = 1 {
        partition { channel_id: Text }
        clustering Ascending {}
        values {
            in_use: Bool,
            generation: U64,
            /// No later send gets an id at or below this. A message above it may exist.
            head: U64,
            pins: U64,
            metadata: Text,
            /// Deleted messages whose reactors are still to be removed, as big-endian ids.
            orphaned: Blob,
            /// The reactor at which the removal continues in the first of those.
            last_orphan_emoji: Text,
            last_orphan_user_id: Text,
        }
    }
}

table! {
    /// A non-empty bucket. It covers the ids from its `start` up to the start of the next.
    pub(crate) struct BucketRow in "buckets" = 2 {
        partition { channel_id: Text, generation: U64 }
        clustering Ascending { start: U64 }
        values {
            /// The number of messages in it.
            live: U64,
            /// The total weight of the messages written to it, including deleted ones.
            written: U64,
            /// The counts exclude messages above this id, so that most sends need not write this row.
            counted_through: U64,
        }
    }
}

table! {
    /// A message. Rare columns come last, where they take no space.
    pub(crate) struct MessageRow in "messages" = 3 {
        partition { channel_id: Text, generation: U64, bucket: U64 }
        clustering Descending { id: U64 }
        values {
            author_id: Text,
            content: Text,
            reply_to: U64,
            mentions: TextList,
            mention_everyone: Bool,
            reactions: LabeledCountList,
            metadata: Text,
            edited_at: TimestampMillis,
            version: U64,
            pinned: Bool,
            external_id: Text,
            /// Set only where it differs from the time in the id.
            created_at: TimestampMillis,
        }
    }
}

/// The `target` of a message that mentions everyone. No user's id has a control character.
pub(crate) const EVERYONE: &str = "\u{1}everyone";

table! {
    /// A message that mentions `target`, a user or [`EVERYONE`].
    pub(crate) struct MentionRow in "mentions" = 5 {
        partition { channel_id: Text, generation: U64, target: Text }
        clustering Descending { message_id: U64 }
        values { author_id: Text }
    }
}

table! {
    /// A pinned message.
    pub(crate) struct PinRow in "pins" = 6 {
        partition { channel_id: Text, generation: U64 }
        clustering Descending { message_id: U64 }
        values {}
    }
}

table! {
    /// A reaction, indexed by message. `emoji` has no variation selectors.
    pub(crate) struct ReactorRow in "reactors" = 7 {
        partition { channel_id: Text, generation: U64, message_id: U64 }
        clustering Ascending { emoji: Text, user_id: Text }
        values {}
    }
}

table! {
    /// The same reaction, indexed by user: for a viewer's page, and for erasure.
    pub(crate) struct UserReactionRow in "user_reactions" = 8 {
        partition { user_id: Text }
        clustering Ascending { channel_id: Text, generation: U64, message_id: U64, emoji: Text }
        values {}
    }
}

table! {
    /// A bucket in which a user has written. The row can remain after their messages, or the bucket, are deleted.
    pub(crate) struct AuthorBucketRow in "footprints" = 9 {
        partition { user_id: Text }
        clustering Ascending { channel_id: Text, generation: U64, bucket: U64 }
        values {}
    }
}

table! {
    /// A membership and its cursor.
    pub(crate) struct ReadStateRow in "read_states" = 10 {
        partition { user_id: Text }
        clustering Ascending { channel_id: Text, generation: U64 }
        values { last_read_id: U64 }
    }
}

table! {
    /// A hint that a user is a member: written before their read state, removed after it, and checked against it.
    pub(crate) struct MemberRow in "members" = 11 {
        partition { channel_id: Text, generation: U64 }
        clustering Ascending { user_id: Text }
        values {}
    }
}

table! {
    /// A background job that is not finished.
    pub(crate) struct JobRow in "chores" = 13 {
        partition { shard: U64 }
        clustering Ascending { kind: Text, subject: Text, serial: U64 }
        values { progress: Text }
    }
}

table! {
    /// The mention of a user, indexed by that user, for erasure.
    pub(crate) struct UserMentionRow in "user_mentions" = 16 {
        partition { user_id: Text }
        clustering Ascending { channel_id: Text, generation: U64, message_id: U64 }
        values {}
    }
}

table! {
    /// A [`MemberRow`], indexed by user, for erasure: written before that row, and removed after it.
    pub(crate) struct UserMembershipRow in "user_memberships" = 17 {
        partition { user_id: Text }
        clustering Ascending { channel_id: Text, generation: U64 }
        values {}
    }
}

table! {
    /// The message that a nonce created, by the keyed hash of its author's id and the nonce. `period` counts nonce
    /// windows, which bounds the size of a partition.
    pub(crate) struct NonceRow in "nonce_hashes" = 18 {
        partition { channel_id: Text, period: U64 }
        clustering Ascending { hash_high: U64, hash_low: U64 }
        values { message_id: U64 }
        ttl Duration::from_secs(NONCE_WINDOW.as_secs() * 3 / 2)
    }
}

table! {
    /// The last erasure of a user, by the keyed hash of their id.
    pub(crate) struct ErasedUserRow in "erased_users" = 19 {
        partition { shard: U64 }
        clustering Ascending { hash_high: U64, hash_low: U64 }
        values { erased_at: TimestampMillis }
    }
}

table! {
    /// The key of those hashes. The only row has the `id` 0.
    pub(crate) struct HashKeyRow in "hash_key" = 20 {
        partition { id: U64 }
        clustering Ascending {}
        values { secret: Blob }
    }
}
