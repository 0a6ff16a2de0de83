use bytes::Bytes;
use serde::{Deserialize, Serialize};
use throng_model::{ChannelId, Emoji, MessageId, ReactionsRecord, Result, limits::NAME_BYTES};

use crate::{
    channel::{reader::ChannelReader, request::impl_slot_request, state::ChannelState},
    history::{MAX_SCAN_BYTES, ScanPlan, decode_message, decode_message_id, retry_if_expired},
    json::{write_message, write_raw},
    schema::MessageRow,
};

const MAX_MESSAGES: usize = 2500;
/// A response takes no more messages once it holds this much memory.
const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// Returns the first messages from `low` up to `high`, oldest first, as the lines of an export.
#[derive(Serialize, Deserialize)]
pub(crate) struct ExportMessages {
    pub channel_id: ChannelId,
    pub low: MessageId,
    pub high: MessageId,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ExportedMessages {
    /// Holds the reservation for `reactions` too.
    #[serde(deserialize_with = "throng_cluster::deserialize_shared")]
    pub lines: Bytes,
    pub count: u64,
    /// The reactions to those messages, without users yet, each with its number of reactors that are not listed.
    pub reactions: Vec<(ReactionsRecord, u32)>,
    /// The `low` of the next request, if more messages may follow.
    pub next: Option<MessageId>,
}

impl_slot_request!(ExportMessages -> ExportedMessages, READ_ONLY: bool = true, TIMEOUT_MULTIPLIER: u32 = 10);

impl ExportMessages {
    async fn run(self, channel: ChannelReader) -> Result<ExportedMessages> {
        let Self { channel_id, low, high } = self;
        let plan_scan = |state: &ChannelState| ScanPlan::ascending(&state.buckets, low, high, MAX_MESSAGES);
        let result = retry_if_expired(|| async {
            let (plan, snapshot) = channel.read_with_snapshot(plan_scan).await?;
            plan.ignore_bucket_counts().read_snapshot(channel.at_snapshot(&snapshot), MAX_SCAN_BYTES).await
        })
        .await?;
        let mut exported = ExportedMessages::default();
        let mut lines = Vec::with_capacity(result.len() * 256);
        let reaction_bytes = size_of::<(ReactionsRecord, u32)>() + channel_id.len() + NAME_BYTES;
        let mut bytes = 0;
        for raw in result.iter() {
            let message_id = decode_message_id(raw)?;
            let mut row = decode_message(&channel_id, message_id, raw.value)?;
            exported.reactions.extend(std::mem::take(&mut row.reactions).iter().map(|reaction| {
                let record = ReactionsRecord {
                    channel_id: channel_id.clone(),
                    message_id,
                    emoji: Emoji::trusted(reaction.label),
                    user_ids: Vec::new(),
                    count: None,
                };
                (record, reaction.total.saturating_sub(reaction.listed) as u32)
            }));
            write_message_line(&mut lines, &row);
            exported.next = (message_id < high).then(|| message_id.next());
            exported.count += 1;
            bytes = lines.len() + exported.reactions.len() * reaction_bytes;
            if bytes >= MAX_RESPONSE_BYTES {
                break;
            }
        }
        lines.shrink_to_fit();
        Ok(ExportedMessages { lines: channel.context.memory.responses.reserve(bytes)?.attach(lines), ..exported })
    }
}

/// A message line is a message with `type` as its first field.
fn write_message_line(output: &mut Vec<u8>, row: &MessageRow) {
    write_raw(output, "{\"type\":\"message\"");
    let brace_index = output.len();
    write_message(output, row);
    output[brace_index] = b',';
    output.push(b'\n');
}
