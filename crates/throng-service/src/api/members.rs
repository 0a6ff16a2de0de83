//! Adds, removes and lists a channel's members.

use std::time::Duration;

use foldhash::HashMap;
use throng_cluster::decode_rows;
use throng_model::{AddMembers, ChannelId, Cursor, ListQuery, Member, MemberList, MessageId, Result, UserId, limits};
use throng_store::RangeQuery;
use tokio::time::sleep;

use super::{list_progress::ListProgress, service::Service};
use crate::{
    channel::{EnsureChannel, GetWatermarks},
    read_state::{GetReadCursor, Membership, ReadStateChange, UpdateReadState},
    schema::MemberRow,
};

const DELETION_POLL_INTERVAL: Duration = Duration::from_millis(5);

impl Service {
    /// Adds the users who are not members yet.
    pub async fn add_members(
        &self,
        channel_id: ChannelId,
        AddMembers { user_ids, last_read_id }: AddMembers,
    ) -> Result<()> {
        limits::items("user_ids", &user_ids)?;
        self.run_with_timeout(async {
            let watermarks =
                self.call(EnsureChannel { channel_id: channel_id.clone(), cursor: MessageId::ZERO }).await?;
            let create_join = |user_id| UpdateReadState {
                membership: Membership { user_id, channel_id: channel_id.clone(), generation: watermarks.generation },
                change: ReadStateChange::Join(watermarks.clamp_cursor(last_read_id)),
            };
            self.apply_joins(user_ids.into_iter().map(create_join).collect()).await
        })
        .await
    }

    /// Applies `joins`. A join whose channel is deleted concurrently is ordered just before the deletion.
    pub(super) async fn apply_joins(&self, joins: Vec<UpdateReadState>) -> Result<()> {
        let mut joins = joins.into_iter().peekable();
        while joins.peek().is_some() {
            let chunk: Vec<_> = joins.by_ref().take(limits::BATCH_ITEMS).collect();
            let channels: Vec<_> =
                chunk.iter().map(|join| (join.membership.channel_id.clone(), join.membership.generation)).collect();
            let results = channels.into_iter().zip(self.call_all(chunk).await?);
            let deleted_channels: HashMap<_, _> =
                results.filter_map(|(channel, is_member)| (!is_member).then_some(channel)).collect();
            for (channel_id, generation) in deleted_channels {
                self.run_with_timeout(self.wait_for_deletion(channel_id, generation)).await?;
            }
        }
        Ok(())
    }

    /// Waits until the channel's owner has applied the stored deletion of `generation`. Until then, a member list would
    /// show that generation without the join.
    async fn wait_for_deletion(&self, channel_id: ChannelId, generation: u64) -> Result<()> {
        while self.call(GetWatermarks { channel_id: channel_id.clone() }).await?.generation <= generation {
            sleep(DELETION_POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Ends a membership, if it exists.
    pub async fn remove_member(&self, channel_id: ChannelId, user_id: UserId) -> Result<()> {
        self.run_with_timeout(async {
            let generation = self.call(GetWatermarks { channel_id: channel_id.clone() }).await?.generation;
            let membership = Membership { user_id, channel_id, generation };
            self.call(UpdateReadState { membership, change: ReadStateChange::Leave }).await.map(drop)
        })
        .await
    }

    /// Lists the members with their read cursors.
    pub async fn list_members(&self, channel_id: ChannelId, query: ListQuery) -> Result<MemberList> {
        self.run_with_timeout(self.scan_members(&channel_id, query)).await
    }

    async fn scan_members(&self, channel_id: &ChannelId, query: ListQuery) -> Result<MemberList> {
        let (limit, after) = query.resolve::<UserId>()?;
        let mut members = Vec::new();
        let mut progress = ListProgress::new(self.cluster.timeout(), after);
        let mut reservation = self.memory.responses.reserve_unchecked(0);
        let generation = self.call(GetWatermarks { channel_id: channel_id.clone() }).await?.generation;
        'chunks: loop {
            let chunk_size = progress.chunk_size().min(limit + 1 - members.len());
            let read_chunk = self.read_member_cursors(channel_id, generation, progress.position(), chunk_size);
            let Some(chunk) = progress.run_step(read_chunk).await? else { break };
            let is_last_chunk = chunk.len() < chunk_size;
            reservation.grow(chunk.iter().map(|(user_id, _)| size_of::<Member>() + user_id.len()).sum())?;
            for (user_id, cursor) in chunk {
                if let Some(last_read_id) = cursor {
                    if members.len() == limit {
                        break 'chunks;
                    }
                    members.push(Member { user_id: user_id.clone(), last_read_id });
                }
                progress.advance_to(user_id);
            }
            if is_last_chunk {
                return Ok(MemberList { members, next_cursor: None });
            }
        }
        Ok(MemberList { members, next_cursor: progress.position().map(Cursor::encode) })
    }

    /// Reads up to `limit` member rows past `after`, each with its cursor if the user is a member.
    async fn read_member_cursors(
        &self,
        channel_id: &ChannelId,
        generation: u64,
        after: Option<&UserId>,
        limit: usize,
    ) -> Result<Vec<(UserId, Option<MessageId>)>> {
        let after = after.map(|user_id| MemberRow::key(channel_id, generation, user_id));
        let query = RangeQuery::new(MemberRow::partition(channel_id, generation)).after(after).limit(limit);
        let rows = self.run_with_lease(self.storage.read(query)).await?;
        let user_ids: Vec<_> =
            decode_rows::<MemberRow>(&rows)?.iter().map(|row| UserId::trusted(row.user_id)).collect();
        let create_request = |user_id: &UserId| {
            GetReadCursor(Membership { user_id: user_id.clone(), channel_id: channel_id.clone(), generation })
        };
        let cursors = self.call_all::<GetReadCursor>(user_ids.iter().map(create_request).collect()).await?;
        Ok(user_ids.into_iter().zip(cursors).collect())
    }
}
