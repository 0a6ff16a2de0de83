//! Applies the last batch of each channel, which format 1 stored in `journal` before it wrote the batch's own rows.
//!
//! A batch is replayed above every stored timestamp, as format 1 did. Its `written_at` would be too low after a move,
//! whose repairs rewrite earlier values at a later timestamp. The replay undoes no removal: an erasure and a channel's
//! deletion are batches of that channel too, so each has replaced the batch that wrote the rows that it removes.
//!
//! The exception is the job row in a deletion's batch, which the purge itself updates and deletes. Whether it is
//! replayed depends on the stored rows, because the tombstone of a finished job does not survive compaction or a move.

use async_trait::async_trait;
use futures_util::future::try_join_all;
use throng_cluster::{convert_store_error, decode_rows};
use throng_model::Result;
use throng_store::{Key, RangeQuery, RawRow, Row, Rows, Store, Table, WriteBatch};

use super::{
    retry::retry_store_call,
    step::{Step, StepContext},
};
use crate::schema::{
    retired_tables::RedoRow,
    tables::{BucketRow, JobRow, MemberRow, ReactorRow, SCHEMA},
};

const CONCURRENT_PURGES: usize = 32;

pub(super) struct ReplayJournal;

/// The encoded job row in the batch that deleted a channel.
struct JournaledPurge {
    key: Vec<u8>,
    value: Vec<u8>,
    written_at: u64,
}

#[async_trait]
impl Step for ReplayJournal {
    fn name(&self) -> &'static str {
        "replay the journal"
    }

    fn table(&self) -> &'static Table {
        RedoRow::TABLE
    }

    async fn migrate_rows(&self, context: &StepContext<'_>, rows: &Rows) -> Result<()> {
        // A journal row may be on one replica only. Rewriting it ensures that an interrupted replay finds it again.
        let mut rewrite = WriteBatch::default();
        rows.raw().for_each(|row| rewrite.put_raw(row));
        context.write_rows(rewrite).await?;

        let mut replay = WriteBatch::default();
        let mut purges = Vec::new();
        for RedoRow { channel_id, written_at, changes } in decode_rows(rows)? {
            let batch = WriteBatch::from_bytes(changes)
                .map_err(|error| convert_store_error(error).at(format_args!("the journal row of `{channel_id}`")))?;
            let age_micros = u128::from(context.start_timestamp.saturating_sub(written_at));
            for mutation in batch.changes() {
                let key = mutation.key;
                let ttl = SCHEMA.find_table(key).and_then(|table| table.ttl);
                match mutation.value {
                    None => replay.delete_raw(key),
                    Some(value) if key.first() == Some(&JobRow::TABLE.id) => {
                        purges.push(JournaledPurge { key: key.into(), value: value.into(), written_at });
                    }
                    Some(_) if ttl.is_some_and(|ttl| age_micros > ttl.as_micros()) => {}
                    Some(value) => replay.put_raw(RawRow { key, value }),
                }
            }
        }
        for purges in purges.chunks(CONCURRENT_PURGES) {
            let job_rows = try_join_all(purges.iter().map(|purge| resolve_job_row(context, purge))).await?;
            job_rows.iter().flat_map(Rows::raw).for_each(|row| replay.put_raw(row));
        }
        context.write_rows(replay).await
    }
}

/// Returns the job row to write: the stored one, which has the checkpoint, or else the journaled one, or none if the
/// purge has nothing to remove.
async fn resolve_job_row(context: &StepContext<'_>, purge: &JournaledPurge) -> Result<Rows> {
    let journaled = RawRow { key: &purge.key, value: &purge.value };
    let key = Key::from_row_key(JobRow::TABLE, journaled.key);
    let mut rows = retry_store_call(|| context.store.get(vec![key.clone()])).await?;
    if !rows.is_empty() {
        return Ok(rows);
    }
    let job = JobRow::decode(journaled).map_err(convert_store_error)?;
    match has_rows_to_purge(context.store, &job).await {
        Ok(true) => rows.push(journaled),
        Ok(false) => {}
        // The tombstones of a finished purge can fail that read. The job's own tombstone then wins over this write.
        Err(_) => {
            let mut batch = WriteBatch::default();
            batch.put_raw(journaled);
            context.write_rows_at_most(batch, purge.written_at).await?;
        }
    }
    Ok(rows)
}

/// Whether the deleted generation has a bucket, a member, or a reactor of a message that `job` lists as orphaned.
async fn has_rows_to_purge(store: &dyn Store, job: &JobRow<'_>) -> throng_store::Result<bool> {
    let (channel_id, generation) = (job.subject, job.serial);
    let mut partitions =
        vec![BucketRow::partition(channel_id, generation), MemberRow::partition(channel_id, generation)];
    partitions
        .extend(parse_orphan_ids(job.progress).into_iter().map(|id| ReactorRow::partition(channel_id, generation, id)));
    for partition in partitions {
        if !store.read(RangeQuery::new(partition).limit(1)).await?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The message ids in the first `checkpoint` of a format 1 purge.
fn parse_orphan_ids(checkpoint: &str) -> Vec<u64> {
    let checkpoint: serde_json::Value = serde_json::from_str(checkpoint).unwrap_or_default();
    let ids = checkpoint["Orphans"]["message_ids"].as_array().into_iter().flatten();
    ids.filter_map(|id| id.as_str()?.parse().ok()).collect()
}
