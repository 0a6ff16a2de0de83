//! The part of a channel that is in memory. Writes update it, so a write causes no cache miss.

use throng_cluster::MemoryLimiter;
use throng_model::{MessageId, Result};

use super::{
    author_buckets::AuthorBuckets,
    delta::StateDelta,
    header::ChannelHeader,
    header_state::HeaderView,
    reactor_sets::{DIGEST_ENTRY_BYTES, ReactorSets},
    unread::{UnreadCounts, UnreadIndex, UnreadQuery},
    versions::CacheVersions,
};
use crate::{
    history::{BucketIndex, EncodedMessage, Snapshot, TailBuffer, UndoLog, UnflushedCounts},
    schema::MessageRow,
};

/// The most bytes of messages in a tail buffer.
pub(super) const MAX_TAIL_BYTES: usize = 1 << 20;

pub(super) struct ChannelState {
    pub header: ChannelHeader,
    pub buckets: BucketIndex,
    pub unflushed: UnflushedCounts,
    /// The newest messages.
    pub tail: TailBuffer<EncodedMessage>,
    pub unread: UnreadIndex,
    pub reactors: ReactorSets,
    pub author_buckets: AuthorBuckets,
    pub undo_log: UndoLog,
    /// The head when the state was loaded. Every nonce that an earlier owner wrote is for a message at or below it.
    pub inherited_head: MessageId,
    pub versions: CacheVersions,
}

fn has_listed_reactors(row: Option<&MessageRow>) -> bool {
    row.is_some_and(|row| row.reactions.iter().any(|reaction| reaction.listed > 0))
}

impl ChannelState {
    /// The state of a channel whose tail, if it has messages, is not loaded yet.
    pub(super) fn new(header: ChannelHeader, buckets: BucketIndex) -> Self {
        let mut state = Self {
            inherited_head: header.head,
            header,
            buckets,
            unflushed: UnflushedCounts::default(),
            tail: TailBuffer::new(),
            unread: UnreadIndex::default(),
            reactors: ReactorSets::default(),
            author_buckets: AuthorBuckets::default(),
            undo_log: UndoLog::default(),
            versions: CacheVersions::new(),
        };
        if !state.has_messages_below_tail() {
            state.tail.extend_older(Vec::new(), true);
            state.unread.summaries.extend_older(Vec::new(), true);
        }
        state
    }

    pub(super) fn has_messages_below_tail(&self) -> bool {
        self.buckets.message_count() > self.tail.len() as u64
    }

    /// False once deletes have emptied the tail, until it is loaded again.
    pub(super) fn is_readable(&self) -> bool {
        self.tail.len() > 0 || !self.has_messages_below_tail()
    }

    /// The state must be readable.
    pub(super) fn as_header_view(&self) -> HeaderView<'_> {
        HeaderView { header: &self.header, newest: self.tail.last() }
    }

    pub(super) fn get_newest_id(&self) -> Option<MessageId> {
        self.as_header_view().get_newest_id()
    }

    /// Creates a snapshot of the stored messages that is consistent with this state.
    pub(super) fn create_snapshot(&self) -> Snapshot {
        self.undo_log.create_snapshot(self.header.generation)
    }

    /// Returns `None` if data must be loaded first, and `Some(Ok(None))` if the query's generation has ended.
    pub(super) fn count_unread(
        &self,
        channel_id: &str,
        query: &UnreadQuery,
        limiter: &MemoryLimiter,
    ) -> Option<Result<Option<UnreadCounts>>> {
        let count_messages = || self.unread.count_above(&query.user_id, query.cursor).ok();
        self.as_header_view().count_unread(channel_id, query, limiter, count_messages)
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.header.metadata.as_stored().len()
            + self.buckets.bytes()
            + self.tail.bytes()
            + self.unread.bytes()
            + self.reactors.heap_bytes()
            + self.versions.heap_bytes()
            + self.author_buckets.capacity() * DIGEST_ENTRY_BYTES
            + 64
    }

    /// Applies the `delta` of a batch that is durable.
    pub(super) fn apply(&mut self, channel_id: &str, delta: StateDelta, tail_messages: usize) -> Result<()> {
        let StateDelta { header, head, messages, buckets, unflushed, reactions, author_buckets, changes } = delta;
        match header {
            Some(header) if header.generation != self.header.generation => {
                *self = Self { inherited_head: self.inherited_head, ..Self::new(header, BucketIndex::default()) };
            }
            Some(header) => self.header = header,
            None => {}
        }
        self.header.head = head;
        self.buckets.update(&buckets);
        self.versions.record_changes(&changes, &self.buckets, self.tail.floor());
        self.unflushed = unflushed;
        self.author_buckets.record_writes(author_buckets);

        for (id, change) in messages {
            let [old, new] = change.decode(channel_id, id)?;
            self.unread.apply_change(id, old.as_ref(), new.as_ref());
            match (has_listed_reactors(old.as_ref()), has_listed_reactors(new.as_ref())) {
                (false, true) => self.reactors.insert_empty(id),
                (true, false) => self.reactors.remove(id),
                _ => {}
            }
            if new.is_none() {
                self.reactors.cancel_loads(id);
            }
            self.tail.set(id, change.new.clone());
        }
        reactions.iter().for_each(|(key, &is_present)| self.reactors.apply_reaction(key, is_present));
        self.tail.trim(tail_messages, MAX_TAIL_BYTES);
        self.unread.trim(tail_messages);
        Ok(())
    }
}
