//! An uncommitted batch: changes on top of a channel's state, and the rows that they produce. It does no I/O.
//!
//! A command only sets the new value of a message. Its bucket and its index rows are derived here.

use foldhash::HashMap;
use throng_cluster::MemoryLimiters;
use throng_model::{Channel, ChannelId, Code, Error, EventKind, MessageId, Metadata, Result, UserId};
use throng_store::{RawRow, WriteBatch};

use super::{
    author_buckets::hash_author_bucket,
    delta::{MessageChange, StateDelta},
    header::ChannelHeader,
    reactor_sets::{ReactionKey, hash_reactor},
    read_set::ReadSet,
    state::ChannelState,
};
use crate::{
    erasure::{ErasureFence, UserGuard},
    events::ChangeEvent,
    history::{
        BeforeImages, Bucket, ChannelGeneration, EncodedMessage, MAX_UNFLUSHED_BYTES, MAX_UNFLUSHED_MESSAGES,
        UnflushedCounts, WRITE_COPIES,
    },
    json::{EncodedJson, UNRESERVED_BYTES},
    schema::{AuthorBucketRow, BucketRow, MessageRow},
};

/// A batch takes no more commands at this size, which keeps its log row far below what a database rejects.
const MAX_BATCH_BYTES: usize = 2 << 20;
/// An upper bound on the size of one index row in a batch.
pub(super) const INDEX_ROW_BYTES: usize = 450;

/// The size of a row in a batch, besides its text.
const ROW_OVERHEAD_BYTES: usize = 32;

/// The size of the rows at which a batch takes no more commands.
pub(super) fn get_max_batch_bytes(memory: &MemoryLimiters) -> usize {
    MAX_BATCH_BYTES.min(memory.queued.capacity() / 16)
}

/// The memory that a commit needs for one row whose key and value have `text_bytes` of text.
pub(super) fn estimate_row_bytes(text_bytes: usize) -> usize {
    WRITE_COPIES * (ROW_OVERHEAD_BYTES + text_bytes)
}

/// The memory that a commit needs for a new message whose content and metadata have `text_bytes`.
pub(super) fn estimate_message_bytes(
    channel_id: &str,
    author_id: &str,
    text_bytes: usize,
    mentions: &[UserId],
) -> usize {
    let value_bytes = text_bytes + mentions.iter().map(|user_id| user_id.len() + 2).sum::<usize>();
    let key_bytes = channel_id.len() + author_id.len();
    let mention_row_bytes: usize =
        mentions.iter().map(|user_id| 2 * estimate_row_bytes(key_bytes + user_id.len())).sum();
    // The encoded message, its row, its author-to-bucket row and its mention rows.
    value_bytes + estimate_row_bytes(key_bytes + value_bytes) + estimate_row_bytes(key_bytes) + mention_row_bytes
}

/// The memory of a send or an edit, with its response.
pub(super) fn estimate_message_command_bytes(
    channel_id: &str,
    author_id: &str,
    content: &str,
    mentions: &[UserId],
    metadata: Option<&Metadata>,
) -> usize {
    let text_bytes = content.len() + metadata.map_or(0, |json| json.as_stored().len());
    estimate_message_bytes(channel_id, author_id, text_bytes, mentions) + text_bytes.min(UNRESERVED_BYTES)
}

pub(crate) fn new_message_not_found_error(id: MessageId) -> Error {
    Error::new(Code::NotFound, format!("this channel has no message {id}"))
}

/// A batch that is ready to commit.
pub(super) struct PreparedCommit {
    pub batch: WriteBatch,
    pub delta: StateDelta,
    pub events: Vec<ChangeEvent>,
    pub before_images: BeforeImages,
    /// The memory that it holds while it is committed.
    pub memory_bytes: usize,
    /// An erasure of any user whose id it stores waits until these are dropped.
    pub user_guards: Vec<UserGuard>,
}

pub(super) struct ChannelTransaction<'a> {
    pub channel_id: &'a ChannelId,
    pub state: &'a ChannelState,
    pub read_set: ReadSet,
    pub batch: WriteBatch,
    pub events: Vec<ChangeEvent>,
    pub delta: StateDelta,
    /// The before-images of the message rows that `batch` changes directly.
    pub before_images: BeforeImages,
    pub memory: &'a MemoryLimiters,
    fence: &'a ErasureFence,
    user_guards: Vec<UserGuard>,
    /// The encodings of unchanged messages, which all the responses of the batch share.
    encoded_messages: HashMap<MessageId, EncodedJson>,
    bucket_weight: u64,
    /// Whether a bucket has changed other than by an append to the newest.
    must_flush_counts: bool,
    /// The size of the rows that [`Self::prepare`] will add.
    pending_bytes: usize,
}

