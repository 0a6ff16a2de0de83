//! Removes the rows of a deleted channel: the reactors of its deleted messages, its read states, and then its messages.

use serde::{Deserialize, Serialize};
use throng_cluster::{OwnershipEpoch, decode_rows};
use throng_model::{ChannelId, Result, UserId, limits::BATCH_ITEMS};
use throng_store::RangeQuery;

use super::{
    job::{Job, JobKind},
    runner::JobRunner,
};
use crate::{
    history::{ChannelGeneration, OrphanedReactors, PurgeCursor},
    read_state::{Membership, ReadStateChange, UpdateReadState},
    schema::MemberRow,
};

/// The phase and position of a purge. Its JSON is part of the stored format.
#[derive(Serialize, Deserialize)]
enum PurgeCheckpoint {
    #[serde(rename = "Orphans")]
    Orphans(OrphanedReactors),
    /// Holds the last user whose read state was removed, or an empty string.
    #[serde(rename = "MembersAfter")]
    MembersAfter(String),
    #[serde(rename = "Messages")]
    Messages(PurgeCursor),
}

impl Default for PurgeCheckpoint {
    fn default() -> Self {
        Self::MembersAfter(String::new())
    }
}

pub(super) fn create_purge_job(channel_id: &ChannelId, generation: u64, orphans: OrphanedReactors) -> Job {
    let mut job = Job::new(JobKind::Purge, channel_id, generation);
    if !orphans.is_empty() {
        job.set_checkpoint(&PurgeCheckpoint::Orphans(orphans));
    }
    job
}

/// Runs one step and advances the checkpoint of `job`. Returns whether the purge has finished, and its row is deleted.
pub(super) async fn run_purge_step(runner: &JobRunner, ownership: &OwnershipEpoch, job: &mut Job) -> Result<bool> {
    let channel_id = ChannelId::trusted(&job.subject);
    let channel = ChannelGeneration { channel_id: &channel_id, generation: job.serial };
    let checkpoint = match job.parse_checkpoint() {
        PurgeCheckpoint::Orphans(mut orphans) => {
            runner.purger.remove_orphans(&mut orphans, ownership, channel).await?;
            if orphans.is_empty() { PurgeCheckpoint::default() } else { PurgeCheckpoint::Orphans(orphans) }
        }
        PurgeCheckpoint::MembersAfter(after) => remove_members(runner, &channel_id, job.serial, &after)
            .await?
            .map_or_else(|| PurgeCheckpoint::Messages(PurgeCursor::default()), PurgeCheckpoint::MembersAfter),
        PurgeCheckpoint::Messages(mut cursor) => {
            if runner.purger.remove_messages(&mut cursor, ownership, channel).await? {
                return runner.delete_job(ownership, job).await.map(|()| true);
            }
            PurgeCheckpoint::Messages(cursor)
        }
    };
    job.set_checkpoint(&checkpoint);
    Ok(false)
}

/// Removes the read states of up to `BATCH_ITEMS` members past the user id `after`. Returns the last one's id, if any.
async fn remove_members(
    runner: &JobRunner,
    channel_id: &ChannelId,
    generation: u64,
    after: &str,
) -> Result<Option<String>> {
    if after.is_empty() {
        runner.read_states.wait_for_joins(channel_id, generation).await?;
    }
    let after = MemberRow::key(channel_id, generation, after);
    let query = RangeQuery::new(MemberRow::partition(channel_id, generation)).after(Some(after)).limit(BATCH_ITEMS);
    let rows = runner.storage.read(query).await?;
    let members = decode_rows::<MemberRow>(&rows)?;
    let create_removal = |row: &MemberRow| UpdateReadState {
        membership: Membership { user_id: UserId::trusted(row.user_id), channel_id: channel_id.clone(), generation },
        change: ReadStateChange::Purge,
    };
    let results = runner.read_states.call_all(members.iter().map(create_removal).collect()).await;
    results.into_iter().try_for_each(|result| result.map(drop))?;
    Ok(members.last().map(|member| member.user_id.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_stored_checkpoints() {
        for stored in [
            r#"{"Orphans":{"message_ids":["7"],"last_removed":{"emoji":"x","user_id":"bob"}}}"#,
            r#"{"MembersAfter":"alice"}"#,
            r#"{"Messages":{"bucket":3,"message":7,"reactor":{"emoji":"x","user_id":"bob"}}}"#,
        ] {
            let checkpoint: PurgeCheckpoint = serde_json::from_str(stored).unwrap();
            assert_eq!(serde_json::to_string(&checkpoint).unwrap(), stored);
        }
    }
}
