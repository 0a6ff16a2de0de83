//! Removes the data of erased users from an import batch.

use foldhash::{HashMap, HashSet};
use throng_model::{ErasedCounts, Imported, MessageId, MessageRecord, ReactionsRecord, Timestamp, UserId};

use super::batch::ImportBatch;
use crate::erasure::ErasedUsers;

/// What [`ImportBatch::remove_erased_data`] has removed.
#[derive(Default)]
pub(in crate::channel) struct SkippedRecords {
    counts: ErasedCounts,
    /// For each message of the original batch, the id to report if it was removed.
    skipped_ids: Vec<Option<MessageId>>,
}

impl ImportBatch {
    /// The authors, the mentioned users and the reactors.
    pub(in crate::channel) fn collect_user_ids(&self) -> HashSet<&UserId> {
        let in_messages = self.messages.iter().flat_map(|message| message.mentions.iter().chain([&message.author_id]));
        in_messages.chain(self.reactions.iter().flat_map(|record| &record.user_ids)).collect()
    }

    /// Returns a copy without the messages, mentions and reactions that `erased_users` has erased.
    pub(in crate::channel) fn remove_erased_data(&self, erased_users: &ErasedUsers) -> (Self, SkippedRecords) {
        let mut skipped = SkippedRecords::default();
        let mut messages = Vec::new();
        for message in &self.messages {
            let time = message.created_at.or(message.id.map(MessageId::time)).unwrap_or(Timestamp::MIN);
            let is_erased = erased_users.is_erased(&message.author_id, time);
            skipped.skipped_ids.push(is_erased.then(|| message.id.unwrap_or_default()));
            if is_erased {
                skipped.counts.messages += 1;
                continue;
            }
            let mentions = list_retained_users(&message.mentions, erased_users, time);
            skipped.counts.mentions += (message.mentions.len() - mentions.len()) as u64;
            messages.push(MessageRecord { mentions, ..message.clone() });
        }

        let skipped_ids: HashSet<_> = skipped.skipped_ids.iter().flatten().copied().collect();
        let mut reactions = Vec::new();
        // An export gives an emoji's `count` only in the last of its lines.
        let mut removed_counts = HashMap::default();
        for record in &self.reactions {
            if skipped_ids.contains(&record.message_id) {
                skipped.counts.reactions += record.user_ids.len() as u64;
                continue;
            }
            let user_ids = list_retained_users(&record.user_ids, erased_users, record.message_id.time());
            let removed_count = (record.user_ids.len() - user_ids.len()) as u32;
            skipped.counts.reactions += u64::from(removed_count);
            let total_removed = removed_counts.entry((record.message_id, &record.emoji)).or_insert(0);
            *total_removed += removed_count;
            let count = record.count.map(|count| count.saturating_sub(*total_removed));
            if !user_ids.is_empty() || count > Some(0) {
                reactions.push(ReactionsRecord { user_ids, count, ..record.clone() });
            }
        }
        (Self { messages, reactions, metadata: self.metadata.clone(), ..*self }, skipped)
    }
}

fn list_retained_users(user_ids: &[UserId], erased_users: &ErasedUsers, time: Timestamp) -> Vec<UserId> {
    user_ids.iter().filter(|user_id| !erased_users.is_erased(user_id, time)).cloned().collect()
}

impl SkippedRecords {
    /// Converts the result of the filtered batch to that of the original one.
    pub(in crate::channel) fn merge_result(self, imported: Imported) -> Imported {
        let mut stored_ids = imported.ids.into_iter();
        let ids = self.skipped_ids.into_iter().filter_map(|id| id.or_else(|| stored_ids.next())).collect();
        Imported { ids, erased: self.counts, ..imported }
    }
}