impl<'a> ChannelTransaction<'a> {
    pub(super) fn new(
        channel_id: &'a ChannelId,
        state: &'a ChannelState,
        read_set: ReadSet,
        memory: &'a MemoryLimiters,
        fence: &'a ErasureFence,
        bucket_weight: u64,
    ) -> Self {
        let delta = StateDelta { head: state.header.head, unflushed: state.unflushed, ..StateDelta::default() };
        Self {
            channel_id,
            state,
            read_set,
            batch: WriteBatch::default(),
            events: Vec::new(),
            delta,
            before_images: BeforeImages::new(),
            memory,
            fence,
            user_guards: Vec::new(),
            encoded_messages: HashMap::default(),
            bucket_weight,
            must_flush_counts: false,
            pending_bytes: 0,
        }
    }

    /// Discards every change.
    pub(super) fn roll_back(&mut self) {
        let read_set = ReadSet::new(self.read_set.now, self.read_set.hash_key);
        *self = Self::new(self.channel_id, self.state, read_set, self.memory, self.fence, self.bucket_weight);
    }

    /// Allows this batch to store `user_id`. Fails with `conflict` if that user is being erased.
    pub(super) fn admit_user(&mut self, user_id: &UserId) -> Result<()> {
        self.user_guards.push(self.fence.admit_write(user_id)?);
        Ok(())
    }

