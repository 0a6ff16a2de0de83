//! The in-flight calls of one shard. Each key has one call that callers may join, and at most one queued call.
//!
//! This module never polls, drops or wakes a future. It returns each one, for the caller to handle after releasing the
//! lock.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Waker;

use hashbrown::{Equivalent, HashTable};
use slab::Slab;

use super::CoalescerStats;
use super::waiters::{WaiterId, WaiterList, Wakeups};
use crate::unwind::catch_panic;

pub(super) type BoxFuture<O> = Pin<Box<dyn Future<Output = O> + Send>>;
pub(crate) type OnComplete<K, O> = Arc<dyn Fn(u64, &K, &O) + Send + Sync>;

/// Which runs a call may share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Join,
    Fresh,
}

/// Valid while its holder is counted in the call's `caller_count`, or is the call's task.
pub(super) type CallId = usize;

/// What a caller does next.
pub(super) enum NextAction<O> {
    Wait,
    /// Create the future, and poll it.
    Start,
    /// Poll its own future again.
    Resume(BoxFuture<O>),
    /// Spawn a task for this call's future, and wait. Other callers need it, and its starter may never be polled again.
    Detach(CallId, BoxFuture<O>),
    /// Return this result. The caller is no longer a waiter.
    Done(Arc<O>),
}

enum CallState<O> {
    /// Waiting for a call that started too early for its callers.
    Queued,
    /// Ready to start. The first of its callers to be polled starts it.
    Ready,
    /// Its starter is polling it. `is_shared` is set if another caller has joined.
    Polling {
        is_shared: bool,
    },
    /// Waiting for its only caller to poll it again.
    Parked(BoxFuture<O>),
    /// Running on a task. If every caller is dropped, the task is woken and removes the call.
    Detached(Option<Waker>),
    Done(Arc<O>),
}

struct SharedCall<O> {
    hash: u64,
    caller_count: usize,
    waiters: WaiterList,
    state: CallState<O>,
}

struct KeyEntry<K> {
    hash: u64,
    key: K,
    current: CallId,
    next: Option<CallId>,
}

/// The wakeups and drops to perform after a caller is removed and the lock is released.
#[must_use]
pub(super) struct DeferredCleanup<O> {
    successors: Wakeups,
    state: Option<CallState<O>>,
}

impl<O> DeferredCleanup<O> {
    pub(super) fn finish(self) {
        self.successors.wake();
        if let Some(CallState::Detached(Some(task))) = self.state {
            task.wake();
        }
    }
}

pub(super) struct InFlightTable<K, O> {
    key_index: HashTable<KeyEntry<K>>,
    calls: Slab<SharedCall<O>>,
    on_complete: Option<OnComplete<K, O>>,
    pub(super) counters: CoalescerStats,
}

impl<K, O> InFlightTable<K, O> {
    pub(super) fn new(on_complete: Option<OnComplete<K, O>>) -> Self {
        Self { key_index: HashTable::new(), calls: Slab::new(), on_complete, counters: CoalescerStats::default() }
    }

    pub(super) fn stats(&self) -> CoalescerStats {
        CoalescerStats { in_flight: self.key_index.len() as u64, ..self.counters }
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.key_index.is_empty() && self.calls.is_empty()
    }

    /// Registers a new caller of `key`.
    pub(super) fn register_caller(
        &mut self,
        hash: u64,
        key: K,
        mode: Mode,
        waker: &Waker,
    ) -> (CallId, WaiterId, NextAction<O>)
    where
        K: Eq,
    {
        self.counters.calls += 1;
        let create_call =
            |caller_count, state| SharedCall { hash, caller_count, waiters: WaiterList::default(), state };
        let Some(key_entry) = self.key_index.find_mut(hash, |key_entry| key_entry.key == key) else {
            let current = self.calls.insert(create_call(1, CallState::Polling { is_shared: false }));
            self.key_index.insert_unique(hash, KeyEntry { hash, key, current, next: None }, |key_entry| key_entry.hash);
            self.counters.runs += 1;
            return (current, WaiterId::First, NextAction::Start);
        };

        let current = key_entry.current;
        let action = match &mut self.calls[current].state {
            state @ CallState::Ready => {
                self.counters.runs += 1;
                *state = CallState::Polling { is_shared: true };
                NextAction::Start
            }
            CallState::Polling { is_shared } => {
                *is_shared = true;
                NextAction::Wait
            }
            state => {
                state.unpark(CallState::Detached(None)).map_or(NextAction::Wait, |run| NextAction::Detach(current, run))
            }
        };
        let id = match (mode, &action) {
            (Mode::Join, _) | (_, NextAction::Start) => current,
            (Mode::Fresh, _) => {
                *key_entry.next.get_or_insert_with(|| self.calls.insert(create_call(0, CallState::Queued)))
            }
        };
        let call = &mut self.calls[id];
        call.caller_count += 1;
        (id, call.waiters.add(waker), action)
    }

    /// Returns the next action of a registered caller that was polled.
    pub(super) fn poll_caller(&mut self, id: CallId, waiter_id: WaiterId, waker: &Waker) -> NextAction<O> {
        let call = &mut self.calls[id];
        match &mut call.state {
            CallState::Done(result) => {
                let result = result.clone();
                call.caller_count -= 1;
                if call.caller_count == 0 {
                    self.calls.remove(id);
                }
                NextAction::Done(result)
            }
            state @ CallState::Ready => {
                self.counters.runs += 1;
                *state = CallState::Polling { is_shared: call.caller_count > 1 };
                NextAction::Start
            }
            state => {
                state.unpark(CallState::Polling { is_shared: false }).map(NextAction::Resume).unwrap_or_else(|| {
                    call.waiters.set_waker(waiter_id, waker);
                    NextAction::Wait
                })
            }
        }
    }

