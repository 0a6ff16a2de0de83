//! Computes the rows, cache changes and events of a batch of updates.
//!
//! A read state is one row, so it needs no log entry. But with `write_timestamps`, a previous owner's write may have
//! reached only one replica, so a row is written even if the cache already has its value.

use foldhash::HashMap;
use throng_cluster::decode_rows;
use throng_model::{
    Error, EventKind, MembershipChange, MessageId, Result,
    limits::{BATCH_ITEMS, CHANNELS_PER_USER},
};
use throng_store::WriteBatch;

use super::{
    cache_entry::get_address,
    change::ReadStateChange,
    interned_channel::ChannelRef,
    load::count_rows,
    lock::{StateKey, get_state_key},
    service::ReadStateService,
    update::Update,
    user::PinnedUser,
};
use crate::{events::ChangeEvent, schema::ReadStateRow};

/// The effects of a batch. Nothing is visible before `apply`.
pub(super) struct Transaction<'a> {
    service: &'a ReadStateService,
    states: HashMap<StateKey, PendingState<'a>>,
    /// How many channels the batch adds for each user, by address.
    join_counts: HashMap<usize, usize>,
    events: Vec<(&'a Update, EventKind, MessageId)>,
}

/// One read state that a batch touches. A cursor of `None` means that the user is not a member.
struct PendingState<'a> {
    update: &'a Update,
    initial_cursor: Option<MessageId>,
    cursor: Option<MessageId>,
    is_cached: bool,
    /// Whether its row must be written before the batch completes.
    must_write: bool,
}

impl<'a> PendingState<'a> {
    fn new(update: &'a Update) -> Self {
        let state = update.user.state.lock();
        let cursor = state.cached.as_ref().and_then(|states| states.get(&update.channel));
        Self { update, initial_cursor: cursor, cursor, is_cached: state.cached.is_some(), must_write: false }
    }
}

impl<'a> Transaction<'a> {
    pub(super) fn new(service: &'a ReadStateService, update_count: usize) -> Self {
        let states = HashMap::with_capacity_and_hasher(update_count, Default::default());
        Self { service, states, join_counts: HashMap::default(), events: Vec::with_capacity(update_count) }
    }

    /// Reads the rows that `updates` of the uncached `user` depend on.
    pub(super) async fn read_stored_states(&mut self, user: &PinnedUser, updates: Vec<&'a Update>) -> Result<()> {
        let service = self.service;
        let mut keys = Vec::new();
        for &update in &updates {
            self.states.entry(get_state_key(user, &update.channel)).or_insert_with(|| {
                keys.push(ReadStateRow::key(&user.id, &update.channel.channel_id, update.channel.generation));
                PendingState::new(update)
            });
        }
        while !keys.is_empty() {
            let rows = service.storage.get(keys.split_off(keys.len().saturating_sub(BATCH_ITEMS))).await?;
            for row in decode_rows::<ReadStateRow>(&rows)? {
                let key = get_state_key(user, &service.cache.intern_channel(row.channel_id, row.generation));
                let state = self.states.get_mut(&key).expect("the store returns only the requested rows");
                state.initial_cursor = Some(MessageId(row.last_read_id));
                state.cursor = state.initial_cursor;
            }
        }
        let has_join = updates.iter().any(|update| matches!(update.change, ReadStateChange::Join(_)));
        if has_join && user.state.lock().stored_count.is_none() {
            let row_count = count_rows(service, &user.id).await?;
            user.state.lock().stored_count = Some(row_count);
        }
        Ok(())
    }

