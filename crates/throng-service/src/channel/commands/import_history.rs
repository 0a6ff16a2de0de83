//! The scan for stored messages runs outside the writer, under the channel's import lock. Only imports insert below the
//! head, so the writer has to scan only what was sent meanwhile.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use throng_model::{
    ChannelId, Emoji, Imported, MessageId, MessageRecord, Metadata, ReactionsRecord, Result, Timestamp, UserId,
};

use super::{set_pinned::increment_pin_count, set_reaction::get_or_insert_count, update_channel::set_metadata};
use crate::{
    channel::{
        command::ExclusiveCommand,
        import::{ExistingIds, ImportBatch, get_id_range},
        read_set::Reaction,
        reader::ChannelReader,
        request::impl_slot_request,
        transaction::ChannelTransaction,
        writer::ChannelWriter,
    },
    erasure::ErasedUsers,
    events::ChangeEvent,
    history::retry_if_expired,
    response::report_partial_write,
    schema::MessageRow,
};

/// Adds the records of `batch` that the channel lacks, and changes none that it has.
#[derive(Serialize, Deserialize)]
pub(crate) struct ImportHistory {
    pub channel_id: ChannelId,
    pub batch: Arc<ImportBatch>,
}

impl_slot_request!(ImportHistory -> Imported, TIMEOUT_MULTIPLIER: u32 = 10);

impl ImportHistory {
    async fn run(mut self, channel: ChannelReader) -> Result<Imported> {
        let lookup = channel.context.erasures.find_erased_users(self.batch.collect_user_ids(), self.batch.exported_at);
        let erased_users = Arc::new(lookup.await?);
        if erased_users.is_empty() {
            return self.run_steps(&channel, &erased_users).await;
        }
        let (batch, skipped) = self.batch.remove_erased_data(&erased_users);
        self.batch = Arc::new(batch);
        Ok(skipped.merge_result(self.run_steps(&channel, &erased_users).await?))
    }

    async fn run_steps(&self, channel: &ChannelReader, erased_users: &Arc<ErasedUsers>) -> Result<Imported> {
        let mut total = Imported::default();
        let mut result = self.submit_first_step(channel, erased_users).await?;
        loop {
            result = match result {
                StepResult::Blocked(ids) => {
                    channel.wait_for_orphan_removal(&ids).await?;
                    self.submit_first_step(channel, erased_users).await?
                }
                StepResult::Committed { imported, next_reaction_index } => {
                    total.ids.extend(imported.ids);
                    total.added += imported.added;
                    total.skipped.extend(imported.skipped);
                    if next_reaction_index == self.batch.reactions.len() {
                        return Ok(total);
                    }
                    let step = ImportStep {
                        batch: self.batch.clone(),
                        erased_users: erased_users.clone(),
                        existing_ids: None,
                        first_reaction_index: next_reaction_index,
                    };
                    channel.submit_exclusive(step).await.map_err(report_partial_write)?
                }
            };
        }
    }

    async fn submit_first_step(&self, channel: &ChannelReader, erased_users: &Arc<ErasedUsers>) -> Result<StepResult> {
        let _import_guard = channel.import_lock.lock().await;
        let existing_ids = retry_if_expired(|| async {
            // This also waits for the commit of an earlier import whose caller has cancelled.
            channel.wait_for_writer().await?;
            let mut existing_ids = ExistingIds::new(&self.batch.messages, &channel.context.memory.responses)?;
            existing_ids.scan_to_head(channel).await.map(|()| existing_ids)
        })
        .await?;
        let step = ImportStep {
            batch: self.batch.clone(),
            erased_users: erased_users.clone(),
            existing_ids: Some(existing_ids),
            first_reaction_index: 0,
        };
        channel.submit_exclusive(step).await
    }
}

/// One commit of a batch. The first has its metadata and messages, and each has as many reaction records as fit.
struct ImportStep {
    batch: Arc<ImportBatch>,
    /// Held until the commit ends, even if the caller has cancelled, so that an erasure waits for it.
    erased_users: Arc<ErasedUsers>,
    /// Set in the first step.
    existing_ids: Option<ExistingIds>,
    first_reaction_index: usize,
}

