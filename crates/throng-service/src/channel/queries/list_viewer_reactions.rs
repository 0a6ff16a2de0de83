use std::{
    ops::Bound::Included,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use foldhash::HashSet;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use throng_cluster::decode_rows;
use throng_model::{ChannelId, Emoji, MessageId, Result, UserId, ViewerReaction};
use throng_store::{Key, RangeQuery, Row, Text, U64};

use crate::{
    channel::{
        entry::MAX_CONCURRENT_READS,
        reactor_sets::{DIGEST_ENTRY_BYTES, ReactorLoad, hash_reactor},
        reader::ChannelReader,
        request::impl_slot_request,
        state::ChannelState,
    },
    schema::{ReactorRow, UserReactionRow},
};

/// After this many viewers have each needed a read, the reactor sets are loaded for all of them.
const READS_BEFORE_LOAD: usize = 3;
const REACTORS_PER_READ: usize = 4096;

/// Returns those of a page's `reactions` that are the viewer's.
#[derive(Serialize, Deserialize)]
pub(crate) struct ListViewerReactions {
    pub channel_id: ChannelId,
    pub viewer_id: UserId,
    pub reactions: Vec<ViewerReaction>,
}

impl_slot_request!(ListViewerReactions -> Vec<ViewerReaction>, READ_ONLY: bool = true);

impl ListViewerReactions {
    async fn run(self, channel: ChannelReader) -> Result<Vec<ViewerReaction>> {
        let mut reactions = channel.read_state(|state| self.filter_in_memory(state)).await?;
        if reactions.is_none() && channel.viewer_read_count.fetch_add(1, Relaxed) >= READS_BEFORE_LOAD {
            let mut ids: Vec<_> = self.reactions.iter().map(|reaction| reaction.message_id).collect();
            ids.dedup();
            let start_load = || load_reactor_sets(channel.clone(), ids.clone());
            // If the load fails, the viewer's own rows are read.
            _ = channel.service.lists.reactor_loads.join((channel.id.clone(), ids.clone()), start_load).await;
            channel.viewer_read_count.store(0, Relaxed);
            reactions = channel.read_state(|state| self.filter_in_memory(state)).await?;
        }
        match reactions {
            Some(reactions) => Ok(reactions),
            None => self.filter_in_store(&channel).await,
        }
    }

    /// Returns `None` unless each message has a reactor set.
    fn filter_in_memory(&self, state: &ChannelState) -> Option<Vec<ViewerReaction>> {
        let mut matches = Vec::new();
        for reaction in &self.reactions {
            let reactor = hash_reactor(&Emoji::identity(&reaction.emoji), &self.viewer_id);
            matches.extend(state.reactors.get(reaction.message_id)?.contains(&reactor).then(|| reaction.clone()));
        }
        Some(matches)
    }

    async fn filter_in_store(self, channel: &ChannelReader) -> Result<Vec<ViewerReaction>> {
        let Self { channel_id, viewer_id, mut reactions } = self;
        let generation = channel.read_state(|state| state.header.generation).await?;
        let prefix =
            UserReactionRow::partition(&viewer_id).with_column::<Text>(&channel_id).with_column::<U64>(generation);
        let list_ids = || reactions.iter().map(|reaction| reaction.message_id);
        let to_bound = |id: Option<MessageId>| Included(prefix.clone().with_column::<U64>(id.unwrap_or_default().0));
        let query = RangeQuery::new(prefix.clone()).from(to_bound(list_ids().min())).to(to_bound(list_ids().max()));
        let rows = channel.context.storage.read(query).await?;
        let stored: HashSet<_> =
            decode_rows::<UserReactionRow>(&rows)?.into_iter().map(|row| (row.message_id, row.emoji)).collect();
        reactions.retain(|reaction| stored.contains(&(reaction.message_id.0, &Emoji::identity(&reaction.emoji))));
        Ok(reactions)
    }
}

/// Loads the reactor sets of those of `ids` that fit within the channel's limit.
async fn load_reactor_sets(channel: ChannelReader, mut ids: Vec<MessageId>) -> Result<()> {
    let (mut loads, generation) =
        channel.update_reactor_sets(|sets, generation| (sets.begin_loads(&ids), generation))?;
    ids.retain(|id| loads.contains_key(id));
    let mut free_count = channel.context.max_reactors;
    let mut reads = Vec::new();
    while !ids.is_empty() {
        let messages = channel.fetch_messages(ids.clone()).await?;
        for id in ids.extract_if(.., |id| !messages.is_deferred(*id)) {
            let Some((message, load)) = messages.get(id).zip(loads.remove(&id)) else { continue };
            let count =
                message.decode(&channel.id, id)?.reactions.iter().map(|reaction| reaction.listed as usize).sum();
            if let Some(remaining_count) = free_count.checked_sub(count) {
                free_count = remaining_count;
                reads.push(load_reactor_set(&channel, generation, id, count, load));
            }
        }
    }
    let result = stream::iter(reads).buffer_unordered(MAX_CONCURRENT_READS).try_collect().await;
    // The writer trims the sets, and updates the channel's size in the cache.
    channel.wake_writer();
    result
}

async fn load_reactor_set(
    channel: &ChannelReader,
    generation: u64,
    id: MessageId,
    expected_count: usize,
    load: Arc<ReactorLoad>,
) -> Result<()> {
    let _reservation = channel.context.memory.responses.reserve(expected_count * DIGEST_ENTRY_BYTES)?;
    let mut reactors = HashSet::with_capacity_and_hasher(expected_count, Default::default());
    let mut query = RangeQuery::new(ReactorRow::partition(&channel.id, generation, id.0)).limit(REACTORS_PER_READ);
    loop {
        let rows = channel.context.storage.read(query.clone()).await?;
        reactors.extend(decode_rows::<ReactorRow>(&rows)?.iter().map(|row| hash_reactor(row.emoji, row.user_id)));
        let Some(last_row) = rows.raw().next_back().filter(|_| query.is_filled_by(&rows)) else { break };
        query = query.after(Some(Key::from_row_key(ReactorRow::TABLE, last_row.key)));
    }
    channel.update_reactor_sets(|sets, _| sets.finish_load(id, &load, reactors, channel.context.max_reactors))
}
