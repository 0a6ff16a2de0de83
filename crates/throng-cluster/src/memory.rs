//! Admission control for memory in flight: requests, responses, queued commands and intermediate results.
//!
//! Whatever allocates in proportion to its input holds a [`Reservation`] for as long as the allocation lives. A
//! reservation that does not fit is rejected at once with `overloaded`; nothing waits for memory.
//!
//! Two rules keep a nearly full limiter available to others:
//!
//! - **Headroom.** A reservation must leave a multiple of its own size free, so large ones are rejected first.
//! - **Dynamic threshold.** The reservations of one key must leave a multiple of their sum free, so each further
//!   flooded key gets a smaller share and no fixed number of keys exhausts the limiter.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use throng_model::{Code, Error, Result};

/// A reservation must leave this multiple of its size free, up to `1 / MAX_HEADROOM_DIVISOR` of the capacity.
const HEADROOM_MULTIPLIER: usize = 64;
const MAX_HEADROOM_DIVISOR: usize = 8;
/// The reservations of one key must leave this multiple of their sum free.
const KEY_HEADROOM_MULTIPLIER: usize = 2;

/// The limiters of one node.
#[derive(Clone)]
pub struct MemoryLimiters {
    /// Request heads and bodies, and their parsed forms.
    pub requests: MemoryLimiter,
    /// Responses until their last byte is sent, and the rows and intermediate results that they are built from.
    pub responses: MemoryLimiter,
    /// Queued commands and their batches, which can outlive their requests.
    pub queued: MemoryLimiter,
    /// The buffers of authenticated connections, up to half of the shared memory. Further connections are not charged.
    pub connections: MemoryLimiter,
    /// Requests from other nodes. Callers cannot exhaust it.
    pub peers: MemoryLimiter,
    /// What a connection needs before its request is authenticated, and to receive a rejection.
    pub unauthenticated: MemoryLimiter,
}

impl MemoryLimiters {
    /// `requests`, `responses`, `queued` and `connections` share `shared_bytes`. Stalled writes can hold only a part of
    /// that.
    pub fn new(shared_bytes: usize, peer_bytes: usize, unauthenticated_bytes: usize) -> Self {
        let shared = MemoryLimiter::new(shared_bytes, None);
        Self {
            requests: MemoryLimiter::new(shared_bytes, Some(shared.clone())),
            responses: MemoryLimiter::new(shared_bytes, Some(shared.clone())),
            queued: MemoryLimiter::new(shared_bytes / 4 * 3, Some(shared.clone())),
            connections: MemoryLimiter::new(shared_bytes / 2, Some(shared)),
            peers: MemoryLimiter::new(peer_bytes, None),
            unauthenticated: MemoryLimiter::new(unauthenticated_bytes, None),
        }
    }

    /// How many reservations have been rejected.
    pub fn rejection_count(&self) -> u64 {
        let limiters = [&self.requests, &self.responses, &self.queued, &self.peers, &self.unauthenticated];
        limiters.iter().map(|limiter| limiter.0.rejection_count.load(Relaxed)).sum()
    }
}

/// A byte semaphore that never waits. Clones share it.
#[derive(Clone)]
pub struct MemoryLimiter(Arc<LimiterState>);

struct LimiterState {
    capacity: usize,
    used_bytes: AtomicUsize,
    rejection_count: AtomicU64,
    /// Every reservation counts against this limiter too.
    parent: Option<MemoryLimiter>,
}

impl MemoryLimiter {
    /// Creates a limiter whose reservations also count against `parent`.
    pub fn new(capacity: usize, parent: Option<Self>) -> Self {
        Self(Arc::new(LimiterState { capacity, used_bytes: 0.into(), rejection_count: 0.into(), parent }))
    }

    /// The most bytes that can be reserved.
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// The bytes that are reserved now.
    pub fn used_bytes(&self) -> usize {
        self.0.used_bytes.load(Relaxed)
    }

    /// The bytes that are not reserved now.
    pub fn free_bytes(&self) -> usize {
        let get_free_bytes = |state: &LimiterState| state.capacity.saturating_sub(state.used_bytes.load(Relaxed));
        self.iter_with_ancestors().map(get_free_bytes).min().unwrap_or_default()
    }