enum StepResult {
    Committed {
        imported: Imported,
        next_reaction_index: usize,
    },
    /// Nothing was written, because deleted messages with these ids still have reactors.
    Blocked(Vec<MessageId>),
}

impl ExclusiveCommand for ImportStep {
    type Response = StepResult;

    fn estimate_bytes(&self) -> usize {
        self.batch.memory_bytes
    }

    async fn execute(mut self, writer: &ChannelWriter<'_>) -> Result<StepResult> {
        let _erased_users = self.erased_users.clone();
        let records = &self.batch.reactions[self.first_reaction_index..];
        let mut read_set = writer.create_read_set();
        let load_read_set = async {
            if let Some(existing_ids) = &mut self.existing_ids {
                existing_ids.scan_to_head(writer.channel).await?;
            }
            let message_ids = records.iter().map(|record| record.message_id).collect();
            read_set.messages = writer.channel.fetch_messages(message_ids).await?;
            let mut reactions = Vec::new();
            for &ReactionsRecord { message_id, ref emoji, ref user_ids, .. } in records {
                reactions.extend(user_ids.iter().map(|user_id| Reaction { message_id, emoji, user_id }));
            }
            read_set.load_reactions(writer.channel, reactions).await
        };
        writer.read_with_timeout(load_read_set).await?;

        let mut changed_buckets = Vec::new();
        let commit = writer.commit(read_set, |transaction| {
            let result = self.import_records(transaction);
            changed_buckets.extend(transaction.delta.buckets.keys().copied());
            Ok(result)
        });
        let result = commit.await?;
        for bucket in changed_buckets {
            // The import is committed, and the next one into this bucket splits it.
            if let Err(error) = writer.split_oversized_bucket(bucket).await {
                tracing::warn!(%error, %bucket, "cannot split an oversized bucket");
            }
        }
        Ok(result)
    }
}

impl ImportStep {
    fn import_records(self, transaction: &mut ChannelTransaction) -> StepResult {
        let Self { batch, existing_ids, first_reaction_index, .. } = self;
        let mut imported = existing_ids.map(|ids| import_messages(transaction, &batch, ids)).unwrap_or_default();
        let is_inserted = |id: &MessageId| transaction.delta.messages.contains_key(id);
        let orphaned_ids = transaction.state.header.orphans.message_ids.iter().copied();
        let blocked_ids: Vec<_> = orphaned_ids.filter(is_inserted).collect();
        if !blocked_ids.is_empty() {
            transaction.roll_back();
            return StepResult::Blocked(blocked_ids);
        }

        let mut next_reaction_index = first_reaction_index;
        while (next_reaction_index == first_reaction_index || !transaction.is_full())
            && let Some(record) = batch.reactions.get(next_reaction_index)
            && !transaction.read_set.messages.is_deferred(record.message_id)
        {
            if let Err(error) = import_reactions(transaction, record) {
                let channel_id = transaction.channel_id;
                imported.skipped.push(format!("reactions to message {} in `{channel_id}`: {error}", record.message_id));
            }
            next_reaction_index += 1;
        }
        if !transaction.delta.changes.is_empty() {
            // History has changed below ids that pollers and subscribers may have passed.
            transaction.events.push(ChangeEvent::Reset);
            transaction.flush_bucket_counts();
        }
        StepResult::Committed { imported, next_reaction_index }
    }
}

/// The last message of the batch that has a given `created_at` and no id of its own.
#[derive(Clone, Copy)]
struct PreviousMessage {
    id: MessageId,
    /// Whether it was inserted above all the stored messages of its millisecond.
    is_highest: bool,
}

