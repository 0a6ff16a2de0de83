//! Splits a bucket that an import has made too large. Sends never need this: they only append.

use throng_model::{MessageId, Result};
use throng_store::RawRow;

use super::writer::ChannelWriter;
use crate::history::{ScanPlan, get_message_weight};

/// The most bytes that one split moves, which with their keys must fit in a batch.
const MAX_MOVED_BYTES: usize = 1 << 20;

impl ChannelWriter<'_> {
    /// While the bucket of `id` has over twice the weight of a closed one, moves its newest messages to a new bucket.
    pub(super) async fn split_oversized_bucket(&self, id: MessageId) -> Result<()> {
        let closed_weight = self.channel.context.bucket_weight;
        loop {
            let (source, plan) = {
                let state = self.state();
                match state.buckets.find_bucket(id) {
                    Some((start, bucket)) if bucket.written_weight > 2 * closed_weight && bucket.message_count > 1 => {
                        let limit = closed_weight.min(bucket.message_count / 2) as usize;
                        (start, ScanPlan::in_bucket(&state.buckets, start, MessageId::MAX, limit))
                    }
                    _ => return Ok(()),
                }
            };
            let messages = self.scan_messages(plan, MAX_MOVED_BYTES).await?.to_messages()?;
            let Some(&(target, _)) = messages.last() else { return Ok(()) };
            self.commit(self.create_read_set(), |transaction| {
                let channel = transaction.channel();
                for (id, message) in &messages {
                    let value = message.bytes();
                    let new_key = channel.get_message_key(target, *id);
                    let old_key = channel.get_message_key(source, *id);
                    transaction.batch.put_raw(RawRow { key: new_key.as_bytes(), value });
                    transaction.batch.delete(&old_key);
                    transaction.before_images.insert(new_key.as_bytes().into(), None);
                    transaction.before_images.insert(old_key.as_bytes().into(), Some(message.clone()));
                    transaction.put_author_bucket_index(message.decode(channel.channel_id, *id)?.author_id, target);
                    transaction.bucket_mut(target).add_message(value.len());
                    let bucket = transaction.bucket_mut(source);
                    bucket.message_count -= 1;
                    bucket.written_weight = bucket.written_weight.saturating_sub(get_message_weight(value.len()));
                }
                transaction.flush_bucket_counts();
                transaction.delta.changes.buckets.extend([source, target]);
                Ok(())
            })
            .await?;
        }
    }
}
