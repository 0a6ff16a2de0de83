//! A bucket is scanned outside the writer. Its row in the author-to-bucket index is then deleted only if the author
//! added no message to the bucket after the scan began.

use std::{
    ops::{Bound::Included, ControlFlow},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use throng_cluster::decode_first_row;
use throng_model::{ChannelId, MessageId, Result, UserId};
use throng_store::{RangeQuery, Text};

use super::delete_messages::delete_in_batches;
use crate::{
    channel::{
        author_buckets::BucketErasure, command::ExclusiveCommand, queries::scan_authored, reader::ChannelReader,
        request::impl_slot_request, writer::ChannelWriter,
    },
    schema::{AuthorBucketRow, MessageRow},
};

/// A request scans no further once it has found this many messages.
const MAX_MESSAGES_PER_REQUEST: usize = 2500;

/// Deletes some of a user's messages. Returns the next value of `start`, or `None` if there were none from `start` on.
#[derive(Serialize, Deserialize)]
pub(crate) struct EraseAuthor {
    pub channel_id: ChannelId,
    pub user_id: UserId,
    /// The generation and bucket at which to start reading the index.
    pub start: (u64, u64),
}

impl_slot_request!(EraseAuthor -> Option<(u64, u64)>, TIMEOUT_MULTIPLIER: u32 = 10);

impl EraseAuthor {
    async fn run(self, channel: ChannelReader) -> Result<Option<(u64, u64)>> {
        let prefix = AuthorBucketRow::partition(&self.user_id).with_column::<Text>(&channel.id);
        let start = AuthorBucketRow::key(&self.user_id, &channel.id, self.start.0, self.start.1);
        let rows = channel.context.storage.read(RangeQuery::new(prefix).from(Included(start)).limit(1)).await?;
        let Some(AuthorBucketRow { generation, bucket, .. }) = decode_first_row(&rows)? else { return Ok(None) };
        let bucket = MessageId(bucket);
        let erasure = Arc::new(BucketErasure { author_id: self.user_id.clone(), generation, bucket });
        channel.submit_exclusive(BeginErasure(erasure.clone())).await?;

        let mut ids = Vec::new();
        let mut next_high = Some(MessageId::MAX);
        while let Some(high) = next_high.filter(|_| ids.len() < MAX_MESSAGES_PER_REQUEST) {
            let collect_id = |row: &MessageRow| {
                ids.push(MessageId(row.id));
                ControlFlow::Continue(())
            };
            next_high = scan_authored(&channel, &self.user_id, (generation, bucket), high, collect_id).await?;
        }
        delete_in_batches(&channel, &ids, Some(self.user_id)).await?;
        channel.wait_for_orphan_removal(&ids).await?;
        if next_high.is_some() {
            return Ok(Some((generation, bucket.0)));
        }
        channel.submit_exclusive(FinishErasure(erasure)).await?;
        Ok(Some((generation, bucket.0 + 1)))
    }
}

struct BeginErasure(Arc<BucketErasure>);

impl ExclusiveCommand for BeginErasure {
    type Response = ();

    async fn execute(self, writer: &ChannelWriter<'_>) -> Result<()> {
        writer.state_mut().author_buckets.begin_erasure(&self.0);
        Ok(())
    }
}

/// Deletes the index row, unless the erasure has been invalidated.
struct FinishErasure(Arc<BucketErasure>);

impl ExclusiveCommand for FinishErasure {
    type Response = ();

    async fn execute(self, writer: &ChannelWriter<'_>) -> Result<()> {
        let BucketErasure { author_id, generation, bucket } = &*self.0;
        let commit = writer.commit(writer.create_read_set(), |transaction| {
            if transaction.state.author_buckets.is_erasure_valid(&self.0) {
                let key = AuthorBucketRow::key(author_id, transaction.channel_id, *generation, bucket.0);
                transaction.batch.delete(&key);
            }
            Ok(())
        });
        commit.await
    }
}
