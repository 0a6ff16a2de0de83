//! Erases a user, in one or more passes. A pass fences the user's writes, follows each index by user, waits for the
//! purges of deleted channels, and releases the fence. It is repeated if a slot has changed its owner meanwhile.
//!
//! A pass deletes the index rows that it follows, so a repeated one has only the remaining work.

use std::{ops::Bound::Excluded, sync::Arc};

use serde::{Deserialize, Serialize};
use throng_cluster::{OwnershipEpoch, decode_first_row, decode_rows};
use throng_model::{ChannelId, Emoji, MessageId, Result, UserId, limits::BATCH_ITEMS};
use throng_store::{RangeQuery, Text, WriteBatch};
use tokio::time::sleep;

use super::{
    erasure_fence::{PASS_RETRY_DELAY, release_fences, set_fences},
    job::Job,
    purge_barrier::wait_for_purges,
    runner::JobRunner,
};
use crate::{
    channel::{EraseAuthor, EraseMention, EraseReaction},
    erasure::FenceId,
    read_state::{Membership, ReadStateChange, SortKey, UpdateReadState},
    schema::{AuthorBucketRow, ErasedUserRow, UserMembershipRow, UserMentionRow, UserReactionRow},
};

/// How many mentions or reactions one step removes.
const ROWS_PER_STEP: usize = 256;

/// The position of an erasure. It is valid only within the ownership epoch that wrote it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ErasureCheckpoint {
    /// The `start_timestamp` of that epoch.
    epoch: u64,
    pass_id: u64,
    phase: Phase,
}

/// The phases of a pass, in order. Each holds the clustering key of the last row that it has erased, so that a read
/// skips the tombstones of earlier steps.
#[derive(Default, Serialize, Deserialize)]
enum Phase {
    #[default]
    Fence,
    /// Holds the channel, and the generation and bucket unless that channel is finished.
    Messages(String, Option<(u64, u64)>),
    Mentions(Option<(String, u64, u64)>),
    Reactions(Option<(String, u64, u64, String)>),
    ReadStates(Option<SortKey>),
    /// Removes the member rows that have no read state, which a crash can leave.
    Memberships(Option<(String, u64)>),
    Purges,
    Release,
}

/// Runs one step and advances the checkpoint of `job`. Returns whether the erasure has finished, and its row is deleted.
pub(super) async fn run_erasure_step(
    runner: &Arc<JobRunner>,
    ownership: &OwnershipEpoch,
    job: &mut Job,
) -> Result<bool> {
    let user_id = &UserId::trusted(&job.subject);
    let ErasureCheckpoint { epoch, mut pass_id, phase } = job.parse_checkpoint();
    let create_fence_id = |pass_id| FenceId { user_id: user_id.clone(), job_serial: job.serial, pass_id };
    let phase = match if epoch == ownership.start_timestamp { phase } else { Phase::Fence } {
        Phase::Fence => {
            pass_id = runner.clock.next_timestamp();
            set_fences(runner, create_fence_id(pass_id)).await?;
            let partitions = [AuthorBucketRow::partition, UserMentionRow::partition, UserReactionRow::partition];
            for get_partition in partitions {
                runner.cluster.flush_partition(&get_partition(user_id)).await?;
            }
            Phase::Messages(String::new(), None)
        }
        Phase::Messages(channel_id, after) => erase_messages(runner, user_id, channel_id, after).await?,
        Phase::Mentions(after) => erase_mentions(runner, user_id, after).await?,
        Phase::Reactions(after) => erase_reactions(runner, user_id, after).await?,
        Phase::ReadStates(after) => erase_read_states(runner, user_id, after).await?,
        Phase::Memberships(after) => erase_memberships(runner, user_id, after).await?,
        Phase::Purges => {
            // This also applies the job row of every channel deletion that has been acknowledged.
            runner.cluster.truncate_logs().await?;
            wait_for_purges(runner, ownership).await?;
            Phase::Release
        }
        Phase::Release => {
            if try_finish_erasure(runner, ownership, job, create_fence_id(pass_id)).await? {
                return Ok(true);
            }
            sleep(PASS_RETRY_DELAY).await;
            Phase::Fence
        }
    };
    job.set_checkpoint(&ErasureCheckpoint { epoch: ownership.start_timestamp, pass_id, phase });
    Ok(false)
}

/// Erases some messages past the bucket `after` of `channel_id`, or in the next channel if `after` is `None`.
async fn erase_messages(
    runner: &JobRunner,
    user_id: &UserId,
    mut channel_id: String,
    after: Option<(u64, u64)>,
) -> Result<Phase> {
    if after.is_none() {
        let partition = AuthorBucketRow::partition(user_id);
        let start = Excluded(partition.clone().with_column::<Text>(&channel_id));
        let rows = runner.storage.read(RangeQuery::new(partition).from(start).limit(1)).await?;
        let Some(row) = decode_first_row::<AuthorBucketRow>(&rows)? else { return Ok(Phase::Mentions(None)) };
        channel_id = row.channel_id.into();
    }
    let request = EraseAuthor {
        channel_id: ChannelId::trusted(&channel_id),
        user_id: user_id.clone(),
        start: after.unwrap_or_default(),
    };
    Ok(Phase::Messages(channel_id, runner.channels.call(request).await?))
}

