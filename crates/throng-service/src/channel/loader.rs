//! Loads a channel's state from the store. Only its writer does, so no write can commit between a read and its use.

use std::collections::BTreeMap;

use foldhash::HashSet;
use futures_util::{StreamExt, TryStreamExt, stream};
use throng_cluster::{decode_first_row, decode_rows};
use throng_model::{MessageId, Result};
use throng_store::RangeQuery;

use super::{
    entry::MAX_CONCURRENT_READS,
    header::ChannelHeader,
    header_state::{HeaderState, StoredIndex},
    state::{ChannelState, MAX_TAIL_BYTES},
    unread::{AuthorHash, MAX_SUMMARIES, MessageSummary, MissingData, UnreadQuery, get_required_mention_count},
    writer::ChannelWriter,
};
use crate::{
    fingerprint::Digest,
    history::{
        Bucket, BucketIndex, MAX_UNFLUSHED_MESSAGES, ScanPlan, ScanResult, TailBuffer, decode_message,
        decode_message_id,
    },
    schema::{BucketRow, ChannelRow, EVERYONE, MentionRow},
};

impl ChannelWriter<'_> {
    /// Loads the header and the newest message. The full state must not be loaded.
    pub(super) async fn ensure_header_loaded(&self) -> Result<()> {
        if self.lock_header_state_mut().is_some() {
            return Ok(());
        }
        let index = self.load_index().await?;
        // An interrupted removal of reactors resumes only with the full state.
        if !index.header.orphans.is_empty() {
            return self.load_full_state(index).await;
        }
        // A bucket's row is written with its first message and deleted with its last, so the newest message is in the
        // newest bucket, whether or not the row counts it.
        let plan = ScanPlan::descending(&index.buckets, MessageId::MAX, 1).ignore_bucket_counts();
        let channel = self.channel.at_generation(index.header.generation);
        let newest = plan.read(&self.channel.context.storage, channel, MAX_TAIL_BYTES).await?.to_messages()?.pop();
        *self.lock_header_state_mut() = Some(Box::new(HeaderState::new(index, newest)));
        Ok(())
    }

    /// Loads the state, or refills the tail buffer if deletes have shortened it.
    pub(super) async fn ensure_loaded(&self) -> Result<()> {
        let capacity = self.channel.context.tail_messages;
        if self.channel.lock_state().is_none() {
            let loaded_index = self.lock_header_state_mut().as_ref().map(|state| state.index.clone());
            let index = match loaded_index {
                Some(index) => index,
                None => self.load_index().await?,
            };
            return self.load_full_state(index).await;
        }
        let plan = {
            let state = self.state();
            let is_short = state.tail.len() * 5 < capacity * 4 && state.tail.bytes() < MAX_TAIL_BYTES / 2;
            if !(is_short && state.has_messages_below_tail()) {
                return Ok(());
            }
            ScanPlan::descending(&state.buckets, state.tail.floor().previous(), capacity - state.tail.len())
        };
        match self.scan_messages(plan, MAX_TAIL_BYTES / 2).await {
            Ok(result) => {
                let state = &mut *self.state_mut();
                self.extend_tail(state, &result)?;
                state.versions.record_tail_extension(&state.buckets, state.tail.floor());
                Ok(())
            }
            // A short tail still serves every command.
            Err(_) if self.state().is_readable() => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Runs `plan` on the current generation.
    pub(super) async fn scan_messages(&self, plan: ScanPlan, max_bytes: usize) -> Result<ScanResult> {
        let channel = self.channel.at_generation(self.state().header.generation);
        plan.read(&self.channel.context.storage, channel, max_bytes).await
    }

    async fn load_index(&self) -> Result<StoredIndex> {
        let storage = &self.channel.context.storage;
        let rows = storage.get(vec![ChannelRow::key(&self.channel.id)]).await?;
        let header = decode_first_row(&rows)?.as_ref().map(ChannelHeader::from_row).unwrap_or_default();
        if !header.in_use {
            return Ok(StoredIndex { header, ..StoredIndex::default() });
        }

        let channel = self.channel.at_generation(header.generation);
        let rows = storage.read(RangeQuery::new(BucketRow::partition(channel.channel_id, channel.generation))).await?;
        let rows = decode_rows::<BucketRow>(&rows)?;
        let to_entry =
            |row: &BucketRow| (MessageId(row.start), Bucket { message_count: row.live, written_weight: row.written });
        let mut buckets = BucketIndex::default();
        buckets.update(&rows.iter().map(to_entry).collect());
        let counted_through = MessageId(rows.last().map_or(0, |row| row.counted_through));
        Ok(StoredIndex { header, buckets, counted_through })
    }

    /// Loads the full state, which replaces the header state.
    async fn load_full_state(&self, index: StoredIndex) -> Result<()> {
        let state = self.load_tail(index).await?;
        *self.lock_state_mut() = Some(state);
        *self.lock_header_state_mut() = None;
        Ok(())
    }

    /// Reads the newest messages, and adds those that the newest bucket's row does not count to its counts.
    async fn load_tail(&self, StoredIndex { header, buckets, counted_through }: StoredIndex) -> Result<ChannelState> {
        let storage = &self.channel.context.storage;
        let tail_messages = self.channel.context.tail_messages;
        let channel = self.channel.at_generation(header.generation);
        let mut state = ChannelState::new(header, buckets);
        let Some((start, mut newest_bucket)) = state.buckets.get_newest() else { return Ok(state) };

        let plan = ScanPlan::descending(&state.buckets, MessageId::MAX, tail_messages.max(MAX_UNFLUSHED_MESSAGES));
        let result = plan.ignore_bucket_counts().read(storage, channel, MAX_TAIL_BYTES).await?;
        for raw in result.iter() {
            let id = decode_message_id(raw)?;
            state.header.head = state.header.head.max(id);
            if id > counted_through {
                newest_bucket.add_message(raw.value.len());
                state.unflushed.message_count += 1;
                state.unflushed.bytes += raw.value.len();
            }
        }
        state.buckets.update(&BTreeMap::from([(start, newest_bucket)]));
        state.inherited_head = state.header.head;
        self.extend_tail(&mut state, &result)?;
        state.tail.trim(tail_messages, MAX_TAIL_BYTES);
        state.unread.trim(tail_messages);
        Ok(state)
    }

    /// Adds `result`, the messages directly below the tail, to the tail and to the summaries that do not cover them.
    fn extend_tail(&self, state: &mut ChannelState, result: &ScanResult) -> Result<()> {
        let messages = result.to_messages()?;
        let summaries = self.summarize_below(state.unread.summaries.floor(), result)?;
        let is_complete =
            !result.is_truncated || (state.tail.len() + messages.len()) as u64 >= state.buckets.message_count();
        if state.unread.summaries.floor() <= state.tail.floor() {
            state.unread.summaries.extend_older(summaries, is_complete);
        }
        state.tail.extend_older(messages, is_complete);
        Ok(())
    }

    fn summarize_below(&self, floor: MessageId, result: &ScanResult) -> Result<Vec<(MessageId, MessageSummary)>> {
        let mut summaries = Vec::with_capacity(result.len());
        for raw in result.iter() {
            let id = decode_message_id(raw)?;
            if id < floor {
                summaries.push((id, MessageSummary::new(&decode_message(&self.channel.id, id, raw.value)?)));
            }
        }
        Ok(summaries)
    }

    /// Loads the summaries and mentions that `queries` need and the state lacks.
    pub(super) async fn load_unread_data(&self, queries: Vec<&UnreadQuery>) -> Result<()> {
        let mut needs_summaries = false;
        let mut targets = HashSet::default();
        self.state_mut().unread.clear_mentions_if_full();
        for query in queries {
            for missing in self.state().unread.count_above(&query.user_id, query.cursor).err().unwrap_or_default() {
                match missing {
                    MissingData::Summaries => needs_summaries = true,
                    MissingData::MentionsOfUser => _ = targets.insert(query.user_id.to_string()),
                    MissingData::MentionsOfEveryone => _ = targets.insert(EVERYONE.to_owned()),
                }
            }
        }
        if needs_summaries {
            self.load_summaries().await?;
        }
        self.load_mentions(targets).await
    }

    /// Extends the summaries to the most that a count can need.
    async fn load_summaries(&self) -> Result<()> {
        self.state_mut().unread.is_extended = true;
        loop {
            let (floor, plan) = {
                let state = self.state();
                let summaries = &state.unread.summaries;
                if summaries.len() >= MAX_SUMMARIES || summaries.covers_above(MessageId::ZERO) {
                    return Ok(());
                }
                let floor = summaries.floor();
                (floor, ScanPlan::descending(&state.buckets, floor.previous(), MAX_SUMMARIES - summaries.len()))
            };
            let result = self.scan_messages(plan, MAX_TAIL_BYTES).await?;
            let summaries = self.summarize_below(floor, &result)?;
            self.state_mut().unread.summaries.extend_older(summaries, !result.is_truncated);
        }
    }

    /// Reads the newest mentions of each of `targets`.
    async fn load_mentions(&self, targets: HashSet<String>) -> Result<()> {
        let generation = self.state().header.generation;
        let load_target = |target: String| async move {
            let limit = get_required_mention_count(&target);
            let query = RangeQuery::new(MentionRow::partition(&self.channel.id, generation, &target)).limit(limit);
            let rows = self.channel.context.storage.read(query).await?;
            let to_entry = |row: MentionRow| (MessageId(row.message_id), AuthorHash(Digest::new(row.author_id)));
            let mut mentions = TailBuffer::new();
            mentions.extend_older(decode_rows(&rows)?.into_iter().map(to_entry).collect(), rows.len() < limit);
            self.state_mut().unread.insert_mentions(&target, mentions);
            Ok(())
        };
        stream::iter(targets).map(load_target).buffer_unordered(MAX_CONCURRENT_READS).try_collect().await
    }
}
