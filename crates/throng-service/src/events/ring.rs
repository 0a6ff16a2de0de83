//! A ring buffer of the newest events, each encoded once as a frame.

use std::{collections::VecDeque, fmt, str::FromStr, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use throng_model::{ChannelId, EventKind, Message, UserId};
use tokio::time::Instant;

use super::{
    encoder::{EventEncoder, EventFrame},
    event::EncodedEvent,
};
use crate::json::{EncodedJson, UserIdMatcher};

/// How long events are still buffered after the last subscriber has disconnected, so that it can resume.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// A position between two events of one ring. Its text form is an event id.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct EventOffset {
    /// Distinguishes this ring from those of other nodes and of earlier processes.
    ring_id: u64,
    /// The sequence number of the next event.
    sequence: u64,
}

/// The node that published an event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Local,
    Remote,
}

pub(super) struct RingEntry {
    pub kind: EventKind,
    pub channel_id: Option<ChannelId>,
    author_id: Option<UserId>,
    pub origin: Origin,
    /// Empty once its author has been erased.
    frame: EventFrame,
}

pub(super) struct EventRing {
    entries: VecDeque<RingEntry>,
    /// The offset before the oldest entry.
    start_offset: EventOffset,
    bytes: usize,
    capacity_bytes: usize,
    /// `None` while the ring is inactive: it has had no reader for `IDLE_TIMEOUT`, so it stores nothing.
    active_until: Option<Instant>,
}

impl RingEntry {
    pub(super) fn frame(&self) -> &Bytes {
        &self.frame.bytes
    }

    pub(super) fn to_event(&self) -> EncodedEvent {
        let data = self.frame.get_data();
        EncodedEvent { kind: self.kind, channel_id: self.channel_id.clone(), author_id: self.author_id.clone(), data }
    }

    fn weight(&self) -> usize {
        self.frame().len() + 2 * size_of::<Self>()
    }
}

impl EventRing {
    pub(super) fn new(capacity_bytes: usize) -> Self {
        let ring_id = getrandom::u64().expect("the operating system provides random bytes") >> 16;
        let start_offset = EventOffset { ring_id, sequence: 0 };
        Self { entries: VecDeque::new(), start_offset, bytes: 0, capacity_bytes, active_until: None }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn is_active(&self) -> bool {
        self.active_until.is_some()
    }

    /// Stores events for at least `IDLE_TIMEOUT` from now. Returns the offset before the next event.
    pub(super) fn activate(&mut self) -> EventOffset {
        self.active_until = Some(Instant::now() + IDLE_TIMEOUT);
        self.end_offset()
    }

    pub(super) fn end_offset(&self) -> EventOffset {
        EventOffset { sequence: self.start_offset.sequence + self.entries.len() as u64, ..self.start_offset }
    }

    /// Appends `events` and evicts the oldest entries that exceed the capacity. An idle ring is deactivated instead.
    pub(super) fn append(
        &mut self,
        encoder: &dyn EventEncoder,
        origin: Origin,
        events: Vec<EncodedEvent>,
        has_subscribers: bool,
    ) {
        if !has_subscribers && self.active_until.is_none_or(|deadline| deadline < Instant::now()) {
            self.active_until = None;
            return self.clear();
        }
        for EncodedEvent { kind, channel_id, author_id, data } in events {
            let end_offset = self.end_offset();
            let event_id = EventOffset { sequence: end_offset.sequence + 1, ..end_offset };
            let frame = encoder.encode_event(&event_id, kind, &data);
            let entry = RingEntry { kind, channel_id, author_id, origin, frame };
            self.bytes += entry.weight();
            while self.bytes > self.capacity_bytes
                && let Some(oldest) = self.entries.pop_front()
            {
                self.bytes -= oldest.weight();
                self.start_offset.sequence += 1;
            }
            self.entries.push_back(entry);
        }
    }

    /// Removes all entries, and invalidates every offset that has been returned so far.
    pub(super) fn clear(&mut self) {
        self.start_offset.sequence = self.end_offset().sequence + 1;
        (self.entries, self.bytes) = (VecDeque::new(), 0);
    }

    /// Empties the frames of `user_id`, and removes that id from the `mentions` in the others. Every entry remains, so
    /// that offsets stay valid.
    pub(super) fn remove_user_events(&mut self, encoder: &dyn EventEncoder, user_id: &UserId) {
        let matcher = UserIdMatcher::new(user_id);
        for (entry, sequence) in self.entries.iter_mut().zip(self.start_offset.sequence + 1..) {
            self.bytes -= entry.frame().len();
            if entry.author_id.as_ref() == Some(user_id) {
                (entry.frame.bytes, entry.author_id) = (Bytes::new(), None);
            } else if matches!(entry.kind, EventKind::MessageCreated | EventKind::MessageUpdated)
                && matcher.is_match(entry.frame())
                && let Ok(mut message) = serde_json::from_slice::<Message>(&entry.frame.get_data())
            {
                message.mentions.retain(|mention| mention != user_id);
                let event_id = EventOffset { sequence, ..self.start_offset };
                entry.frame = encoder.encode_event(&event_id, entry.kind, &EncodedJson::encode(&message).0);
            }
            self.bytes += entry.frame().len();
        }
    }

    /// Returns the entries after `offset` that match `predicate`, until their frames total `max_bytes`, and advances
    /// `offset` past them. Returns `None` if `offset` is not in this ring.
    pub(super) fn read(
        &self,
        offset: &mut EventOffset,
        max_bytes: usize,
        predicate: impl Fn(&RingEntry) -> bool,
    ) -> Option<Vec<&RingEntry>> {
        let EventOffset { ring_id, sequence: start_sequence } = self.start_offset;
        let index = offset.sequence.checked_sub(start_sequence).filter(|_| offset.ring_id == ring_id)?;
        let index = usize::try_from(index).ok().filter(|&index| index <= self.entries.len())?;
        let mut matches = Vec::new();
        let mut match_bytes = 0;
        for entry in self.entries.range(index..) {
            if match_bytes >= max_bytes {
                break;
            }
            offset.sequence += 1;
            if predicate(entry) && !entry.frame().is_empty() {
                match_bytes += entry.frame().len();
                matches.push(entry);
            }
        }
        Some(matches)
    }
}

impl fmt::Display for EventOffset {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:x}-{}", self.ring_id, self.sequence)
    }
}

impl FromStr for EventOffset {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (ring_id, sequence) = text.trim().split_once('-').ok_or(())?;
        Ok(Self { ring_id: u64::from_str_radix(ring_id, 16).map_err(drop)?, sequence: sequence.parse().map_err(drop)? })
    }
}
