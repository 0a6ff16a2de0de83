//! Edits the slot map's record of the commit logs.

use crate::{
    slot::{SLOT_COUNT, Slot},
    slot_map::{LogRange, LogRecord, NodeId, SlotMap},
};

impl SlotMap {
    /// Whether every log belongs to a member, and has the entries of only that member's slots.
    pub fn are_logs_recovered(&self) -> bool {
        self.logs.iter().all(|log| {
            let mut slots = log.ranges.iter().flat_map(|range| &range.slots);
            self.find_member(log.node_id).is_some_and(|member| slots.all(|slot| member.slots.contains(slot)))
        })
    }

    pub(crate) fn find_log(&self, node_id: NodeId) -> Option<&LogRecord> {
        self.logs.iter().find(|log| log.node_id == node_id)
    }

    pub(crate) fn get_or_insert_log(&mut self, node_id: NodeId) -> &mut LogRecord {
        match self.logs.iter().position(|log| log.node_id == node_id) {
            Some(index) => &mut self.logs[index],
            None => self.logs.push_mut(LogRecord { node_id, skipped_mask: 0, ranges: Vec::new() }),
        }
    }

    /// Whether no slot has entries in `log`, and its node can no longer append to it.
    pub(super) fn is_log_obsolete(&self, log: &LogRecord) -> bool {
        log.ranges.is_empty() && self.find_member(log.node_id).is_none()
    }

    /// The logs that have entries of `slots`, with their ranges reduced to those slots.
    pub(super) fn select_logs(&self, slots: &[Slot]) -> Vec<LogRecord> {
        let mut logs = self.logs.clone();
        logs.iter_mut().for_each(|log| log.retain_slots(|_, slot| slots.contains(&slot)));
        logs.retain(|log| !log.ranges.is_empty());
        logs
    }

    /// Records that the only entries of the slots in `range` are in the log of `node_id`.
    pub(crate) fn replace_log_ranges(&mut self, node_id: NodeId, range: LogRange) {
        self.logs.iter_mut().for_each(|log| log.retain_slots(|_, slot| !range.slots.contains(&slot)));
        self.get_or_insert_log(node_id).ranges.push(range);
    }

    /// Adds each range of `known_logs` that is newer than its slots' ranges in this map, as it is only after a rollback.
    /// The older ranges stay, since the copies of their entries may have been lost too.
    pub(crate) fn restore_log_ranges(&mut self, known_logs: &[LogRecord]) {
        let mut newest_starts = [0; SLOT_COUNT];
        for LogRange { start_timestamp, slots } in self.logs.iter().flat_map(|log| &log.ranges) {
            slots
                .iter()
                .for_each(|slot| newest_starts[slot.index()] = newest_starts[slot.index()].max(*start_timestamp));
        }
        for mut known in known_logs.iter().cloned() {
            known.retain_slots(|start_timestamp, slot| start_timestamp > newest_starts[slot.index()]);
            if !known.ranges.is_empty() {
                self.get_or_insert_log(known.node_id).ranges.append(&mut known.ranges);
            }
        }
    }
}

impl LogRecord {
    /// Keeps the slots for which `is_retained`, given the start of their range, is true.
    fn retain_slots(&mut self, is_retained: impl Fn(u64, Slot) -> bool) {
        self.ranges.retain_mut(|range| {
            range.slots.retain(|&slot| is_retained(range.start_timestamp, slot));
            !range.slots.is_empty()
        });
    }

    /// Whether an entry of `slot` that was logged at `logged_at` must be recovered.
    pub(super) fn covers(&self, slot: Slot, logged_at: u64) -> bool {
        self.ranges.iter().any(|range| logged_at > range.start_timestamp && range.slots.contains(&slot))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restores_only_ranges_that_a_rollback_has_removed() {
        let create_range = |start_timestamp, slot: u8| LogRange { start_timestamp, slots: vec![slot.into()] };
        let mut old = SlotMap::default();
        old.replace_log_ranges(NodeId(1), create_range(10, 0));
        old.replace_log_ranges(NodeId(1), create_range(11, 1));
        let mut new = old.clone();
        new.replace_log_ranges(NodeId(2), create_range(20, 0));

        let mut unchanged = new.clone();
        unchanged.restore_log_ranges(&old.logs);
        assert_eq!(unchanged.logs, new.logs);

        old.restore_log_ranges(&new.logs);
        let list_node_ids = |slot: u8| Vec::from_iter(old.select_logs(&[slot.into()]).iter().map(|log| log.node_id));
        assert_eq!([list_node_ids(0), list_node_ids(1)], [vec![NodeId(1), NodeId(2)], vec![NodeId(1)]]);
    }
}