fn import_messages(transaction: &mut ChannelTransaction, batch: &ImportBatch, mut existing: ExistingIds) -> Imported {
    let mut imported = Imported::default();
    if let Some(metadata) = &batch.metadata {
        transaction.mark_in_use();
        if transaction.header().metadata.is_empty() {
            set_metadata(transaction, metadata.clone());
        }
    }

    // A new message gets an id above the stored ones of its millisecond, unless a later record with its `created_at` is
    // among those. In that case it was deleted once, and is inserted into its former gap.
    let highest_ids = existing.highest_ids.clone();
    let stored_records = batch.messages.iter().enumerate().filter(|(_, message)| existing.find_id(message).is_some());
    let last_stored_indexes: HashMap<_, _> =
        stored_records.map(|(index, message)| (message.created_at, index)).collect();
    let explicit_ids: HashSet<_> = batch.messages.iter().filter_map(|message| message.id).collect();
    let mut previous_messages = HashMap::<_, PreviousMessage>::default();
    for (index, message) in batch.messages.iter().enumerate() {
        let stored_id = existing.find_id(message);
        let fills_gap = last_stored_indexes.get(&message.created_at).is_some_and(|&last| last > index);
        let id = stored_id.or(message.id).unwrap_or_else(|| {
            let lower_id = match previous_messages.get(&message.created_at) {
                Some(previous) if fills_gap || previous.is_highest => Some(previous.id),
                _ if fills_gap => None,
                _ => message.created_at.and_then(|time| *highest_ids.get(&time.as_millis())?),
            };
            let mut id = existing.find_free_id(lower_id.unwrap_or_default().next().max(get_id_range(message).0));
            while explicit_ids.contains(&id) {
                id = existing.find_free_id(id.next());
            }
            id
        });
        if message.id.is_none() {
            let is_highest = stored_id.is_none() && !fills_gap;
            previous_messages.insert(message.created_at, PreviousMessage { id, is_highest });
        }
        if stored_id.is_none() {
            let mut row = create_row(id, message);
            if row.pinned
                && let Err(error) = increment_pin_count(transaction)
            {
                imported.skipped.push(format!("the pin of message {id} in `{}`: {error}", transaction.channel_id));
                row.pinned = false;
            }
            transaction.insert_message(&row);
            existing.add_row(&row);
            imported.added += 1;
        }
        imported.ids.push(id);
    }
    transaction.raise_head(batch.min_head);
    imported
}

fn import_reactions(transaction: &mut ChannelTransaction, record: &ReactionsRecord) -> Result<()> {
    let id = record.message_id;
    let message = transaction.get_message(id)?;
    let old = message.decode(transaction.channel_id, id)?;
    let identity = Emoji::identity(&record.emoji);
    let mut new = old.clone();
    let reaction = get_or_insert_count(&mut new.reactions, &record.emoji, &identity)?;
    for user_id in &record.user_ids {
        if !transaction.has_reaction(id, &identity, user_id) {
            transaction.set_reaction(id, &identity, user_id, true);
            reaction.listed += 1;
        }
    }
    // A user who is listed now may be one who was only counted before.
    reaction.total = reaction.total.max(reaction.listed).max(record.count.unwrap_or_default().into());
    new.reactions.retain(|reaction| reaction.total > 0);
    if new != old {
        transaction.replace_message(&old, Some(&new));
    }
    Ok(())
}

fn create_row(id: MessageId, message: &MessageRecord) -> MessageRow<'_> {
    MessageRow {
        channel_id: &message.channel_id,
        id: id.0,
        author_id: &message.author_id,
        content: &message.content,
        reply_to: message.reply_to.unwrap_or_default().0,
        mentions: message.mentions.iter().map(UserId::as_str).collect(),
        mention_everyone: message.mention_everyone,
        metadata: message.metadata.as_ref().map_or("", Metadata::as_stored),
        edited_at: message.edited_at.map(Timestamp::as_millis),
        version: message.version.into(),
        pinned: message.pinned,
        external_id: message.external_id.as_deref().unwrap_or_default(),
        created_at: message.created_at.map(Timestamp::as_millis).filter(|&millis| millis != id.time().as_millis()),
        ..MessageRow::default()
    }
}