    /// Allows this batch to store those of `mentions` who are not being erased, and returns them.
    pub(super) fn admit_mentions<'m>(&mut self, mentions: &'m [UserId]) -> Vec<&'m str> {
        mentions.iter().filter(|user_id| self.admit_user(user_id).is_ok()).map(UserId::as_str).collect()
    }

    pub(super) fn channel(&self) -> ChannelGeneration<'a> {
        ChannelGeneration { channel_id: self.channel_id, generation: self.state.header.generation }
    }

    pub(super) fn is_full(&self) -> bool {
        self.batch.as_bytes().len() + self.pending_bytes >= get_max_batch_bytes(self.memory)
    }

    /// Encodes `row` for a response. This can fail with `overloaded`, so call it before changing the transaction.
    pub(super) fn encode_response(&self, row: &MessageRow) -> Result<EncodedJson> {
        EncodedJson::from(row).reserve(&self.memory.responses)
    }

    /// Encodes the current state of a message, once for the whole batch.
    pub(super) fn encode_shared(&mut self, row: &MessageRow) -> Result<EncodedJson> {
        if let Some(json) = self.encoded_messages.get(&MessageId(row.id)) {
            return Ok(json.clone());
        }
        let json = self.encode_response(row)?;
        self.encoded_messages.insert(MessageId(row.id), json.clone());
        Ok(json)
    }

    pub(super) fn header(&self) -> &ChannelHeader {
        self.delta.header.as_ref().unwrap_or(&self.state.header)
    }

    /// Returns the header for changing, and marks its row to be written.
    pub(super) fn header_mut(&mut self) -> &mut ChannelHeader {
        self.delta.header.get_or_insert_with(|| self.state.header.clone())
    }

    pub(super) fn mark_in_use(&mut self) {
        if !self.header().in_use {
            self.header_mut().in_use = true;
        }
    }

    /// Makes later sends get ids above `id`.
    pub(super) fn raise_head(&mut self, id: MessageId) {
        if id > self.delta.head {
            self.delta.head = id;
            self.header_mut().in_use = true;
        }
    }

    /// The channel without this batch's messages, but with its current metadata.
    pub(super) fn to_channel(&self) -> Channel {
        Channel { metadata: self.header().metadata.clone(), ..self.state.as_header_view().to_channel(self.channel_id) }
    }

    /// The current value of the message `id`. It must be new in this batch, or be in the read set.
    pub(super) fn find_message(&self, id: MessageId) -> Option<EncodedMessage> {
        self.delta
            .messages
            .get(&id)
            .map_or_else(|| self.read_set.messages.get(id), |change| change.new.as_ref())
            .cloned()
    }

    /// Like [`Self::find_message`], but fails with `not_found`.
    pub(super) fn get_message(&self, id: MessageId) -> Result<EncodedMessage> {
        self.find_message(id).ok_or_else(|| new_message_not_found_error(id))
    }

    /// Whether a reaction exists now. It must be in the read set. `emoji` has no variation selectors.
    pub(super) fn has_reaction(&self, id: MessageId, emoji: &str, user_id: &str) -> bool {
        let key = ReactionKey::new(id, emoji, user_id);
        self.delta.reactions.get(&key).copied().unwrap_or_else(|| match self.state.reactors.get(id) {
            Some(reactors) => reactors.contains(&hash_reactor(emoji, user_id)),
            None => self.read_set.reactions.contains(&key),
        })
    }

    /// Writes or deletes the rows of a reaction. The caller updates the message's count.
    pub(super) fn set_reaction(&mut self, id: MessageId, emoji: &str, user_id: &str, is_present: bool) {
        self.delta.reactions.insert(ReactionKey::new(id, emoji, user_id), is_present);
        self.channel().set_reaction(&mut self.batch, id, emoji, user_id, is_present);
    }

    pub(super) fn add_message_event(&mut self, kind: EventKind, row: &MessageRow, message: EncodedJson) {
        self.events.push(ChangeEvent::Message { kind, author_id: UserId::trusted(row.author_id), message });
    }

    /// Adds a message that does not exist.
    pub(super) fn insert_message(&mut self, row: &MessageRow) {
        let id = MessageId(row.id);
        let message = EncodedMessage::new(row);
        let is_append = id > self.delta.head;
        let start = match self.find_bucket(id) {
            Some((start, bucket)) if !is_append || bucket.written_weight < self.bucket_weight => start,
            None if !is_append => MessageId::ZERO,
            _ => id,
        };
        self.must_flush_counts |=
            !is_append || self.state.buckets.get_newest().is_none_or(|(newest, _)| newest != start);
        self.bucket_mut(start).add_message(message.bytes().len());
        self.delta.unflushed.message_count += 1;
        self.delta.unflushed.bytes += message.bytes().len();
        self.delta.head = self.delta.head.max(id);
        self.put_author_bucket_index(row.author_id, start);
        self.mark_in_use();
        if is_append {
            self.delta.changes.has_appends = true;
        } else {
            self.record_change(id, start);
        }
        self.pending_bytes += message.bytes().len() + (1 + 2 * row.mentions.len()) * INDEX_ROW_BYTES;
        self.delta.messages.insert(id, MessageChange { bucket: start, old: None, new: Some(message) });
    }

    /// Replaces the message whose current value is `old`, or deletes it.
    pub(super) fn replace_message(&mut self, old: &MessageRow, new: Option<&MessageRow>) {
        let id = MessageId(old.id);
        let message = new.map(EncodedMessage::new);
        self.encoded_messages.remove(&id);
        let (start, _) = self.find_bucket(id).expect("a message that exists is in a bucket");
        if new.is_none() {
            let bucket = self.bucket_mut(start);
            bucket.message_count = bucket.message_count.saturating_sub(1);
            self.must_flush_counts = true;
            if id == self.delta.head {
                // A load could not derive the head from the remaining messages, so the header is written.
                self.header_mut();
            }
        }
        self.record_change(id, start);
        let get_row_bytes = |message: &Option<EncodedMessage>| {
            message.as_ref().map_or(0, |message| message.bytes().len()) + INDEX_ROW_BYTES
        };
        if new.is_none_or(|new| new.mentions != old.mentions) {
            self.pending_bytes += 2 * (old.mentions.len() + new.map_or(0, |new| new.mentions.len())) * INDEX_ROW_BYTES;
        }
        self.pending_bytes += get_row_bytes(&message);
        match self.delta.messages.get_mut(&id) {
            Some(change) => self.pending_bytes -= get_row_bytes(&std::mem::replace(&mut change.new, message)),
            None => {
                _ = self.delta.messages.insert(
                    id,
                    MessageChange { bucket: start, old: self.read_set.messages.get(id).cloned(), new: message },
                )
            }
        }
    }

    /// Writes the author-to-bucket row, unless it is known to be stored.
    pub(super) fn put_author_bucket_index(&mut self, author_id: &str, bucket: MessageId) {
        let digest = hash_author_bucket(bucket, author_id);
        if !self.state.author_buckets.is_stored(digest) && self.delta.author_buckets.insert(digest) {
            let ChannelGeneration { channel_id, generation } = self.channel();
            self.batch.put(&AuthorBucketRow { user_id: author_id, channel_id, generation, bucket: bucket.0 });
        }
    }

    pub(super) fn bucket_mut(&mut self, start: MessageId) -> &mut Bucket {
        let get_committed = || {
            self.state
                .buckets
                .find_bucket(start)
                .filter(|&(bucket_start, _)| bucket_start == start)
                .unwrap_or_default()
                .1
        };
        self.delta.buckets.entry(start).or_insert_with(get_committed)
    }

    /// Marks the row of every changed bucket to be written.
    pub(super) fn flush_bucket_counts(&mut self) {
        self.must_flush_counts = true;
    }

    /// Records a change other than an append to the message `id`, whose bucket begins at `start`.
    fn record_change(&mut self, id: MessageId, start: MessageId) {
        if id >= self.state.tail.floor() {
            self.delta.changes.has_tail_changes = true;
        } else {
            self.delta.changes.buckets.insert(start);
        }
    }

    fn find_bucket(&self, id: MessageId) -> Option<(MessageId, Bucket)> {
        let changed = self.delta.buckets.range(..=id).next_back().map(|(&start, &bucket)| (start, bucket));
        // If both have the same start, `max_by_key` returns the changed one.
        self.state.buckets.find_bucket(id).into_iter().chain(changed).max_by_key(|&(start, _)| start)
    }

    /// Derives the remaining rows, and returns everything that the commit needs.
    pub(super) fn prepare(mut self) -> Result<PreparedCommit> {
        let channel @ ChannelGeneration { channel_id, generation } = self.channel();
        let mut message_bytes = 0;
        for (&id, change) in &self.delta.messages {
            let key = channel.get_message_key(change.bucket, id);
            if !self.delta.changes.is_append_only() {
                self.before_images.insert(key.as_bytes().into(), change.old.clone());
            }
            message_bytes += change.old.iter().chain(&change.new).map(|message| message.bytes().len()).sum::<usize>();
            match &change.new {
                // No id above the head has been used.
                Some(new) if id > self.state.header.head => {
                    self.batch.put_new_raw(RawRow { key: key.as_bytes(), value: new.bytes() });
                }
                Some(new) => self.batch.put_raw(RawRow { key: key.as_bytes(), value: new.bytes() }),
                None => self.batch.delete(&key),
            }
            let [old, new] = change.decode(channel_id, id)?;
            channel.update_indexes(&mut self.batch, id, old.as_ref(), new.as_ref());
        }

        let UnflushedCounts { message_count, bytes } = self.delta.unflushed;
        // A load counts unflushed messages by their size, which an edit would change.
        let may_have_edits = message_count > 0 && !self.delta.changes.is_append_only();
        if self.must_flush_counts
            || may_have_edits
            || message_count >= MAX_UNFLUSHED_MESSAGES
            || bytes >= MAX_UNFLUSHED_BYTES
        {
            if let Some((newest, _)) = self.state.buckets.get_newest().filter(|_| message_count > 0) {
                self.bucket_mut(newest);
            }
            self.delta.unflushed = UnflushedCounts::default();
            for (start, &Bucket { message_count: live, written_weight: written }) in &self.delta.buckets {
                let row = BucketRow {
                    channel_id,
                    generation,
                    start: start.0,
                    live,
                    written,
                    counted_through: self.delta.head.0,
                };
                if live > 0 {
                    self.batch.put(&row)
                } else {
                    self.batch.delete(&BucketRow::key(channel_id, generation, start.0))
                }
            }
        }

        if let Some(header) = &mut self.delta.header {
            header.head = self.delta.head;
            header.put_row(channel_id, &mut self.batch);
        }
        let memory_bytes = message_bytes + WRITE_COPIES * self.batch.as_bytes().len();
        let Self { batch, delta, events, before_images, user_guards, .. } = self;
        Ok(PreparedCommit { batch, delta, events, before_images, memory_bytes, user_guards })
    }
}
