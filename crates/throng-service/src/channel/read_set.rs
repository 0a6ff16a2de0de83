//! The stored data that a batch of commands depends on, loaded in as few queries as possible.

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use futures_util::future::try_join_all;
use throng_cluster::decode_rows;
use throng_model::{Emoji, MessageId, Result, Timestamp, limits::NONCE_WINDOW};

use super::{entry::SharedChannel, fetch::FetchedMessages, nonces, reactor_sets::ReactionKey, unread::UnreadQuery};
use crate::{
    fingerprint::compute_fingerprint,
    schema::{HashKey, KeyedHash, NonceRow, ReactorRow},
};

/// What one command declares that it reads.
#[derive(Clone, Copy, Default)]
pub(super) struct ReadKeys<'a> {
    /// The stored messages that it acts on, in order.
    pub message_ids: &'a [MessageId],
    pub nonce: Option<AuthorNonce<'a>>,
    /// Its message must be in `message_ids`.
    pub reaction: Option<Reaction<'a>>,
    pub unread: Option<&'a UnreadQuery>,
}

#[derive(Clone, Copy)]
pub(super) struct AuthorNonce<'a> {
    pub author_id: &'a str,
    pub nonce: &'a str,
}

#[derive(Clone, Copy)]
pub(super) struct Reaction<'a> {
    pub message_id: MessageId,
    pub emoji: &'a str,
    pub user_id: &'a str,
}

pub(super) struct ReadSet {
    /// The time of the batch, which is never before the channel's head.
    pub now: Timestamp,
    pub hash_key: HashKey,
    pub messages: FetchedMessages,
    /// The message that each (author, nonce) has created.
    nonces: HashMap<(CompactString, CompactString), MessageId>,
    /// The requested reactions that exist, for messages without a reactor set in memory.
    pub reactions: HashSet<ReactionKey>,
}

impl ReadSet {
    pub(super) fn new(now: Timestamp, hash_key: HashKey) -> Self {
        Self {
            now,
            hash_key,
            messages: FetchedMessages::default(),
            nonces: HashMap::default(),
            reactions: HashSet::default(),
        }
    }

    /// The message that `key` has created, if any.
    pub(super) fn find_nonce(&self, key: Option<AuthorNonce>) -> Option<MessageId> {
        let AuthorNonce { author_id, nonce } = key.filter(|_| !self.nonces.is_empty())?;
        self.nonces.get(&(author_id.into(), nonce.into())).copied()
    }

    pub(super) fn insert_nonce(&mut self, AuthorNonce { author_id, nonce }: AuthorNonce, id: MessageId) {
        self.nonces.insert((author_id.into(), nonce.into()), id);
    }

    /// The stored messages that a command with `keys` needs, in order.
    fn list_message_ids<'a>(&self, keys: ReadKeys<'a>) -> impl Iterator<Item = MessageId> + use<'a> {
        keys.message_ids.iter().copied().chain(self.find_nonce(keys.nonce))
    }

    /// Whether a command with `keys` must wait for a later batch, because its first message was not fetched.
    pub(super) fn is_deferred(&self, keys: ReadKeys) -> bool {
        self.list_message_ids(keys).next().is_some_and(|id| self.messages.is_deferred(id))
    }

    /// Loads the nonces, messages and reactions of `keys`. Only the writer of `channel` may call this.
    pub(super) async fn load(&mut self, channel: &SharedChannel, keys: &[ReadKeys<'_>]) -> Result<()> {
        self.load_nonces(channel, keys.iter().filter_map(|keys| keys.nonce).collect()).await?;
        let message_ids: Vec<_> = keys.iter().flat_map(|&keys| self.list_message_ids(keys)).collect();
        if !message_ids.is_empty() {
            self.messages = channel.fetch_messages(message_ids).await?;
            self.load_reactions(channel, keys.iter().filter_map(|keys| keys.reaction).collect()).await?;
        }
        Ok(())
    }

    async fn load_nonces(&mut self, channel: &SharedChannel, mut keys: Vec<AuthorNonce<'_>>) -> Result<()> {
        let now = self.now;
        // The filter has the nonces of this ownership epoch. That is enough once those of earlier ones have expired.
        let may_have_inherited = nonces::is_recent(channel.with_state(|state| state.inherited_head)?, now)
            && channel.ownership.start_time.elapsed() < NONCE_WINDOW * 2;
        keys.retain(|key| {
            let fingerprint = compute_fingerprint((&channel.id, key.author_id, key.nonce));
            channel.context.nonces.insert(fingerprint) || may_have_inherited
        });
        if keys.is_empty() {
            return Ok(());
        }
        let keys: HashMap<_, _> =
            keys.into_iter().map(|key| (self.hash_key.hash_nonce(key.author_id, key.nonce), key)).collect();
        let read_period = |period| {
            let row_keys = keys.keys().map(|&hash| NonceRow::create_key(&channel.id, period, hash));
            channel.context.storage.get(row_keys.collect())
        };
        let period = nonces::get_period(now);
        for rows in try_join_all([read_period(period - 1), read_period(period)]).await? {
            for NonceRow { hash_high, hash_low, message_id, .. } in decode_rows(&rows)? {
                if nonces::is_recent(MessageId(message_id), now) {
                    self.insert_nonce(keys[&KeyedHash { high: hash_high, low: hash_low }], MessageId(message_id));
                }
            }
        }
        Ok(())
    }

    /// Reads which of `reactions` exist. Their messages must be in `self.messages` already.
    pub(super) async fn load_reactions(&mut self, channel: &SharedChannel, reactions: Vec<Reaction<'_>>) -> Result<()> {
        let mut keys = HashMap::<_, Vec<_>>::default();
        channel.with_state(|state| {
            for Reaction { message_id: id, emoji, user_id } in reactions {
                if let Some(message) = self.messages.get(id).filter(|_| state.reactors.get(id).is_none())
                    && (keys.contains_key(&id) || !message.decode(&channel.id, id)?.reactions.is_empty())
                {
                    let emoji = Emoji::identity(emoji);
                    let key = ReactorRow::key(&channel.id, state.header.generation, id.0, &emoji, user_id);
                    keys.entry(id).or_default().push(key);
                }
            }
            Result::<()>::Ok(())
        })??;
        for rows in try_join_all(keys.into_values().map(|keys| channel.context.storage.get(keys))).await? {
            let rows = decode_rows::<ReactorRow>(&rows)?.into_iter();
            self.reactions.extend(rows.map(|row| ReactionKey::new(MessageId(row.message_id), row.emoji, row.user_id)));
        }
        Ok(())
    }
}
