//! Waits for the purges that are stored now.
//!
//! An erasure cannot tell which of them concern its user. A purge deletes a user's index rows before the messages that
//! they lead to, and its checkpoint can name a user.

use std::time::Duration;

use throng_cluster::{OwnershipEpoch, new_not_owner_error};
use throng_model::Result;
use throng_patterns::Backoff;
use throng_store::{Key, RangeQuery, Row, Rows, Text};

use super::{
    job::{JobKind, SHARD_COUNT},
    runner::JobRunner,
};
use crate::schema::JobRow;

const ROWS_PER_READ: usize = 100;
const INITIAL_POLL_DELAY: Duration = Duration::from_millis(10);
const MAX_POLL_DELAY: Duration = Duration::from_secs(1);

/// Returns once every purge that was stored before this call has finished. Fails if `ownership` ends first.
pub(super) async fn wait_for_purges(runner: &JobRunner, ownership: &OwnershipEpoch) -> Result<()> {
    for shard in 0..SHARD_COUNT {
        let prefix = JobRow::partition(shard).with_column::<Text>(JobKind::Purge.stored_name());
        let mut after = None;
        loop {
            let query = RangeQuery::new(prefix.clone()).after(after).limit(ROWS_PER_READ);
            let mut keys = list_keys(&*runner.storage.read(query).await?);
            after = keys.get(ROWS_PER_READ - 1).cloned();
            let mut backoff = Backoff::new(INITIAL_POLL_DELAY, MAX_POLL_DELAY);
            while !keys.is_empty() {
                if ownership.has_ended() {
                    return Err(new_not_owner_error());
                }
                backoff.wait().await;
                keys = list_keys(&*runner.storage.get(keys).await?);
            }
            if after.is_none() {
                break;
            }
        }
    }
    Ok(())
}

fn list_keys(rows: &Rows) -> Vec<Key> {
    rows.raw().map(|row| Key::from_row_key(JobRow::TABLE, row.key)).collect()
}