    /// Applies `update` to the pending state. Returns whether the user was a member or became one.
    pub(super) fn add_update(&mut self, update: &'a Update) -> Result<bool> {
        let Update { user, channel, change, .. } = update;
        let state = self.states.entry(get_state_key(user, channel)).or_insert_with(|| PendingState::new(update));
        let old_cursor = state.cursor;
        let (new_cursor, event_kind) = match (*change, old_cursor) {
            (ReadStateChange::Join(cursor), None) => {
                let join_count = self.join_counts.entry(get_address(user)).or_default();
                if get_channel_count(user) + *join_count >= CHANNELS_PER_USER {
                    return Err(Error::limit(format!(
                        "`{}` is in {CHANNELS_PER_USER} channels, and must leave one first",
                        user.id
                    )));
                }
                *join_count += 1;
                (Some(cursor), Some(EventKind::MemberJoined))
            }
            (ReadStateChange::Join(_), Some(_)) => (old_cursor, None),
            (ReadStateChange::Ack(_) | ReadStateChange::Set(_), None) => return Ok(false),
            (ReadStateChange::Ack(cursor), Some(_)) => {
                (old_cursor.max(Some(cursor)), Some(EventKind::ReadStateUpdated))
            }
            (ReadStateChange::Set(cursor), Some(_)) => (Some(cursor), Some(EventKind::ReadStateUpdated)),
            (ReadStateChange::Leave, _) => (None, Some(EventKind::MemberLeft)),
            (ReadStateChange::Purge, _) => (None, None),
        };
        let is_changed = new_cursor != old_cursor;
        let has_write_behind = self.service.ack_write_behind.is_some();
        let can_defer = has_write_behind && state.is_cached && matches!(change, ReadStateChange::Ack(_));
        state.cursor = new_cursor;
        state.must_write |=
            !can_defer && (is_changed || has_write_behind || self.service.storage.capabilities().write_timestamps);
        let last_read_id = new_cursor.or(old_cursor);
        self.events
            .extend(event_kind.filter(|_| is_changed).map(|kind| (update, kind, last_read_id.unwrap_or_default())));
        Ok(last_read_id.is_some())
    }

    /// Returns the rows of the users whom this node still owns.
    pub(super) fn build_write(&self) -> WriteBatch {
        let mut write = WriteBatch::default();
        for PendingState { update, cursor, must_write, .. } in self.states.values() {
            if *must_write && !update.user.ownership.has_ended() {
                put_state(&mut write, &update.user, &update.channel, *cursor);
            }
        }
        write
    }

    /// Updates the cache and publishes the events, once the write is durable.
    pub(super) fn apply(self) {
        let service = self.service;
        let mut grown_users = HashMap::default();
        for PendingState { update, initial_cursor, cursor, must_write, .. } in self.states.into_values() {
            if cursor == initial_cursor {
                continue;
            }
            let user = &update.user;
            let mut state = user.state.lock();
            if let Some(states) = &mut state.cached {
                states.set(&update.channel, cursor, must_write);
            } else if let Some(count) = &mut state.stored_count {
                *count = (*count + usize::from(cursor.is_some())).saturating_sub(usize::from(initial_cursor.is_some()));
            }
            if initial_cursor.is_none() {
                service.cache.update_weight(user, &state);
                grown_users.insert(get_address(user), user);
            }
            if !must_write && !std::mem::replace(&mut state.is_dirty, true) {
                drop(state);
                service.get_shard(user).schedule_flush(user, service.ack_write_behind.unwrap_or_default());
            }
        }
        if !grown_users.is_empty() {
            service.cache_budget.evict_excess();
        }
        for user in grown_users.into_values() {
            let mut state = user.state.lock();
            service.cache.evict_if_too_large(&mut state);
            service.cache.evict_if_full(&mut state);
            service.cache.update_weight(user, &state);
        }
        let durable_events = self.events.iter().filter(|(update, ..)| !update.user.ownership.has_ended());
        service.events.publish(durable_events.map(|&(Update { user, channel, .. }, kind, last_read_id)| {
            let change =
                MembershipChange { channel_id: channel.channel_id.clone(), user_id: user.id.clone(), last_read_id };
            (&channel.channel_id, ChangeEvent::Membership(kind, change))
        }));
    }
}

fn get_channel_count(user: &PinnedUser) -> usize {
    let state = user.state.lock();
    state.cached.as_ref().map(|states| states.len()).or(state.stored_count).expect("the rows were counted for the join")
}

/// Adds the row of one read state to `write`, or its deletion if `cursor` is `None`.
pub(super) fn put_state(write: &mut WriteBatch, user: &PinnedUser, channel: &ChannelRef, cursor: Option<MessageId>) {
    let user_id = user.id.as_str();
    let channel_id = channel.channel_id.as_str();
    let generation = channel.generation;
    match cursor {
        Some(MessageId(last_read_id)) => write.put(&ReadStateRow { user_id, channel_id, generation, last_read_id }),
        None => write.delete(&ReadStateRow::key(user_id, channel_id, generation)),
    }
}
