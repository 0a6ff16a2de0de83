use serde::{Deserialize, Serialize};
use throng_model::{
    ChannelId, Emoji, Error, EventKind, MessageId, ReactionChange, Result, UserId, limits::EMOJI_PER_MESSAGE,
};
use throng_store::LabeledCount;

use crate::{
    channel::{
        command::Command,
        read_set::{Reaction, ReadKeys},
        reader::ChannelReader,
        request::{ChannelWrite, impl_slot_request},
        transaction::ChannelTransaction,
    },
    events::ChangeEvent,
};

/// Adds or removes a user's reaction.
#[derive(Serialize, Deserialize)]
pub struct SetReaction {
    /// The channel.
    pub channel_id: ChannelId,
    /// The message.
    pub message_id: MessageId,
    /// The emoji.
    pub emoji: Emoji,
    /// The user who reacts.
    pub user_id: UserId,
    /// Whether the reaction exists afterwards.
    pub is_present: bool,
}

impl_slot_request!(SetReaction -> ());

impl ChannelWrite for SetReaction {}

impl SetReaction {
    async fn run(self, channel: ChannelReader) -> Result<()> {
        channel.submit(self).await
    }
}

impl Command for SetReaction {
    type Response = ();

    fn get_read_keys(&self) -> ReadKeys<'_> {
        let reaction = Reaction { message_id: self.message_id, emoji: &self.emoji, user_id: &self.user_id };
        ReadKeys {
            message_ids: std::slice::from_ref(&self.message_id),
            reaction: Some(reaction),
            ..ReadKeys::default()
        }
    }

    fn execute(self, transaction: &mut ChannelTransaction) -> Result<()> {
        let Self { channel_id, message_id, emoji, user_id, is_present } = self;
        if is_present {
            transaction.admit_user(&user_id)?;
        } else if transaction.find_message(message_id).is_none() {
            return Ok(());
        }
        let message = transaction.get_message(message_id)?;
        let old = message.decode(transaction.channel_id, message_id)?;
        let identity = Emoji::identity(&emoji);
        if transaction.has_reaction(message_id, &identity, &user_id) == is_present {
            return Ok(());
        }
        let mut new = old.clone();
        let reaction = get_or_insert_count(&mut new.reactions, &emoji, &identity)?;
        let increment = if is_present { 1 } else { -1 };
        reaction.total = reaction.total.saturating_add_signed(increment);
        reaction.listed = reaction.listed.saturating_add_signed(increment);
        let count = reaction.total;
        let emoji = Emoji::trusted(reaction.label);
        new.reactions.retain(|reaction| reaction.total > 0);
        transaction.replace_message(&old, Some(&new));
        transaction.set_reaction(message_id, &identity, &user_id, is_present);
        let kind = if is_present { EventKind::ReactionAdded } else { EventKind::ReactionRemoved };
        let change = ReactionChange { channel_id, message_id, emoji, user_id, count };
        transaction.events.push(ChangeEvent::Reaction(kind, change));
        Ok(())
    }
}

/// Returns the count of an emoji, and inserts it if the limit allows. It keeps the spelling that was used first.
pub(super) fn get_or_insert_count<'c, 'a>(
    counts: &'c mut Vec<LabeledCount<'a>>,
    spelling: &'a str,
    identity: &str,
) -> Result<&'c mut LabeledCount<'a>> {
    let is_match = |count: &LabeledCount| count.label == spelling || Emoji::identity(count.label) == identity;
    if let Some(index) = counts.iter().position(is_match) {
        return Ok(&mut counts[index]);
    }
    if counts.len() >= EMOJI_PER_MESSAGE {
        return Err(Error::limit(format!(
            "`emoji`: a message can have {EMOJI_PER_MESSAGE} different ones; use one that it has"
        )));
    }
    Ok(counts.push_mut(LabeledCount { label: spelling, total: 0, listed: 0 }))
}
