//! Prepares format 1 rows for erasure: each user id in them gets an index row by user, or is replaced by its hash.

use async_trait::async_trait;
use throng_cluster::decode_rows;
use throng_model::Result;
use throng_store::{RawRow, Row, Rows, Table, WriteBatch};

use super::{
    retry::retry_store_call,
    step::{Step, StepContext},
};
use crate::schema::{
    hash_key::{HashKey, KeyedHash},
    retired_tables::{Format1ErasureRow, Format1NonceRow},
    tables::{ChannelRow, EVERYONE, ErasedUserRow, MemberRow, MentionRow, NonceRow, UserMembershipRow, UserMentionRow},
};

pub(super) fn index_mention(row: RawRow<'_>, batch: &mut WriteBatch) -> throng_store::Result<()> {
    let MentionRow { channel_id, generation, target, message_id, .. } = MentionRow::decode(row)?;
    if target != EVERYONE {
        batch.put(&UserMentionRow { user_id: target, channel_id, generation, message_id });
    }
    Ok(())
}

pub(super) fn index_member(row: RawRow<'_>, batch: &mut WriteBatch) -> throng_store::Result<()> {
    let MemberRow { channel_id, generation, user_id } = MemberRow::decode(row)?;
    batch.put(&UserMembershipRow { user_id, channel_id, generation });
    Ok(())
}

/// In format 1 the cursor names a reactor that has been removed, and so has no index row.
pub(super) fn reset_orphan_cursor(row: RawRow<'_>, batch: &mut WriteBatch) -> throng_store::Result<()> {
    let row = ChannelRow::decode(row)?;
    if !row.last_orphan_user_id.is_empty() {
        batch.put(&ChannelRow { last_orphan_user_id: "", ..row });
    }
    Ok(())
}

pub(super) struct HashNonces;

#[async_trait]
impl Step for HashNonces {
    fn name(&self) -> &'static str {
        "hash the nonces"
    }

    fn table(&self) -> &'static Table {
        Format1NonceRow::TABLE
    }

    async fn migrate_rows(&self, context: &StepContext<'_>, rows: &Rows) -> Result<()> {
        let hash_key = retry_store_call(|| HashKey::load_or_create(context.store)).await?;
        let mut batch = WriteBatch::default();
        for Format1NonceRow { channel_id, period, author_id, nonce, message_id } in decode_rows(rows)? {
            let KeyedHash { high, low } = hash_key.hash_nonce(author_id, nonce);
            batch.put(&NonceRow { channel_id, period, hash_high: high, hash_low: low, message_id });
        }
        context.write_rows(batch).await
    }
}

/// Format 1 did not store the time of an erasure. The migration's timestamp is an upper bound of it.
pub(super) struct HashErasures;

#[async_trait]
impl Step for HashErasures {
    fn name(&self) -> &'static str {
        "hash the erased users"
    }

    fn table(&self) -> &'static Table {
        Format1ErasureRow::TABLE
    }

    async fn migrate_rows(&self, context: &StepContext<'_>, rows: &Rows) -> Result<()> {
        let hash_key = retry_store_call(|| HashKey::load_or_create(context.store)).await?;
        let mut batch = WriteBatch::default();
        for Format1ErasureRow { user_id } in decode_rows(rows)? {
            batch.put(&ErasedUserRow::new(hash_key.hash_user(user_id), (context.start_timestamp / 1000) as i64));
        }
        context.write_rows(batch).await
    }
}
