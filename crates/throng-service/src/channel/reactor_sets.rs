//! The complete reactor sets of some messages: those whose first reaction was added here, or that many users view.
//!
//! A message can have a million reactors, so a set is loaded outside the writer. The reactions that are committed during
//! a load are recorded, and override what it read.

use std::sync::{Arc, Weak};

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use throng_model::MessageId;

use crate::fingerprint::Digest;

/// The memory of one digest in a hash set, with the set's spare capacity.
pub(super) const DIGEST_ENTRY_BYTES: usize = 20;
/// Each set adds a small cost to every batch, so there are at most a few pages of them.
const MAX_SETS: usize = 256;

#[derive(PartialEq, Eq, Hash)]
pub(super) struct ReactionKey {
    pub message_id: MessageId,
    /// Without variation selectors.
    pub emoji: CompactString,
    pub user_id: CompactString,
}

/// A load in progress: whether each reactor that has changed since it began now exists.
pub(super) type ReactorLoad = Mutex<HashMap<Digest, bool>>;

#[derive(Default)]
pub(super) struct ReactorSets {
    sets: HashMap<MessageId, HashSet<Digest>>,
    /// A load that is not listed when it finishes is discarded.
    loads: Vec<(MessageId, Weak<ReactorLoad>)>,
}

/// `emoji` has no variation selectors.
pub(super) fn hash_reactor(emoji: &str, user_id: &str) -> Digest {
    Digest::new((emoji, user_id))
}

fn set_membership(set: &mut HashSet<Digest>, reactor: Digest, is_present: bool) {
    _ = if is_present { set.insert(reactor) } else { set.remove(&reactor) };
}

impl ReactionKey {
    pub(super) fn new(message_id: MessageId, emoji: &str, user_id: &str) -> Self {
        Self { message_id, emoji: emoji.into(), user_id: user_id.into() }
    }
}

impl ReactorSets {
    pub(super) fn get(&self, message_id: MessageId) -> Option<&HashSet<Digest>> {
        self.sets.get(&message_id)
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.sets.values().map(|set| set.capacity() * DIGEST_ENTRY_BYTES + 64).sum()
    }

    pub(super) fn insert_empty(&mut self, message_id: MessageId) {
        self.sets.insert(message_id, HashSet::default());
    }

    pub(super) fn remove(&mut self, message_id: MessageId) {
        self.sets.remove(&message_id);
    }

    /// Applies a committed reaction to its message's set and loads.
    pub(super) fn apply_reaction(&mut self, key: &ReactionKey, is_present: bool) {
        let reactor = hash_reactor(&key.emoji, &key.user_id);
        for load in self.loads.iter().filter(|(id, _)| *id == key.message_id).filter_map(|(_, load)| load.upgrade()) {
            load.lock().insert(reactor, is_present);
        }
        if let Some(set) = self.sets.get_mut(&key.message_id) {
            set_membership(set, reactor, is_present);
        }
    }

    /// Begins a load for each of `message_ids` that has no set.
    pub(super) fn begin_loads(&mut self, message_ids: &[MessageId]) -> HashMap<MessageId, Arc<ReactorLoad>> {
        self.loads.retain(|(_, load)| load.strong_count() > 0);
        let missing_ids = message_ids.iter().filter(|id| !self.sets.contains_key(id));
        let loads: HashMap<_, Arc<ReactorLoad>> = missing_ids.map(|&id| (id, Arc::default())).collect();
        self.loads.extend(loads.iter().map(|(&id, load)| (id, Arc::downgrade(load))));
        loads
    }

    pub(super) fn cancel_loads(&mut self, message_id: MessageId) {
        self.loads.retain(|(id, _)| *id != message_id);
    }

    /// Stores the `reactors` that `load` has read, unless it was cancelled or the sets exceed `max_reactors`.
    pub(super) fn finish_load(
        &mut self,
        message_id: MessageId,
        load: &Arc<ReactorLoad>,
        mut reactors: HashSet<Digest>,
        max_reactors: usize,
    ) {
        // A stalled writer does not trim.
        let is_over_limit = self.sets.len() > 2 * MAX_SETS || self.count_reactors() > max_reactors;
        if !is_over_limit && self.loads.iter().any(|(_, listed)| listed.as_ptr() == Arc::as_ptr(load)) {
            load.lock().drain().for_each(|(reactor, is_present)| set_membership(&mut reactors, reactor, is_present));
            self.sets.entry(message_id).or_insert(reactors);
        }
    }

    /// Drops sets, those of the oldest messages first, until the rest hold at most `max_reactors`. Only the writer may
    /// call this, because a batch relies on the sets that existed when its read set was loaded.
    pub(super) fn trim(&mut self, max_reactors: usize) {
        self.loads.retain(|(_, load)| load.strong_count() > 0);
        while self.sets.len() > MAX_SETS || self.count_reactors() > max_reactors {
            let Some(&oldest_id) = self.sets.keys().min() else { break };
            self.sets.remove(&oldest_id);
        }
    }

    fn count_reactors(&self) -> usize {
        self.sets.values().map(HashSet::len).sum()
    }
}