    /// Reserves `bytes`, or fails with `overloaded`.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        self.reserve_for_key(0, bytes)
    }

    /// Reserves `bytes` for a key (a channel, a user or a connection) whose other reservations total `key_bytes`.
    pub fn reserve_for_key(&self, key_bytes: usize, bytes: usize) -> Result<Reservation> {
        if self.try_acquire(bytes, bytes, key_bytes) {
            Ok(Reservation { limiter: self.clone(), bytes })
        } else {
            Err(self.reject())
        }
    }

    /// Reserves `bytes` even past the capacity, for work that can no longer be rejected. Later reservations then fail.
    pub fn reserve_unchecked(&self, bytes: usize) -> Reservation {
        self.iter_with_ancestors().for_each(|state| _ = state.used_bytes.fetch_add(bytes, Relaxed));
        Reservation { limiter: self.clone(), bytes }
    }

    /// Counts a rejection, and returns its error.
    pub fn reject(&self) -> Error {
        self.0.rejection_count.fetch_add(1, Relaxed);
        Error::new(Code::Overloaded, "the request does not fit in --memory now, and had no effect; retry later")
    }

    /// This limiter, then its parent.
    fn iter_with_ancestors(&self) -> impl Iterator<Item = &LimiterState> {
        std::iter::successors(Some(&*self.0), |state| state.parent.as_ref().map(|parent| &*parent.0))
    }

    /// Adds `bytes` to a reservation whose size will be `reservation_bytes`, if each limiter keeps its headroom.
    fn try_acquire(&self, bytes: usize, reservation_bytes: usize, key_bytes: usize) -> bool {
        let state = &*self.0;
        let headroom = reservation_bytes.saturating_mul(HEADROOM_MULTIPLIER).min(state.capacity / MAX_HEADROOM_DIVISOR);
        let limit = state.capacity.saturating_sub(headroom.max(key_bytes.saturating_mul(KEY_HEADROOM_MULTIPLIER)));
        let add = |used: usize| used.checked_add(bytes).filter(|&total| total <= limit);
        if state.used_bytes.try_update(Relaxed, Relaxed, add).is_err() {
            return false;
        }
        if state.parent.as_ref().is_none_or(|parent| parent.try_acquire(bytes, reservation_bytes, key_bytes)) {
            return true;
        }
        state.used_bytes.fetch_sub(bytes, Relaxed);
        false
    }

    fn release(&self, bytes: usize) {
        self.iter_with_ancestors().for_each(|state| _ = state.used_bytes.fetch_sub(bytes, Relaxed));
    }
}

/// Bytes that are reserved until this is dropped.
#[must_use]
pub struct Reservation {
    limiter: MemoryLimiter,
    bytes: usize,
}

impl Reservation {
    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Changes its size to `bytes`. Shrinking cannot fail, and a failure to grow changes nothing.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        if bytes < self.bytes {
            self.limiter.release(self.bytes - bytes);
        } else if bytes > self.bytes && !self.limiter.try_acquire(bytes - self.bytes, bytes, 0) {
            return Err(self.limiter.reject());
        }
        self.bytes = bytes;
        Ok(())
    }

    /// Adds `bytes` to its size.
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        self.resize(self.bytes + bytes)
    }

    /// Returns `buffer` as bytes that hold this reservation until their last clone is dropped.
    pub fn attach(self, buffer: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        Bytes::from_owner(Reserved::new(buffer, self))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.limiter.release(self.bytes);
    }
}

/// A value, and the reservation for its memory.
pub struct Reserved<T> {
    value: T,
    _reservation: Option<Reservation>,
}

impl<T> Reserved<T> {
    /// Holds `reservation` until `value` is dropped.
    pub fn new(value: T, reservation: Reservation) -> Self {
        Self { value, _reservation: Some(reservation) }
    }

    /// For a value that is empty, or is dropped before its task next yields.
    pub fn transient(value: T) -> Self {
        Self { value, _reservation: None }
    }
}

impl<T> Deref for Reserved<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Reserved<T> {
    fn as_ref(&self) -> &[u8] {
        self.value.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAPACITY: usize = 16 << 20;

    fn create_limiters() -> MemoryLimiters {
        MemoryLimiters::new(CAPACITY, CAPACITY, CAPACITY)
    }

    #[test]
    fn large_reservations_leave_memory_for_small_ones() {
        let limiters = create_limiters();
        let large: Vec<_> = std::iter::from_fn(|| limiters.responses.reserve(100 << 10).ok()).collect();
        let small: Vec<_> = std::iter::from_fn(|| limiters.requests.reserve(1 << 10).ok()).collect();
        assert!(small.len() > 1000, "{} small reservations fit", small.len());
        assert!(limiters.requests.used_bytes() + limiters.responses.used_bytes() <= CAPACITY);
        assert_eq!(limiters.rejection_count(), 2);
        assert!(limiters.peers.reserve(4 << 20).is_ok());

        drop((large, small));
        assert!(limiters.requests.reserve(CAPACITY / 8 * 7).is_ok());
    }

    #[test]
    fn flooded_keys_leave_memory_for_a_new_key() {
        let limiter = create_limiters().queued;
        let mut queues: Vec<Vec<Reservation>> = (0..200).map(|_| Vec::new()).collect();
        let mut is_growing = true;
        while std::mem::take(&mut is_growing) {
            for queue in &mut queues {
                if let Ok(reservation) = limiter.reserve_for_key(queue.len() * 500, 500) {
                    queue.push(reservation);
                    is_growing = true;
                }
            }
        }
        assert!(limiter.reserve_for_key(0, 500).is_ok());
    }

    #[test]
    fn attached_reservation_is_released_with_the_last_clone() {
        let limiter = create_limiters().responses;
        let mut reservation = limiter.reserve(10).unwrap();
        assert_eq!(reservation.resize(CAPACITY).unwrap_err().code, Code::Overloaded);
        reservation.grow(90).unwrap();
        let bytes = reservation.attach(vec![0; 100]);
        let part = bytes.slice(..1);
        drop(bytes);
        assert_eq!(limiter.used_bytes(), 100);
        drop(part);
        assert_eq!(limiter.used_bytes(), 0);
    }
}
