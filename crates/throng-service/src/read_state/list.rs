//! Lists a user's read states a page at a time, so that a request's memory does not depend on how many there are.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc};

use serde::{Deserialize, Serialize};
use throng_cluster::{OwnershipEpoch, SlotRequest, decode_rows, flatten_run_error};
use throng_model::{ChannelId, MessageId, Result, UserId, limits::BATCH_ITEMS};
use tokio::time::timeout;

use super::{
    entry_page::{EntryPage, RankingQuery, ReadStateEntry, SortKey},
    load::{read_page, try_load},
    service::ReadStateService,
    stall::get_stall_threshold,
    states::UserReadStates,
};
use crate::{channel::GetWatermarks, schema::ReadStateRow};

/// Returns the first `limit` read states of a user past the channel and generation in `after`.
#[derive(Serialize, Deserialize)]
pub(super) struct ListReadCursors {
    user_id: UserId,
    after: Option<(ChannelId, u64)>,
    limit: usize,
}

impl SlotRequest for ListReadCursors {
    type Handler = ReadStateService;
    type Response = EntryPage;
    const NAME: &str = "ListReadCursors";
    const READ_ONLY: bool = true;

    fn key(&self) -> &str {
        &self.user_id
    }

    async fn handle(self, service: &Arc<ReadStateService>, ownership: &Arc<OwnershipEpoch>) -> Result<EntryPage> {
        let Self { user_id, after, limit } = self;
        let user = service.cache.pin_user(&user_id, ownership);
        timeout(get_stall_threshold(service), try_load(service, &user)).await.unwrap_or(Ok(()))?;
        let cached_entries = user.state.lock().cached.as_ref().map(|states| select_page(states, after.as_ref(), limit));
        if let Some(entries) = cached_entries {
            return EntryPage::new(&service.memory.responses, entries);
        }
        let rows = read_page(service, &user_id, after.as_ref(), limit).await?;
        let create_entry = |row: ReadStateRow| {
            ReadStateEntry::new(ChannelId::trusted(row.channel_id), row.generation, MessageId(row.last_read_id))
        };
        EntryPage::new(&service.memory.responses, decode_rows(&rows)?.into_iter().map(create_entry).collect())
    }
}

/// Selects the `limit` lowest keys past `after` from `states`, which are ordered by address.
fn select_page(states: &UserReadStates, after: Option<&(ChannelId, u64)>, limit: usize) -> Vec<ReadStateEntry> {
    let after = after.map(|(channel_id, generation)| (channel_id, *generation));
    let mut lowest = TopK::new(limit);
    for (channel, cursor) in states.iter() {
        let key = (&channel.channel_id, channel.generation);
        if after.is_none_or(|after| key > after) {
            lowest.insert((key, cursor));
        }
    }
    let sorted = lowest.heap.into_sorted_vec().into_iter();
    sorted
        .map(|((channel_id, generation), cursor)| ReadStateEntry::new(channel_id.clone(), generation, cursor))
        .collect()
}

/// The `limit` lowest of the items that were inserted.
struct TopK<T> {
    heap: BinaryHeap<T>,
    limit: usize,
}

impl<T: Ord> TopK<T> {
    fn new(limit: usize) -> Self {
        Self { heap: BinaryHeap::new(), limit }
    }

    fn insert(&mut self, item: T) {
        if self.heap.len() < self.limit {
            self.heap.push(item);
        } else if let Some(mut highest) = self.heap.peek_mut().filter(|highest| item < **highest) {
            *highest = item;
        }
    }
}

impl ReadStateService {
    /// Returns the first `limit` read states of `user_id` past `after`, ordered by channel id.
    pub(crate) async fn list_by_channel(
        self: &Arc<Self>,
        user_id: &UserId,
        after: Option<&SortKey>,
        limit: usize,
    ) -> Result<EntryPage> {
        let after = after.map(|SortKey(_, channel_id, generation)| (channel_id.clone(), *generation));
        let page = self.call(ListReadCursors { user_id: user_id.clone(), after, limit }).await?;
        if page.reservation.is_some() { Ok(page) } else { EntryPage::new(&self.memory.responses, page.entries) }
    }

    /// Returns the first `limit` read states of `user_id` past `after`, ordered by their channels' newest messages.
    ///
    /// With `only_unread`, it omits those whose cursor is at or above the newest message.
    pub(crate) async fn list_by_activity(
        self: &Arc<Self>,
        user_id: &UserId,
        after: Option<&SortKey>,
        limit: usize,
        only_unread: bool,
    ) -> Result<Arc<EntryPage>> {
        let query = RankingQuery { user_id: user_id.clone(), after: after.cloned(), limit, only_unread };
        let start_ranking = {
            let service = self.clone();
            let query = query.clone();
            move || rank_entries(service, query)
        };
        // Identical concurrent requests share one scan of the user's channels, which starts after each of them arrived.
        flatten_run_error(self.rankings.fresh(query, start_ranking).await)
    }
}

async fn rank_entries(service: Arc<ReadStateService>, query: RankingQuery) -> Result<Arc<EntryPage>> {
    let mut top_entries = TopK::new(query.limit);
    let mut last_key = None;
    let mut reservation = service.memory.responses.reserve_unchecked(0);
    loop {
        let mut page = service.list_by_channel(&query.user_id, last_key.as_ref(), BATCH_ITEMS).await?;
        last_key = page.entries.get(BATCH_ITEMS - 1).map(|entry| entry.key.clone());
        let requests = page.entries.iter().map(|entry| GetWatermarks { channel_id: entry.key.1.clone() }).collect();
        let results = service.channels.call_all(requests).await;
        for (mut entry, watermarks) in page.entries.drain(..).zip(results) {
            let watermarks = watermarks?;
            entry.key.0 = Reverse(watermarks.newest);
            if entry.key.2 == watermarks.generation
                && (!query.only_unread || watermarks.newest > entry.cursor)
                && query.after.as_ref().is_none_or(|after| entry.key > *after)
            {
                top_entries.insert(entry);
            }
        }
        reservation.resize(top_entries.heap.iter().map(ReadStateEntry::bytes).sum())?;
        if last_key.is_none() {
            return Ok(Arc::new(EntryPage {
                entries: top_entries.heap.into_sorted_vec(),
                reservation: Some(reservation),
            }));
        }
        // Cached users and channels never yield, and a timeout can only cancel a future that does.
        tokio::task::yield_now().await;
    }
}
