use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use throng_model::{ChannelId, MessageId, Result, UserId};

use crate::{
    channel::{reader::ChannelReader, request::impl_slot_request, state::ChannelState},
    history::{MAX_SCAN_BYTES, ScanPlan, decode_message, decode_message_id, retry_if_expired},
    json::{EncodedJson, write_message},
    schema::MessageRow,
};

/// How many messages of a bucket one read examines.
const MESSAGES_PER_SCAN: usize = 2500;
/// A response takes no more messages once its JSON has this size.
const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// Lists up to `limit` of an author's messages in one bucket, from `high` down, with one read of the store.
#[derive(Serialize, Deserialize)]
pub(crate) struct ListAuthored {
    pub channel_id: ChannelId,
    pub author_id: UserId,
    /// The generation, and the bucket's start.
    pub bucket: (u64, MessageId),
    pub high: MessageId,
    pub limit: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AuthoredMessages {
    pub messages: Vec<(MessageId, EncodedJson)>,
    /// Where the scan continues, unless the bucket is finished.
    pub next_high: Option<MessageId>,
}

impl_slot_request!(ListAuthored -> AuthoredMessages, READ_ONLY: bool = true);

impl ListAuthored {
    async fn run(self, channel: ChannelReader) -> Result<AuthoredMessages> {
        let mut buffer = Vec::new();
        let mut ranges = Vec::new();
        let encode_message = |row: &MessageRow| {
            let start = buffer.len();
            if ranges.len() == self.limit || start >= MAX_RESPONSE_BYTES {
                return ControlFlow::Break(());
            }
            write_message(&mut buffer, row);
            ranges.push((MessageId(row.id), start..buffer.len()));
            ControlFlow::Continue(())
        };
        let next_high = scan_authored(&channel, &self.author_id, self.bucket, self.high, encode_message).await?;
        let EncodedJson(buffer) = EncodedJson::from(buffer).reserve(&channel.context.memory.responses)?;
        let messages = ranges.into_iter().map(|(id, range)| (id, EncodedJson(buffer.slice(range)))).collect();
        Ok(AuthoredMessages { messages, next_high })
    }
}

/// Makes one read of a bucket from `high` down, and calls `visit` with each message by `author_id`. Returns the next
/// value of `high`, unless the bucket is finished. A message at which `visit` breaks is the next to be read.
pub(in crate::channel) async fn scan_authored(
    channel: &ChannelReader,
    author_id: &str,
    (generation, bucket): (u64, MessageId),
    high: MessageId,
    mut visit: impl FnMut(&MessageRow) -> ControlFlow<()>,
) -> Result<Option<MessageId>> {
    let plan_scan = |state: &ChannelState| ScanPlan::in_bucket(&state.buckets, bucket, high, MESSAGES_PER_SCAN);
    let result = retry_if_expired(|| async {
        let (plan, snapshot) = channel.read_with_snapshot(plan_scan).await?;
        if snapshot.generation != generation {
            return Ok(Default::default());
        }
        plan.read_snapshot(channel.at_snapshot(&snapshot), MAX_SCAN_BYTES).await
    })
    .await?;
    let mut next_high = None;
    for raw in result.iter() {
        let id = decode_message_id(raw)?;
        let row = decode_message(&channel.id, id, raw.value)?;
        if row.author_id == author_id && visit(&row).is_break() {
            return Ok(Some(id));
        }
        next_high = Some(id.previous());
    }
    Ok(next_high.filter(|_| result.is_truncated))
}
