//! Fetches messages by id, within a share of the memory limit.

use foldhash::{HashMap, HashSet};
use futures_util::future::try_join_all;
use throng_cluster::Reservation;
use throng_model::{
    MessageId, Result,
    limits::{BATCH_ITEMS, CONTENT_BYTES, EMOJI_PER_MESSAGE, EXTERNAL_ID_BYTES, METADATA_BYTES, NAME_BYTES},
};
use throng_store::{Key, RawRow};

use super::{entry::SharedChannel, state::ChannelState};
use crate::history::{ChannelGeneration, EncodedMessage, decode_message_id};

/// An upper bound on the size of a stored message.
const MAX_MESSAGE_BYTES: usize =
    CONTENT_BYTES + METADATA_BYTES + EXTERNAL_ID_BYTES + (BATCH_ITEMS + EMOJI_PER_MESSAGE + 1) * (NAME_BYTES + 16);
/// The reads that are in flight for one fetch return at most `1 / CAPACITY_DIVISOR` of the limiter's capacity.
const CAPACITY_DIVISOR: usize = 8;
/// The most sequential round trips of one fetch.
const MAX_ROUND_TRIPS: usize = 8;

/// The result of a fetch. An id that is in neither field does not exist.
#[derive(Default)]
pub(super) struct FetchedMessages {
    messages: HashMap<MessageId, EncodedMessage>,
    /// The ids that were not read because a limit was reached. The first id of a fetch is never among them.
    deferred_ids: HashSet<MessageId>,
    reservation: Option<Reservation>,
}

impl FetchedMessages {
    #[cfg(test)]
    pub(super) fn from_messages(messages: impl Iterator<Item = (MessageId, EncodedMessage)>) -> Self {
        Self { messages: messages.collect(), ..Self::default() }
    }

    pub(super) fn get(&self, id: MessageId) -> Option<&EncodedMessage> {
        self.messages.get(&id)
    }

    pub(super) fn is_deferred(&self, id: MessageId) -> bool {
        self.deferred_ids.contains(&id)
    }

    /// Removes from `ids` those that `state` resolves, and the first `max_keys` others. Returns the keys of the latter,
    /// by bucket.
    fn plan_reads(
        &mut self,
        channel_id: &str,
        state: &ChannelState,
        ids: &mut Vec<MessageId>,
        mut max_keys: usize,
    ) -> HashMap<MessageId, Vec<Key>> {
        let mut keys = HashMap::<_, Vec<_>>::default();
        ids.retain(|&id| {
            if id >= state.tail.floor() {
                self.messages.extend(state.tail.get(id).map(|message| (id, message.clone())));
            } else if let Some((bucket, _)) = state.buckets.find_bucket(id) {
                if max_keys == 0 {
                    return true;
                }
                max_keys -= 1;
                let channel = ChannelGeneration { channel_id, generation: state.header.generation };
                keys.entry(bucket).or_default().push(channel.get_message_key(bucket, id));
            }
            false
        });
        keys
    }
}

impl SharedChannel {
    /// Fetches `ids` in order, from the tail or the store, until a limit on memory or round trips is reached.
    pub(super) async fn fetch_messages(&self, mut ids: Vec<MessageId>) -> Result<FetchedMessages> {
        let limiter = &self.context.memory.responses;
        let max_bytes = limiter.capacity() / CAPACITY_DIVISOR;
        let max_keys = (max_bytes / MAX_MESSAGE_BYTES).max(1);
        let mut unique_ids = HashSet::default();
        ids.retain(|&id| unique_ids.insert(id));

        let mut fetched = FetchedMessages::default();
        for _ in 0..MAX_ROUND_TRIPS {
            let reads = self.with_state(|state| {
                let keys = fetched.plan_reads(&self.id, state, &mut ids, max_keys);
                (!keys.is_empty()).then(|| (keys, state.create_snapshot()))
            })?;
            let Some((keys, snapshot)) = reads else { break };
            let mut bytes = 0;
            for values in try_join_all(keys.into_values().map(|keys| self.at_snapshot(&snapshot).get(keys))).await? {
                for (key, message) in values.iter() {
                    let Some(message) = message else { continue };
                    bytes += message.bytes().len();
                    fetched
                        .messages
                        .insert(decode_message_id(RawRow { key, value: message.bytes() })?, message.clone());
                }
            }
            let reservation = fetched.reservation.get_or_insert_with(|| limiter.reserve_unchecked(0));
            reservation.grow(bytes)?;
            if reservation.bytes() >= max_bytes / 4 {
                break;
            }
        }
        fetched.deferred_ids.extend(ids);
        Ok(fetched)
    }
}
