//! The wakers of the callers of one shared call.

use std::task::Waker;

use slab::Slab;

/// Identifies a caller in a [`WaiterList`].
#[derive(Clone, Copy)]
pub(super) enum WaiterId {
    /// Stored inline, so that a single caller needs no allocation.
    First,
    Later(usize),
}

/// A removed waiter's slot is reused, so the list does not grow as callers are replaced.
#[derive(Default)]
pub(super) struct WaiterList {
    first: Option<Waker>,
    later: Slab<Waker>,
}

impl WaiterList {
    pub(super) fn add(&mut self, waker: &Waker) -> WaiterId {
        WaiterId::Later(self.later.insert(waker.clone()))
    }

    pub(super) fn set_waker(&mut self, waiter_id: WaiterId, waker: &Waker) {
        match (waiter_id, &mut self.first) {
            (WaiterId::First, Some(stored)) => stored.clone_from(waker),
            (WaiterId::First, empty_slot) => *empty_slot = Some(waker.clone()),
            (WaiterId::Later(index), _) => self.later[index].clone_from(waker),
        }
    }

    pub(super) fn remove(&mut self, waiter_id: WaiterId) {
        match waiter_id {
            WaiterId::First => self.first = None,
            WaiterId::Later(index) => drop(self.later.try_remove(index)),
        }
    }

    /// Clones the wakers, and leaves the waiters registered.
    pub(super) fn clone_wakers(&self) -> Wakeups {
        Wakeups(self.first.iter().chain(self.later.iter().map(|(_, waker)| waker)).cloned().collect())
    }

    pub(super) fn wake(self) {
        self.first.into_iter().chain(self.later.into_iter().map(|(_, waker)| waker)).for_each(Waker::wake);
    }
}

/// Tasks to wake once the lock is released.
#[derive(Default)]
#[must_use]
pub(super) struct Wakeups(Vec<Waker>);

impl Wakeups {
    #[inline]
    pub(super) fn wake(self) {
        self.0.into_iter().for_each(Waker::wake);
    }
}
