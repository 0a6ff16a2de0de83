use serde::{Deserialize, Serialize};
use throng_cluster::{decode_rows, flatten_run_error};
use throng_model::{ChannelId, Cursor, MessageId, Result, limits::PAGE_BYTES};
use throng_store::RangeQuery;

use crate::{
    channel::{reader::ChannelReader, request::impl_slot_request, service::ListKey},
    history::retry_if_expired,
    json::{EncodedJson, JsonListWriter, write_message},
    schema::PinRow,
};

/// Lists the pinned messages, newest first. Identical requests for an unchanged channel share one read.
#[derive(Serialize, Deserialize)]
pub(crate) struct ListPins {
    pub channel_id: ChannelId,
    pub after: Option<MessageId>,
    pub limit: usize,
}

impl_slot_request!(ListPins -> EncodedJson, READ_ONLY: bool = true);

impl ListPins {
    async fn run(self, channel: ChannelReader) -> Result<EncodedJson> {
        let Self { after, limit, .. } = self;
        if channel.read_header(|view| view.header.pin_count == 0).await? {
            return Ok(JsonListWriter::new(&channel.context.memory.responses, "messages").finish(None));
        }
        let version = channel.read_state(|state| state.versions.non_append).await?;
        let start_read = || {
            let channel = channel.clone();
            async move { retry_if_expired(|| read_pins(&channel, after, limit)).await }
        };
        flatten_run_error(
            channel.service.lists.pins.join(ListKey { version, position: after, limit }, start_read).await,
        )
    }
}

async fn read_pins(channel: &ChannelReader, after: Option<MessageId>, limit: usize) -> Result<EncodedJson> {
    let mut list = JsonListWriter::new(&channel.context.memory.responses, "messages");
    let generation = channel.read_state(|state| (state.header.pin_count > 0).then_some(state.header.generation));
    let Some(generation) = generation.await? else { return Ok(list.finish(None)) };
    let after = after.map(|id| PinRow::key(&channel.id, generation, id.0));
    let query = RangeQuery::new(PinRow::partition(&channel.id, generation)).after(after).limit(limit + 1);
    let rows = channel.context.storage.read(query).await?;
    let ids: Vec<_> = decode_rows::<PinRow>(&rows)?.iter().map(|row| MessageId(row.message_id)).collect();

    let end_index = limit.min(ids.len());
    let mut next_index = 0;
    while next_index < end_index && list.bytes() <= PAGE_BYTES {
        let messages = channel.fetch_messages(ids[next_index..end_index].to_vec()).await?;
        for &id in ids[next_index..end_index].iter().take_while(|&&id| !messages.is_deferred(id)) {
            if list.bytes() > PAGE_BYTES {
                break;
            }
            next_index += 1;
            let row = messages.get(id).map(|message| message.decode(&channel.id, id)).transpose()?;
            if let Some(row) = row.filter(|row| row.pinned) {
                list.push(|output| write_message(output, &row))?;
            }
        }
    }
    Ok(list.finish((next_index < ids.len()).then(|| Cursor::encode(&ids[next_index - 1]))))
}
