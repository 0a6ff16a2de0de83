//! The stored format of the service.

mod hash_key;
mod migrations;
mod retired_tables;
mod tables;

pub(crate) use hash_key::{HashKey, KeyedHash};
pub(crate) use migrations::FormatMigrator;
pub use tables::SCHEMA;
pub(crate) use tables::{
    AuthorBucketRow, BucketRow, ChannelRow, EVERYONE, ErasedUserRow, JobRow, MemberRow, MentionRow, MessageRow,
    NonceRow, PinRow, ReactorRow, ReadStateRow, UserMembershipRow, UserMentionRow, UserReactionRow,
};
