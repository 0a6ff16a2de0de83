//! The list of migrations. The stored progress has the index of a step, so a released migration must not be reordered.

use throng_store::Row;

use super::{
    replay_journal::ReplayJournal,
    step::{DeriveRows, Step, delete_row},
    user_ids::{HashErasures, HashNonces, index_member, index_mention, reset_orphan_cursor},
};
use crate::schema::{
    retired_tables::{Format1ErasureRow, Format1NonceRow, RedoRow},
    tables::{ChannelRow, MemberRow, MentionRow, SCHEMA},
};

/// The steps that convert the rows of one format to the next. Each finishes before the next begins.
pub(super) type Migration = &'static [&'static dyn Step];

/// The migration from format `n` is at index `n - 1`.
pub(super) static MIGRATIONS: [Migration; SCHEMA.version as usize - 1] = [FROM_FORMAT_1];

const FROM_FORMAT_1: Migration = &[
    &ReplayJournal,
    &DeriveRows { name: "empty the journal", table: RedoRow::TABLE, derive: delete_row },
    &DeriveRows { name: "index the mentions by user", table: MentionRow::TABLE, derive: index_mention },
    &DeriveRows { name: "index the members by user", table: MemberRow::TABLE, derive: index_member },
    &DeriveRows { name: "reset the orphan cursors", table: ChannelRow::TABLE, derive: reset_orphan_cursor },
    &HashNonces,
    &DeriveRows { name: "empty the nonces", table: Format1NonceRow::TABLE, derive: delete_row },
    &HashErasures,
    &DeriveRows { name: "empty the erasures", table: Format1ErasureRow::TABLE, derive: delete_row },
];