async fn erase_mentions(runner: &JobRunner, user_id: &UserId, after: Option<(String, u64, u64)>) -> Result<Phase> {
    let after = after.map(|(channel_id, generation, id)| UserMentionRow::key(user_id, &channel_id, generation, id));
    let query = RangeQuery::new(UserMentionRow::partition(user_id)).after(after).limit(ROWS_PER_STEP);
    let rows = runner.storage.read(query).await?;
    let rows = decode_rows::<UserMentionRow>(&rows)?;
    let Some(last) = rows.last() else { return Ok(Phase::Reactions(None)) };
    let create_request = |row: &UserMentionRow| EraseMention {
        channel_id: ChannelId::trusted(row.channel_id),
        generation: row.generation,
        message_id: MessageId(row.message_id),
        user_id: user_id.clone(),
    };
    runner.channels.call_all(rows.iter().map(create_request).collect()).await.into_iter().collect::<Result<()>>()?;
    Ok(Phase::Mentions(Some((last.channel_id.into(), last.generation, last.message_id))))
}

async fn erase_reactions(
    runner: &JobRunner,
    user_id: &UserId,
    after: Option<(String, u64, u64, String)>,
) -> Result<Phase> {
    let after = after.map(|(channel_id, generation, message_id, emoji)| {
        UserReactionRow::key(user_id, &channel_id, generation, message_id, &emoji)
    });
    let query = RangeQuery::new(UserReactionRow::partition(user_id)).after(after).limit(ROWS_PER_STEP);
    let rows = runner.storage.read(query).await?;
    let rows = decode_rows::<UserReactionRow>(&rows)?;
    let Some(last) = rows.last() else { return Ok(Phase::ReadStates(None)) };
    let create_request = |row: &UserReactionRow| EraseReaction {
        channel_id: ChannelId::trusted(row.channel_id),
        generation: row.generation,
        message_id: MessageId(row.message_id),
        emoji: Emoji::trusted(row.emoji),
        user_id: user_id.clone(),
    };
    runner.channels.call_all(rows.iter().map(create_request).collect()).await.into_iter().collect::<Result<()>>()?;
    Ok(Phase::Reactions(Some((last.channel_id.into(), last.generation, last.message_id, last.emoji.into()))))
}

async fn erase_read_states(runner: &JobRunner, user_id: &UserId, after: Option<SortKey>) -> Result<Phase> {
    let page = runner.read_states.list_by_channel(user_id, after.as_ref(), BATCH_ITEMS).await?;
    let Some(last) = page.entries.last() else { return Ok(Phase::Memberships(None)) };
    let channels = page.entries.iter().map(|entry| (entry.key.1.clone(), entry.key.2)).collect();
    leave_channels(runner, user_id, channels).await?;
    Ok(Phase::ReadStates(Some(last.key.clone())))
}

async fn erase_memberships(runner: &JobRunner, user_id: &UserId, after: Option<(String, u64)>) -> Result<Phase> {
    let after = after.map(|(channel_id, generation)| UserMembershipRow::key(user_id, &channel_id, generation));
    let query = RangeQuery::new(UserMembershipRow::partition(user_id)).after(after).limit(BATCH_ITEMS);
    let rows = runner.storage.read(query).await?;
    let rows = decode_rows::<UserMembershipRow>(&rows)?;
    let Some(last) = rows.last() else { return Ok(Phase::Purges) };
    let channels = rows.iter().map(|row| (ChannelId::trusted(row.channel_id), row.generation)).collect();
    leave_channels(runner, user_id, channels).await?;
    Ok(Phase::Memberships(Some((last.channel_id.into(), last.generation))))
}

async fn leave_channels(runner: &JobRunner, user_id: &UserId, channels: Vec<(ChannelId, u64)>) -> Result<()> {
    let create_leave = |(channel_id, generation)| UpdateReadState {
        membership: Membership { user_id: user_id.clone(), channel_id, generation },
        change: ReadStateChange::Leave,
    };
    let results = runner.read_states.call_all(channels.into_iter().map(create_leave).collect()).await;
    results.into_iter().try_for_each(|result| result.map(drop))
}

/// Records the erasure and releases its fence. If that has covered every slot, deletes `job` and returns true.
async fn try_finish_erasure(
    runner: &Arc<JobRunner>,
    ownership: &OwnershipEpoch,
    job: &Job,
    fence_id: FenceId,
) -> Result<bool> {
    let mut batch = WriteBatch::default();
    let hash = runner.erasures.get_hash_key()?.hash_user(&fence_id.user_id);
    batch.put(&ErasedUserRow::new(hash, runner.clock.now().as_millis()));
    runner.committer.write_rows(ownership, batch).await?;

    // Status requests wait for this guard, so none returns `running` after a write that this job will not erase.
    let _status_guard = runner.finishing_erasures.track_operation(&fence_id.user_id);
    let is_complete = release_fences(runner, fence_id).await?;
    if is_complete {
        runner.delete_job(ownership, job).await?;
    }
    Ok(is_complete)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restarts_from_format_1_checkpoints() {
        for stored in [r#"{"Messages":"general"}"#, r#"{"Reactions":null}"#, r#"{"Reactions":["general",1,7,"x"]}"#] {
            let checkpoint: ErasureCheckpoint = serde_json::from_str(stored).unwrap();
            assert!(matches!(checkpoint.phase, Phase::Fence), "{stored}");
        }
    }
}
