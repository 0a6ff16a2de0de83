//! Lists a user's messages, and erases a user.

use std::ops::Bound::{Excluded, Included, Unbounded};

use serde::{Deserialize, Serialize};
use throng_cluster::decode_rows;
use throng_model::{ChannelId, Cursor, Erasure, ListQuery, MessageId, Result, UserId, limits::PAGE_BYTES};
use throng_store::RangeQuery;

use super::{list_progress::ListProgress, service::Service};
use crate::{
    channel::ListAuthored,
    jobs::{BeginErasure, GetErasureStatus},
    json::{EncodedJson, JsonListWriter},
    schema::AuthorBucketRow,
};

const BUCKETS_PER_READ: usize = 100;

/// The channel, generation and id of the next message to list. Clients hold it encoded as a JSON array.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct UserMessageCursor(ChannelId, u64, MessageId);

impl Service {
    /// Lists a user's messages, channel by channel and newest first in each. Reads only the buckets in which the user
    /// has written. After half of the timeout, it returns a partial result with a cursor.
    pub async fn list_user_messages(&self, user_id: UserId, query: ListQuery) -> Result<EncodedJson> {
        let (limit, start) = query.resolve::<UserMessageCursor>()?;
        let mut list = JsonListWriter::new(&self.memory.responses, "messages");
        let next = self.run_with_lease(self.scan_user_messages(&user_id, start, limit, &mut list)).await?;
        Ok(list.finish(next.as_ref().map(Cursor::encode)))
    }

    /// Appends messages to `list` from `start` on. Returns where the list continues, unless it is finished.
    async fn scan_user_messages(
        &self,
        user_id: &UserId,
        start: Option<UserMessageCursor>,
        limit: usize,
        list: &mut JsonListWriter,
    ) -> Result<Option<UserMessageCursor>> {
        let mut progress = ListProgress::new(self.cluster.timeout(), start.clone());
        let create_key =
            |channel_id: &str, generation, bucket| AuthorBucketRow::key(user_id, channel_id, generation, bucket);
        // The cursor names an id and not a bucket, so it stays valid when a bucket is split.
        let mut end = start.as_ref().map_or(Unbounded, |UserMessageCursor(channel_id, generation, id)| {
            Included(create_key(channel_id, *generation, id.0))
        });
        self.cluster.flush_partition(&AuthorBucketRow::partition(user_id)).await?;
        loop {
            let query = RangeQuery::new(AuthorBucketRow::partition(user_id))
                .to(end.clone())
                .reverse(true)
                .limit(BUCKETS_PER_READ);
            let Some(rows) = progress.run_step(self.storage.read(query)).await? else {
                return Ok(progress.position().cloned());
            };
            for AuthorBucketRow { channel_id, generation, bucket, .. } in decode_rows(&rows)? {
                end = Excluded(create_key(channel_id, generation, bucket));
                let channel_id = ChannelId::trusted(channel_id);
                let resume_cursor = start.as_ref().filter(|start| (&start.0, start.1) == (&channel_id, generation));
                let mut next_high = Some(resume_cursor.map_or(MessageId::MAX, |start| start.2));
                while let Some(high) = next_high {
                    let request = ListAuthored {
                        channel_id: channel_id.clone(),
                        author_id: user_id.clone(),
                        bucket: (generation, MessageId(bucket)),
                        high,
                        limit: limit + 1 - list.len(),
                    };
                    let Some(authored) = progress.run_step(self.call(request)).await? else {
                        return Ok(progress.position().cloned());
                    };
                    for (id, message) in authored.messages {
                        if list.len() == limit || list.bytes() > PAGE_BYTES {
                            return Ok(Some(UserMessageCursor(channel_id, generation, id)));
                        }
                        list.push(|output| output.extend_from_slice(&message.0))?;
                    }
                    next_high = authored.next_high;
                    let next_id = next_high.unwrap_or(MessageId(bucket).previous());
                    let position = UserMessageCursor(channel_id.clone(), generation, next_id);
                    // A cursor that has not advanced would make the caller loop forever.
                    if start.as_ref() != Some(&position) {
                        progress.advance_to(position);
                    }
                }
            }
            if rows.len() < BUCKETS_PER_READ {
                return Ok(None);
            }
        }
    }

    /// Starts to erase a user's messages, mentions, reactions and memberships. The job is durable once this returns.
    pub async fn erase_user(&self, user_id: UserId) -> Result<()> {
        self.call(BeginErasure { user_id }).await
    }

    /// Returns the status of a user's erasure.
    pub async fn get_erasure_status(&self, user_id: UserId) -> Result<Erasure> {
        self.call(GetErasureStatus { user_id }).await
    }
}
