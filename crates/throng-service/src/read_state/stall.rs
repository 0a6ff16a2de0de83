//! Writes to a partitioned store, any of whose partitions can stall while the others work.
//!
//! An accepted update is never cancelled, so a stalled one holds its memory until its partition recovers. To keep
//! stalled partitions from filling the queue, only a fraction of it accepts updates unconditionally. Past that, an
//! update is accepted only after its partitions have acknowledged a probe: a write without effect, which can be
//! cancelled.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use throng_cluster::new_not_owner_error;
use throng_model::Result;
use throng_store::WriteBatch;
use tokio::time::timeout;

use super::{
    count_guard::CountGuard,
    service::ReadStateService,
    update::{TASK_BYTES, Update},
};
use crate::schema::{MemberRow, ReadStateRow, UserMembershipRow};

const MAX_STALL_THRESHOLD: Duration = Duration::from_millis(500);
/// The tasks of updates that were accepted without a probe may use `1 / UNPROBED_SHARE_DIVISOR` of the queue.
const UNPROBED_SHARE_DIVISOR: usize = 4;
/// The clustering key that a probe deletes. No id has a control character.
const PROBE_ID: &str = "\u{1}probe";

/// Whether updates that have not been probed are accepted now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Admission {
    Open,
    /// The limit is reached, but no write is stalled, so accepted updates will complete soon.
    Wait,
    /// The limit is reached and a write is stalled.
    Probe,
}

pub(super) fn get_admission(service: &ReadStateService) -> Admission {
    let accepted_bytes = service.accepted_update_count.load(Relaxed) * TASK_BYTES;
    if accepted_bytes < service.memory.queued.capacity() / UNPROBED_SHARE_DIVISOR {
        Admission::Open
    } else if service.stalled_write_count.load(Relaxed) == 0 {
        Admission::Wait
    } else {
        Admission::Probe
    }
}

/// Returns how long a store call for several users may take before it is split by user or no longer awaited.
pub(super) fn get_stall_threshold(service: &ReadStateService) -> Duration {
    (service.cluster.timeout() / 8).min(MAX_STALL_THRESHOLD)
}

/// Sends a probe to the partitions that `updates` will write.
pub(super) async fn probe_partitions(service: &ReadStateService, updates: &[Update]) -> Result<()> {
    let mut write = WriteBatch::default();
    for Update { user, channel, change, .. } in updates {
        write.delete(&ReadStateRow::key(&user.id, PROBE_ID, 0));
        if change.affects_membership() {
            write.delete(&MemberRow::key(&channel.channel_id, channel.generation, PROBE_ID));
            write.delete(&UserMembershipRow::key(&user.id, PROBE_ID, 0));
        }
    }
    service.storage.write_once(Arc::new(write), service.clock.next_timestamp()).await
}

/// Resends the rows that `build_write` returns until the store acknowledges them or fails permanently.
pub(super) async fn write_with_retry(service: &ReadStateService, build_write: impl Fn() -> WriteBatch) -> Result<()> {
    let mut write = pin!(service.committer.write_with_retry(|| Ok(Arc::new(build_write()))));
    if let Ok(result) = timeout(get_stall_threshold(service), &mut write).await {
        return result;
    }
    let _stalled_guard = CountGuard::new(&service.stalled_write_count);
    write.await
}

/// Makes one attempt to write the rows that `build_write` returns, and returns whether it succeeded within
/// `time_limit`.
///
/// If not, it may still take effect, so the caller must write those rows again. Requires `write_timestamps`, so that
/// the higher timestamp of the later write wins.
pub(super) async fn try_write(
    service: &ReadStateService,
    time_limit: Duration,
    build_write: impl Fn() -> WriteBatch,
) -> bool {
    let mut is_retry = false;
    let write = service.committer.write_with_retry(|| {
        if std::mem::replace(&mut is_retry, true) { Err(new_not_owner_error()) } else { Ok(Arc::new(build_write())) }
    });
    matches!(timeout(time_limit, write).await, Ok(Ok(())))
}
