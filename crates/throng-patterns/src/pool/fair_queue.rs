//! A round-robin queue with a FIFO for each key. It finds the longest FIFO in constant time.

use std::collections::VecDeque;

use foldhash::HashMap;
use slab::Slab;

/// Jobs that wait for capacity have separate, unbounded queues, which are neither counted nor shed from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct QueueKey {
    pub(super) hash: u64,
    pub(super) is_bounded: bool,
}

/// Identifies a job while it is queued.
#[derive(Clone, Copy)]
pub(super) struct JobHandle {
    key: QueueKey,
    sequence_number: u64,
}

/// Never empty.
struct KeyQueue<T> {
    key: QueueKey,
    /// Ordered by sequence number.
    jobs: VecDeque<(u64, T)>,
    turn: u64,
    /// Its index in `by_length[jobs.len() - 1]`.
    rank: usize,
}

pub(super) struct FairQueue<T> {
    ids: HashMap<QueueKey, usize>,
    queues: Slab<KeyQueue<T>>,
    /// Each key's queue once, in round-robin order.
    round_robin: VecDeque<(u64, usize)>,
    /// The ids of the bounded queues of each length, from 1.
    by_length: Vec<Vec<usize>>,
    max_length: usize,
    /// The buffer of the last removed queue, for reuse: at low load, a queue is created and removed for every job.
    spare_buffer: VecDeque<(u64, T)>,
    sequence_number: u64,
    len: usize,
    bounded_len: usize,
}

impl<T> FairQueue<T> {
    pub(super) fn new() -> Self {
        Self {
            ids: HashMap::default(),
            queues: Slab::new(),
            round_robin: VecDeque::new(),
            by_length: Vec::new(),
            max_length: 0,
            spare_buffer: VecDeque::new(),
            sequence_number: 0,
            len: 0,
            bounded_len: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn bounded_len(&self) -> usize {
        self.bounded_len
    }

    pub(super) fn push(&mut self, key: QueueKey, job: T) -> JobHandle {
        self.sequence_number += 1;
        let sequence_number = self.sequence_number;
        let id = *self.ids.entry(key).or_insert_with(|| {
            let id = self.queues.insert(KeyQueue {
                key,
                jobs: std::mem::take(&mut self.spare_buffer),
                turn: sequence_number,
                rank: 0,
            });
            self.round_robin.push_back((sequence_number, id));
            id
        });
        self.update_queue(id, |jobs| jobs.push_back((sequence_number, job)));
        JobHandle { key, sequence_number }
    }

    /// Removes the oldest job of the next queue in round-robin order.
    pub(super) fn pop(&mut self) -> Option<T> {
        let &(_, id) = self.round_robin.front()?;
        if self.queues[id].jobs.len() > 1 {
            self.sequence_number += 1;
            self.queues[id].turn = self.sequence_number;
            self.round_robin.pop_front();
            self.round_robin.push_back((self.sequence_number, id));
        }
        self.update_queue(id, VecDeque::pop_front).map(|(_, job)| job)
    }

    pub(super) fn remove(&mut self, handle: JobHandle) -> Option<T> {
        let id = *self.ids.get(&handle.key)?;
        let index = self.queues[id]
            .jobs
            .binary_search_by_key(&handle.sequence_number, |&(sequence_number, _)| sequence_number)
            .ok()?;
        self.update_queue(id, |jobs| jobs.remove(index)).map(|(_, job)| job)
    }

    /// Removes the newest job of the longest queue, if that queue would still be at least as long as `key`'s after a
    /// push.
    pub(super) fn shed_for(&mut self, key: QueueKey) -> Option<T> {
        let own_length = self.ids.get(&key).map_or(0, |&id| self.queues[id].jobs.len());
        if self.max_length < own_length + 2 {
            return None;
        }
        self.update_queue(self.by_length[self.max_length - 1][0], VecDeque::pop_back).map(|(_, job)| job)
    }

    /// Applies `change`, which adds or removes one job, to queue `id`, and updates every index.
    fn update_queue<R>(&mut self, id: usize, change: impl FnOnce(&mut VecDeque<(u64, T)>) -> R) -> R {
        let queue = &mut self.queues[id];
        let old_length = queue.jobs.len();
        let changed = change(&mut queue.jobs);
        let new_length = queue.jobs.len();
        self.len = self.len + new_length - old_length;
        if queue.key.is_bounded {
            self.bounded_len = self.bounded_len + new_length - old_length;
            self.update_length_index(id, old_length, new_length);
        }
        if new_length == 0 {
            let queue = self.queues.remove(id);
            self.ids.remove(&queue.key);
            self.round_robin.remove(self.round_robin.partition_point(|&(turn, _)| turn < queue.turn));
            self.spare_buffer = queue.jobs;
        }
        changed
    }

    fn update_length_index(&mut self, id: usize, old_length: usize, new_length: usize) {
        if old_length > 0 {
            let (same_length_ids, rank) = (&mut self.by_length[old_length - 1], self.queues[id].rank);
            same_length_ids.swap_remove(rank);
            if let Some(&moved) = same_length_ids.get(rank) {
                self.queues[moved].rank = rank;
            } else if same_length_ids.is_empty() && old_length == self.max_length {
                self.max_length = new_length;
            }
        }
        if new_length > 0 {
            if self.by_length.len() < new_length {
                self.by_length.push(Vec::new());
            }
            self.queues[id].rank = self.by_length[new_length - 1].len();
            self.by_length[new_length - 1].push(id);
            self.max_length = self.max_length.max(new_length);
        }
    }
}
