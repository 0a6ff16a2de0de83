//! The records of one channel that an import commits together, and their sizes.

use serde::{Deserialize, Serialize};
use throng_model::{MessageId, MessageRecord, Metadata, ReactionsRecord, Record, Timestamp, UserId};

use crate::channel::{
    command::MAX_BATCH_MESSAGE_READS,
    reactor_sets::ReactionKey,
    transaction::{INDEX_ROW_BYTES, estimate_message_bytes, estimate_row_bytes},
};

/// A batch takes no more records once its rows have this size.
const MAX_ROW_BYTES: usize = 3 << 20;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ImportBatch {
    /// Applied if the channel has none.
    pub metadata: Option<Metadata>,
    pub messages: Vec<MessageRecord>,
    pub reactions: Vec<ReactionsRecord>,
    /// An exported cursor in the future, whose message may have been deleted. The channel's head is raised to it.
    pub min_head: MessageId,
    /// When the export that the records are from began, if they are from one.
    pub exported_at: Option<Timestamp>,
    /// An upper bound on the size of the rows.
    pub row_bytes: usize,
    /// The sum of [`Self::estimate_bytes`] over the records.
    pub memory_bytes: usize,
}

fn get_text_bytes(message: &MessageRecord) -> usize {
    let metadata = message.metadata.as_ref().map_or("", Metadata::as_stored);
    message.content.len() + metadata.len() + message.external_id.as_ref().map_or(0, String::len)
}

impl ImportBatch {
    /// The memory of the parsed `record`.
    pub(crate) fn get_record_bytes(record: &Record) -> usize {
        let get_list_bytes =
            |ids: &Vec<UserId>| ids.capacity() * size_of::<UserId>() + ids.iter().map(|id| id.len()).sum::<usize>();
        size_of::<Record>()
            + match record {
                Record::Channel(channel) => channel.metadata.as_stored().len(),
                Record::Message(message) => get_text_bytes(message) + get_list_bytes(&message.mentions),
                Record::Reactions(reactions) => get_list_bytes(&reactions.user_ids),
                Record::Member(_) | Record::Export(_) | Record::End(_) => 0,
            }
    }

    /// The memory that `record` needs from its parsing until its commit.
    pub(crate) fn estimate_bytes(record: &Record) -> usize {
        Self::get_record_bytes(record)
            + match record {
                Record::Channel(channel) => estimate_row_bytes(channel.metadata.as_stored().len()),
                Record::Message(message) => {
                    let MessageRecord { channel_id, author_id, mentions, .. } = message;
                    estimate_message_bytes(channel_id, author_id, get_text_bytes(message), mentions)
                }
                Record::Reactions(ReactionsRecord { channel_id, emoji, user_ids, .. }) => {
                    let get_row_bytes =
                        |user_id: &UserId| estimate_row_bytes(channel_id.len() + emoji.len() + user_id.len());
                    user_ids.iter().map(|user_id| 2 * get_row_bytes(user_id) + size_of::<ReactionKey>()).sum()
                }
                Record::Member(member) => 3 * estimate_row_bytes(member.channel_id.len() + member.user_id.len()),
                Record::Export(_) | Record::End(_) => 0,
            }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.row_bytes >= MAX_ROW_BYTES || self.reactions.len() >= MAX_BATCH_MESSAGE_READS
    }

    /// Adds `record`. A member's record only raises `min_head`.
    pub(crate) fn add_record(&mut self, record: Record) {
        self.memory_bytes += Self::estimate_bytes(&record);
        match record {
            Record::Channel(channel) if self.metadata.as_ref().is_none_or(Metadata::is_empty) => {
                self.metadata = Some(channel.metadata);
            }
            Record::Message(message) => {
                self.row_bytes += get_text_bytes(&message) + (2 + 2 * message.mentions.len()) * INDEX_ROW_BYTES;
                self.messages.push(message);
            }
            Record::Reactions(reactions) => {
                self.row_bytes += (1 + 2 * reactions.user_ids.len()) * INDEX_ROW_BYTES;
                self.reactions.push(reactions);
            }
            Record::Member(member) => self.min_head = self.min_head.max(member.last_read_id.unwrap_or_default()),
            _ => {}
        }
    }
}
