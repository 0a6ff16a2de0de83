//! Acks and unread counts. A user's owner has the read cursors, and each channel's owner counts the messages past them.

use std::sync::Arc;

use foldhash::HashMap;
use throng_model::{
    Ack, AckItem, Acks, ChannelId, Code, Cursor, Error, ListQuery, MarkUnread, ReadStateOrder, ReadStateQuery, Result,
    UserId, limits,
};

use super::{list_progress::ListProgress, service::Service};
use crate::{
    channel::{ChannelWatermarks, CountUnread, GetWatermarks, UnreadCounts, UnreadQuery},
    json::{self, EncodedJson, JsonListWriter},
    read_state::{EntryPage, Membership, ReadStateChange, ReadStateEntry, SortKey, UpdateReadState},
};

/// A list `with_last_message` fetches at least this many messages at once, regardless of their size.
const MIN_MESSAGES_PER_CHUNK: usize = 16;

impl Service {
    /// Moves a member's read cursor forward.
    pub async fn ack(&self, user_id: UserId, channel_id: ChannelId, ack: Ack) -> Result<()> {
        self.update_cursor(user_id, channel_id, |watermarks| {
            ReadStateChange::Ack(watermarks.clamp_cursor(ack.message_id))
        })
        .await
    }

    /// Makes a message a member's first unread message.
    pub async fn mark_unread(&self, user_id: UserId, channel_id: ChannelId, mark: MarkUnread) -> Result<()> {
        self.update_cursor(user_id, channel_id, |watermarks| {
            ReadStateChange::Set(watermarks.clamp_cursor(Some(mark.message_id.previous())))
        })
        .await
    }

    async fn update_cursor(
        &self,
        user_id: UserId,
        channel_id: ChannelId,
        create_change: impl FnOnce(ChannelWatermarks) -> ReadStateChange,
    ) -> Result<()> {
        let apply_change = async {
            let watermarks = self.call(GetWatermarks { channel_id: channel_id.clone() }).await?;
            let membership = Membership { user_id, channel_id: channel_id.clone(), generation: watermarks.generation };
            self.call(UpdateReadState { membership, change: create_change(watermarks) }).await
        };
        if self.run_with_timeout(apply_change).await? {
            return Ok(());
        }
        let detail = format!("this user is not a member of channel `{channel_id}`; add them to its members first");
        Err(Error::new(Code::NotMember, detail))
    }

    /// Applies several acks. An ack by a user who is not a member is ignored.
    pub async fn ack_batch(&self, Acks { acks }: Acks) -> Result<()> {
        limits::items("acks", &acks)?;
        self.run_with_timeout(self.apply_acks(acks)).await
    }

    async fn apply_acks(&self, acks: Vec<AckItem>) -> Result<()> {
        let mut indexes_by_channel = HashMap::with_capacity_and_hasher(acks.len(), Default::default());
        let mut requests = Vec::new();
        let mut get_request_index = |channel_id| {
            *indexes_by_channel.entry(channel_id).or_insert_with_key(|&channel_id: &&ChannelId| {
                requests.push(GetWatermarks { channel_id: channel_id.clone() });
                requests.len() - 1
            })
        };
        let request_indexes: Vec<_> = acks.iter().map(|ack| get_request_index(&ack.channel_id)).collect();
        let watermarks = self.call_all(requests).await?;
        let updates = acks.into_iter().zip(request_indexes).map(|(ack, index)| UpdateReadState {
            change: ReadStateChange::Ack(watermarks[index].clamp_cursor(ack.message_id)),
            membership: Membership {
                user_id: ack.user_id,
                channel_id: ack.channel_id,
                generation: watermarks[index].generation,
            },
        });
        self.call_all::<UpdateReadState>(updates.collect()).await.map(drop)
    }

    /// Lists a user's read states with their unread counts.
    pub async fn list_read_states(&self, user_id: UserId, query: ReadStateQuery) -> Result<EncodedJson> {
        self.run_with_timeout(self.scan_read_states(&user_id, &query)).await
    }