    /// Stores the future `run` after its starter's poll returned `Pending`. Returns it if it must move to a task.
    pub(super) fn park(
        &mut self,
        id: CallId,
        waiter_id: WaiterId,
        waker: &Waker,
        run: BoxFuture<O>,
    ) -> Option<BoxFuture<O>> {
        let call = &mut self.calls[id];
        call.waiters.set_waker(waiter_id, waker);
        if matches!(call.state, CallState::Polling { is_shared: true }) {
            call.state = CallState::Detached(None);
            return Some(run);
        }
        call.state = CallState::Parked(run);
        None
    }

    /// Stores the waker of the call's `task`. If no caller remains, removes the call and returns `false`.
    pub(super) fn register_task(&mut self, id: CallId, task: &Waker) -> bool {
        let call = &mut self.calls[id];
        if call.caller_count == 0 {
            self.calls.remove(id);
            return false;
        }
        call.state = CallState::Detached(Some(task.clone()));
        true
    }

    /// Removes call `id` from the key index. Call this before [`publish_result`](Self::publish_result), so that a new
    /// caller cannot join a completed call.
    pub(super) fn complete_call(&mut self, id: CallId, result: &O) -> Wakeups {
        let hash = self.calls[id].hash;
        if let Some(on_complete) = &self.on_complete
            && let Some(key_entry) = self.key_index.find(hash, |key_entry| key_entry.current == id)
        {
            // The call must complete even if the key's or the value's code panics.
            catch_panic(|| on_complete(hash, &key_entry.key, result));
        }
        self.remove_from_index(id)
    }

    /// Stores `result` for the callers other than `starter`, and returns their wakers. Returns `Err(result)` if there
    /// are no other callers.
    pub(super) fn publish_result(
        &mut self,
        id: CallId,
        starter: Option<WaiterId>,
        result: O,
    ) -> Result<(Arc<O>, WaiterList), O> {
        let call = &mut self.calls[id];
        call.caller_count -= usize::from(starter.is_some());
        if call.caller_count == 0 {
            self.calls.remove(id);
            return Err(result);
        }
        starter.into_iter().for_each(|waiter_id| call.waiters.remove(waiter_id));
        let result = Arc::new(result);
        call.state = CallState::Done(result.clone());
        Ok((result, mem::take(&mut call.waiters)))
    }

    /// Removes a registered caller that was dropped.
    pub(super) fn remove_caller(&mut self, id: CallId, waiter_id: WaiterId) -> DeferredCleanup<O> {
        let call = &mut self.calls[id];
        call.waiters.remove(waiter_id);
        call.caller_count -= 1;
        if call.caller_count > 0 {
            return DeferredCleanup { successors: Wakeups::default(), state: None };
        }
        let successors = self.remove_from_index(id);
        let state = match &mut self.calls[id].state {
            CallState::Detached(task) => CallState::Detached(task.take()),
            _ => self.calls.remove(id).state,
        };
        self.counters.abandoned += u64::from(matches!(state, CallState::Parked(_) | CallState::Detached(_)));
        DeferredCleanup { successors, state: Some(state) }
    }

    pub(super) fn forget<Q: Equivalent<K> + ?Sized>(&mut self, hash: u64, key: &Q) -> Wakeups {
        let current =
            self.key_index.find(hash, |key_entry| key.equivalent(&key_entry.key)).map(|key_entry| key_entry.current);
        current.map(|id| self.forget_call(id)).unwrap_or_default()
    }

    pub(super) fn forget_all(&mut self) -> Vec<Wakeups> {
        let current: Vec<_> = self.key_index.iter().map(|key_entry| key_entry.current).collect();
        current.into_iter().map(|id| self.forget_call(id)).collect()
    }

    /// A call that has not started stays in the index, because it cannot have read stale data.
    fn forget_call(&mut self, id: CallId) -> Wakeups {
        match self.calls[id].state {
            CallState::Ready => Wakeups::default(),
            _ => self.remove_from_index(id),
        }
    }

    /// Removes call `id`, and no other, from its key's entry, and makes the queued call ready to start.
    fn remove_from_index(&mut self, id: CallId) -> Wakeups {
        let contains_call = |key_entry: &KeyEntry<K>| key_entry.current == id || key_entry.next == Some(id);
        let Ok(mut entry) = self.key_index.find_entry(self.calls[id].hash, contains_call) else {
            return Wakeups::default();
        };
        match entry.get_mut().next.take() {
            None => {
                entry.remove();
                Wakeups::default()
            }
            Some(next) if next == id => Wakeups::default(),
            Some(next) => {
                entry.get_mut().current = next;
                self.calls[next].state = CallState::Ready;
                self.calls[next].waiters.clone_wakers()
            }
        }
    }
}

impl<O> CallState<O> {
    /// If the future is parked, takes it and sets the state to `next`.
    fn unpark(&mut self, next: Self) -> Option<BoxFuture<O>> {
        match mem::replace(self, next) {
            Self::Parked(run) => Some(run),
            other => {
                *self = other;
                None
            }
        }
    }
}
