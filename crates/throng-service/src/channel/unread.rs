//! Unread and mention counts. They are computed from a cursor on each request, so a retry cannot count twice, a delete
//! removes its mention, and mentioning everyone is one row.

use std::sync::LazyLock;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use throng_model::{
    MessageId, UserId,
    limits::{BADGE_COUNT, OWN_MESSAGES_PASSED},
};

use crate::{
    fingerprint::Digest,
    history::{HeapSize, TailBuffer, list_mention_targets},
    json::EncodedJson,
    schema::{EVERYONE, MessageRow},
};

/// The most messages that a count examines: its limit, plus the user's own that it skips.
pub(super) const MAX_SUMMARIES: usize = BADGE_COUNT + OWN_MESSAGES_PASSED;
/// Past this many targets, the cached mentions are cleared.
const MAX_MENTION_TARGETS: usize = 16_384;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct UnreadQuery {
    pub user_id: UserId,
    pub generation: u64,
    pub cursor: MessageId,
    pub with_last_message: bool,
}

/// A member's unread state in one channel.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct UnreadCounts {
    pub last_message_id: Option<MessageId>,
    pub unread_count: u32,
    pub mention_count: u32,
    pub last_message: Option<EncodedJson>,
}

/// The data that counts are computed from.
pub(super) struct UnreadIndex {
    /// The newest messages, which suffice for most cursors.
    pub summaries: TailBuffer<MessageSummary>,
    /// Whether a count has needed all [`MAX_SUMMARIES`] summaries, which are then kept.
    pub is_extended: bool,
    /// For cursors below the summaries: the newest mentions of some targets, by the target's digest.
    mentions: HashMap<Digest, TailBuffer<AuthorHash>>,
    mention_bytes: usize,
}

/// The digests of a message's author and mention targets.
pub(super) struct MessageSummary {
    author: Digest,
    targets: Box<[Digest]>,
}

/// The digest of a mention's author.
pub(super) struct AuthorHash(pub Digest);

/// What must be read from the store before a count can be made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MissingData {
    Summaries,
    MentionsOfUser,
    MentionsOfEveryone,
}

impl MessageSummary {
    pub(super) fn new(row: &MessageRow) -> Self {
        Self { author: Digest::new(row.author_id), targets: list_mention_targets(row).map(Digest::new).collect() }
    }
}

impl HeapSize for MessageSummary {
    fn heap_bytes(&self) -> usize {
        size_of_val(&*self.targets)
    }
}

impl HeapSize for AuthorHash {
    fn heap_bytes(&self) -> usize {
        0
    }
}

impl Default for UnreadIndex {
    fn default() -> Self {
        Self { summaries: TailBuffer::new(), is_extended: false, mentions: HashMap::default(), mention_bytes: 0 }
    }
}

/// How many mentions of `target` a count can need. Only those of everyone can be a user's own.
pub(super) fn get_required_mention_count(target: &str) -> usize {
    if target == EVERYONE { MAX_SUMMARIES } else { BADGE_COUNT }
}

impl UnreadIndex {
    pub(super) fn bytes(&self) -> usize {
        self.summaries.bytes()
            + self.mentions.capacity() * size_of::<(Digest, TailBuffer<AuthorHash>)>()
            + self.mention_bytes
    }

    /// Applies the change of the message `id` from `old` to `new`.
    pub(super) fn apply_change<'a>(
        &mut self,
        id: MessageId,
        old: Option<&MessageRow<'a>>,
        new: Option<&MessageRow<'a>>,
    ) {
        self.summaries.set(id, new.map(MessageSummary::new));
        for (row, is_mention) in [(old, false), (new, true)] {
            let Some(row) = row.filter(|_| !self.mentions.is_empty()) else { continue };
            for target in list_mention_targets(row) {
                let Some(buffer) = self.mentions.get_mut(&Digest::new(target)) else { continue };
                self.mention_bytes -= buffer.bytes();
                buffer.set(id, is_mention.then(|| AuthorHash(Digest::new(row.author_id))));
                buffer.trim(get_required_mention_count(target), usize::MAX);
                self.mention_bytes += buffer.bytes();
            }
        }
    }

    pub(super) fn trim(&mut self, tail_messages: usize) {
        self.summaries.trim(if self.is_extended { MAX_SUMMARIES } else { tail_messages }, usize::MAX);
    }

    /// Call this before loading more targets.
    pub(super) fn clear_mentions_if_full(&mut self) {
        if self.mentions.len() > MAX_MENTION_TARGETS {
            (self.mentions, self.mention_bytes) = (HashMap::default(), 0);
        }
    }

    pub(super) fn insert_mentions(&mut self, target: &str, buffer: TailBuffer<AuthorHash>) {
        self.mention_bytes += buffer.bytes();
        self.mention_bytes -= self.mentions.insert(Digest::new(target), buffer).map_or(0, |old| old.bytes());
    }

    /// Returns the unread and mention counts of `user_id` above `cursor`, or the data that is missing for them.
    pub(super) fn count_above(&self, user_id: &str, cursor: MessageId) -> Result<UnreadCounts, Vec<MissingData>> {
        static EVERYONE_DIGEST: LazyLock<Digest> = LazyLock::new(|| Digest::new(EVERYONE));
        let user = Digest::new(user_id);
        let everyone = *EVERYONE_DIGEST;
        let mut unread = 0;
        let mut mentions = 0;
        for (_, summary) in self.summaries.iter_above(cursor).filter(|(_, summary)| summary.author != user) {
            unread += 1;
            mentions += usize::from(summary.targets.iter().any(|&target| target == user || target == everyone));
        }
        if !self.summaries.covers_above(cursor) && mentions < BADGE_COUNT {
            let get_mentions = |key, required_count| {
                self.mentions.get(&key).filter(|buffer| buffer.covers_above(cursor) || buffer.len() >= required_count)
            };
            let (user_mentions, everyone_mentions) =
                (get_mentions(user, BADGE_COUNT), get_mentions(everyone, MAX_SUMMARIES));
            let needs_summaries = unread < BADGE_COUNT && self.summaries.len() < MAX_SUMMARIES;
            let (Some(user_mentions), Some(everyone_mentions), false) =
                (user_mentions, everyone_mentions, needs_summaries)
            else {
                let requirements = [
                    (needs_summaries, MissingData::Summaries),
                    (user_mentions.is_none(), MissingData::MentionsOfUser),
                    (everyone_mentions.is_none(), MissingData::MentionsOfEveryone),
                ];
                return Err(requirements
                    .into_iter()
                    .filter_map(|(is_missing, data)| is_missing.then_some(data))
                    .collect());
            };
            let additional_mentions = everyone_mentions
                .iter_above(cursor)
                .filter(|(id, author)| author.0 != user && user_mentions.get(*id).is_none());
            mentions = user_mentions.iter_above(cursor).len() + additional_mentions.take(BADGE_COUNT).count();
        }
        // Every mention is unread, even where the count of unread messages has stopped among the user's own.
        let unread_count = unread.max(mentions).min(BADGE_COUNT) as u32;
        Ok(UnreadCounts { unread_count, mention_count: mentions.min(BADGE_COUNT) as u32, ..UnreadCounts::default() })
    }
}