    async fn scan_read_states(&self, user_id: &UserId, query: &ReadStateQuery) -> Result<EncodedJson> {
        let (limit, after) = ListQuery { limit: query.limit, cursor: query.cursor.clone() }.resolve::<SortKey>()?;
        let mut list = JsonListWriter::new(&self.memory.responses, "read_states");
        let mut progress = ListProgress::new(self.cluster.timeout(), after);
        let create_request = |ReadStateEntry { key: SortKey(_, channel_id, generation), cursor }: &ReadStateEntry| {
            let unread_query = UnreadQuery {
                user_id: user_id.clone(),
                generation: *generation,
                cursor: *cursor,
                with_last_message: query.with_last_message,
            };
            CountUnread { channel_id: channel_id.clone(), query: unread_query }
        };
        let mut max_chunk_size = usize::MAX;
        'pages: loop {
            // One entry more than `limit` shows whether the list continues.
            let mut page_size = if query.unread { limits::BATCH_ITEMS + 1 } else { limit + 1 - list.len() };
            if query.order != ReadStateOrder::Activity {
                page_size = page_size.min(progress.chunk_size());
            }
            let Some(page) =
                progress.run_step(self.list_entries(user_id, query, progress.position(), page_size)).await?
            else {
                break;
            };
            let mut remaining = page.entries.as_slice();
            while !remaining.is_empty() {
                let mut chunk_size = progress.chunk_size().min(remaining.len()).min(max_chunk_size);
                if query.with_last_message {
                    chunk_size = chunk_size.min(list.get_fetch_count().max(MIN_MESSAGES_PER_CHUNK));
                }
                let (chunk, rest) = remaining.split_at(chunk_size);
                let chunk_counts = match progress
                    .run_step(self.call_all::<CountUnread>(chunk.iter().map(create_request).collect()))
                    .await
                {
                    // The chunk's messages are larger than the earlier ones, from which its size was estimated.
                    Err(error)
                        if error.code == Code::Overloaded
                            && query.with_last_message
                            && chunk_size > MIN_MESSAGES_PER_CHUNK =>
                    {
                        max_chunk_size = MIN_MESSAGES_PER_CHUNK;
                        continue;
                    }
                    result => result?,
                };
                let Some(chunk_counts) = chunk_counts else { break 'pages };
                remaining = rest;
                for (entry, counts) in chunk.iter().zip(chunk_counts) {
                    if let Some(counts) = counts.filter(|counts| !query.unread || counts.unread_count > 0) {
                        if list.len() == limit || list.bytes() > limits::PAGE_BYTES {
                            break 'pages;
                        }
                        list.push(|output| write_read_state(output, entry, &counts))?;
                    }
                    progress.advance_to(entry.key.clone());
                }
            }
            if page.entries.len() < page_size {
                return Ok(list.finish(None));
            }
        }
        Ok(list.finish(progress.position().map(Cursor::encode)))
    }

    async fn list_entries(
        &self,
        user_id: &UserId,
        query: &ReadStateQuery,
        after: Option<&SortKey>,
        limit: usize,
    ) -> Result<Arc<EntryPage>> {
        if query.order == ReadStateOrder::Activity {
            self.read_states.list_by_activity(user_id, after, limit, query.unread).await
        } else {
            self.read_states.list_by_channel(user_id, after, limit).await.map(Arc::new)
        }
    }
}

fn write_read_state(output: &mut Vec<u8>, entry: &ReadStateEntry, counts: &UnreadCounts) {
    json::write_string(output, "{\"channel_id\":", &entry.key.1);
    json::write_id(output, ",\"last_read_id\":", entry.cursor.0);
    if let Some(id) = counts.last_message_id {
        json::write_id(output, ",\"last_message_id\":", id.0);
    }
    json::write_number(output, ",\"unread_count\":", counts.unread_count.into());
    json::write_number(output, ",\"mention_count\":", counts.mention_count.into());
    if let Some(message) = &counts.last_message {
        json::write_raw(output, ",\"last_message\":");
        output.extend_from_slice(&message.0);
    }
    output.push(b'}');
}
