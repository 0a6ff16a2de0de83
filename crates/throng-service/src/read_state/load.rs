//! Loads a user's read states into the cache, if they fit. Every operation also works on a user who is not cached.

use std::sync::Arc;

use throng_cluster::{Reserved, decode_rows, flatten_run_error};
use throng_model::{ChannelId, MessageId, Result, UserId};
use throng_store::{RangeQuery, Rows};
use tokio::time::Instant;

use super::{
    cache::RELOAD_INTERVAL, cache_entry::get_address, service::ReadStateService, states::UserReadStates,
    user::PinnedUser,
};
use crate::schema::ReadStateRow;

/// The first page is smaller, because a batch of acks reads those of many users at once.
const FIRST_PAGE_ROWS: usize = 512;
const PAGE_ROWS: usize = 2048;

/// Reads up to `limit` rows of `user_id`, past the channel and generation in `after`.
pub(super) async fn read_page(
    service: &ReadStateService,
    user_id: &UserId,
    after: Option<&(ChannelId, u64)>,
    limit: usize,
) -> Result<Reserved<Rows>> {
    let after = after.map(|(channel_id, generation)| ReadStateRow::key(user_id, channel_id, *generation));
    service.storage.read(RangeQuery::new(ReadStateRow::partition(user_id)).after(after).limit(limit)).await
}

fn get_last_key(rows: &[ReadStateRow]) -> Option<(ChannelId, u64)> {
    rows.last().map(|row| (ChannelId::trusted(row.channel_id), row.generation))
}

/// Counts the stored read states of `user_id`.
pub(super) async fn count_rows(service: &ReadStateService, user_id: &UserId) -> Result<usize> {
    let mut row_count = 0;
    let mut after = None;
    loop {
        let rows = read_page(service, user_id, after.as_ref(), PAGE_ROWS).await?;
        row_count += rows.len();
        if rows.len() < PAGE_ROWS {
            return Ok(row_count);
        }
        after = get_last_key(&decode_rows(&rows)?);
    }
}

/// Tries to cache `user`. Concurrent callers share one load.
pub(super) async fn try_load(service: &Arc<ReadStateService>, user: &PinnedUser) -> Result<()> {
    if !user.state.lock().should_load() {
        return Ok(());
    }
    let start_load = || UserLoad { service: service.clone(), user: user.clone(), should_back_off: false }.run();
    flatten_run_error(service.loads.join(get_address(user), start_load).await)
}

/// A load in progress. Dropping it releases the weight of the pages that it has not installed.
struct UserLoad {
    service: Arc<ReadStateService>,
    user: PinnedUser,
    /// Whether to wait for `RELOAD_INTERVAL` if the load ends here.
    should_back_off: bool,
}

impl UserLoad {
    async fn run(mut self) -> Result<()> {
        let Self { service, user, should_back_off } = &mut self;
        let Some(version) = Some(user.state.lock()).filter(|state| state.should_load()).map(|state| state.version)
        else {
            return Ok(());
        };
        let mut entries = Vec::new();
        let mut entry_bytes = 0;
        let mut after = None;
        service.cache_budget.evict_excess();
        while !service.cache.is_full() {
            let limit = if after.is_none() { FIRST_PAGE_ROWS } else { PAGE_ROWS };
            let page = read_page(service, &user.id, after.as_ref(), limit).await?;
            let rows = decode_rows::<ReadStateRow>(&page)?;
            entry_bytes += rows.iter().map(|row| UserReadStates::get_entry_bytes(row.channel_id)).sum::<usize>();
            *should_back_off = rows.len() == limit || entry_bytes > service.cache.get_max_user_bytes();
            if entry_bytes > service.cache.get_max_user_bytes() || service.cache.is_full() {
                break;
            }
            let intern_row = |row: &ReadStateRow| {
                (service.cache.intern_channel(row.channel_id, row.generation), MessageId(row.last_read_id))
            };
            entries.extend(rows.iter().map(intern_row));
            if rows.len() < limit {
                let states = service.cache.create_states(entries);
                let mut state = user.state.lock();
                if state.version == version {
                    (state.cached, state.stored_count) = (Some(states), None);
                }
                break;
            }
            after = get_last_key(&rows);
            service.cache.set_state_bytes(user, 2 * size_of_val(entries.as_slice()));
            service.cache_budget.evict_excess();
        }
        Ok(())
    }
}

impl Drop for UserLoad {
    fn drop(&mut self) {
        let mut state = self.user.state.lock();
        if self.should_back_off {
            state.uncached_until = Some(Instant::now() + RELOAD_INTERVAL);
        }
        self.service.cache.update_weight(&self.user, &state);
        drop(state);
        self.service.cache_budget.evict_excess();
    }
}
