//! The index rows that are derived from a message or a reaction. Only this module writes and deletes them.

use throng_model::MessageId;
use throng_store::{Key, WriteBatch};

use crate::schema::{EVERYONE, MentionRow, MessageRow, PinRow, ReactorRow, UserMentionRow, UserReactionRow};

/// One generation of one channel: the first columns of most keys.
#[derive(Clone, Copy)]
pub(crate) struct ChannelGeneration<'a> {
    pub channel_id: &'a str,
    pub generation: u64,
}

/// The targets that `row` mentions, except its own author.
pub(crate) fn list_mention_targets<'a>(row: &MessageRow<'a>) -> impl Iterator<Item = &'a str> {
    let users = row.mentions.iter().copied().filter(|&user| user != row.author_id);
    users.chain(row.mention_everyone.then_some(EVERYONE))
}

impl ChannelGeneration<'_> {
    pub(crate) fn get_message_key(self, bucket: MessageId, id: MessageId) -> Key {
        MessageRow::key(self.channel_id, self.generation, bucket.0, id.0)
    }

    /// Updates the mention and pin rows of the message `id`, which changes from `old` to `new`.
    pub(crate) fn update_indexes(
        self,
        batch: &mut WriteBatch,
        id: MessageId,
        old: Option<&MessageRow>,
        new: Option<&MessageRow>,
    ) {
        let Self { channel_id, generation } = self;
        let message_id = id.0;
        let has_same_mentions =
            old.zip(new).is_some_and(|(old, new)| list_mention_targets(old).eq(list_mention_targets(new)));
        if !has_same_mentions {
            for target in old.into_iter().flat_map(list_mention_targets) {
                self.delete_mention(batch, id, target);
            }
            if let Some(row) = new {
                for target in list_mention_targets(row) {
                    batch.put(&MentionRow { channel_id, generation, target, message_id, author_id: row.author_id });
                    if target != EVERYONE {
                        batch.put(&UserMentionRow { user_id: target, channel_id, generation, message_id });
                    }
                }
            }
        }
        match (old.is_some_and(|row| row.pinned), new.is_some_and(|row| row.pinned)) {
            (false, true) => batch.put(&PinRow { channel_id, generation, message_id }),
            (true, false) => batch.delete(&PinRow::key(channel_id, generation, message_id)),
            _ => {}
        }
    }

    /// Removes the index rows of the mention of `target` by the message `id`.
    pub(crate) fn delete_mention(self, batch: &mut WriteBatch, id: MessageId, target: &str) {
        batch.delete(&MentionRow::key(self.channel_id, self.generation, target, id.0));
        if target != EVERYONE {
            batch.delete(&UserMentionRow::key(target, self.channel_id, self.generation, id.0));
        }
    }

    /// Writes or removes both rows of a reaction. `emoji` is without variation selectors.
    pub(crate) fn set_reaction(
        self,
        batch: &mut WriteBatch,
        id: MessageId,
        emoji: &str,
        user_id: &str,
        is_present: bool,
    ) {
        let Self { channel_id, generation } = self;
        let message_id = id.0;
        if is_present {
            batch.put(&ReactorRow { channel_id, generation, message_id, emoji, user_id });
            batch.put(&UserReactionRow { user_id, channel_id, generation, message_id, emoji });
        } else {
            batch.delete(&ReactorRow::key(channel_id, generation, message_id, emoji, user_id));
            batch.delete(&UserReactionRow::key(user_id, channel_id, generation, message_id, emoji));
        }
    }
}
