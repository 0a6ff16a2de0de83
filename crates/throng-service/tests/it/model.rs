//! The reference model: a simple, slow implementation of the API.

use std::collections::{BTreeMap, BTreeSet};

use throng_model::{
    Anchor, ChannelId, EditMessage, Emoji, Message, MessageId, Metadata, Page, Reaction, ReadState, UserId,
    ViewerReaction, Window,
};

#[derive(Default)]
pub(crate) struct Channel {
    pub in_use: bool,
    pub metadata: Metadata,
    pub messages: BTreeMap<MessageId, Message>,
    /// (message, emoji without variation selectors, user).
    pub reactors: BTreeSet<(MessageId, String, UserId)>,
    pub cursors: BTreeMap<UserId, MessageId>,
    /// The highest id that was ever used.
    pub head: MessageId,
}

fn strip_variation_selectors(emoji: &str) -> String {
    emoji.replace('\u{fe0f}', "")
}

impl Channel {
    pub(crate) fn get_newest_id(&self) -> Option<MessageId> {
        self.messages.keys().next_back().copied()
    }

    pub(crate) fn add_message(&mut self, message: Message) {
        (self.in_use, self.head) = (true, self.head.max(message.id));
        self.messages.entry(message.id).or_insert(message);
    }

    pub(crate) fn delete_message(&mut self, id: MessageId) {
        self.messages.remove(&id);
        self.reactors.retain(|reactor| reactor.0 != id);
    }

    /// Returns the edited message, and whether its content changed.
    pub(crate) fn edit_message(&mut self, id: MessageId, edit: EditMessage) -> Option<(&mut Message, bool)> {
        let message = self.messages.get_mut(&id)?;
        let before = message.clone();
        message.content = edit.content.unwrap_or(before.content.clone());
        message.mentions = edit.mentions.unwrap_or(before.mentions.clone());
        message.mention_everyone = edit.mention_everyone.unwrap_or(before.mention_everyone);
        message.metadata = edit.metadata.unwrap_or(before.metadata.clone());
        message.version += u32::from(*message != before);
        let content_changed = message.content != before.content;
        Some((message, content_changed))
    }

    pub(crate) fn set_reaction(&mut self, id: MessageId, emoji: &Emoji, user: &UserId, is_added: bool) {
        let Some(message) = self.messages.get_mut(&id) else { return };
        let reactor = (id, strip_variation_selectors(emoji), user.clone());
        if !(if is_added { self.reactors.insert(reactor) } else { self.reactors.remove(&reactor) }) {
            return;
        }
        match message
            .reactions
            .iter_mut()
            .find(|reaction| strip_variation_selectors(&reaction.emoji) == strip_variation_selectors(emoji))
        {
            Some(reaction) if is_added => reaction.count += 1,
            Some(reaction) => reaction.count -= 1,
            None => message.reactions.push(Reaction { emoji: emoji.clone(), count: 1 }),
        }
        message.reactions.retain(|reaction| reaction.count > 0);
    }

    pub(crate) fn list_reactors(&self, id: MessageId, emoji: &str) -> Vec<UserId> {
        self.reactors
            .iter()
            .filter(|reactor| reactor.0 == id && reactor.1 == strip_variation_selectors(emoji))
            .map(|reactor| reactor.2.clone())
            .collect()
    }

    pub(crate) fn erase_user(&mut self, user: &UserId) {
        for (id, emoji, _) in self.reactors.clone().into_iter().filter(|reactor| reactor.2 == *user) {
            self.set_reaction(id, &Emoji::trusted(&emoji), user, false);
        }
        for message in self.messages.clone().into_values().filter(|message| message.author_id == *user) {
            self.delete_message(message.id);
        }
        self.messages.values_mut().for_each(|message| message.mentions.retain(|mention| mention != user));
        self.cursors.remove(user);
    }

    pub(crate) fn get_page(&self, Window { anchor, limit }: Window, viewer: Option<&UserId>) -> Page {
        let all: Vec<_> = self.messages.values().collect();
        let count_below = |id| all.iter().filter(|message| message.id < id).count();
        let count_through = |id| all.iter().filter(|message| message.id <= id).count();
        let (start, end) = match anchor {
            Anchor::Newest => (all.len().saturating_sub(limit), all.len()),
            Anchor::Before(id) => (count_below(id).saturating_sub(limit), count_below(id)),
            Anchor::After(id) => (count_through(id), all.len().min(count_through(id) + limit)),
            Anchor::Around(id) => {
                (count_through(id).saturating_sub(limit - limit / 2), all.len().min(count_through(id) + limit / 2))
            }
        };
        let messages: Vec<_> = all[start..end].iter().rev().map(|&message| message.clone()).collect();
        let viewer_reactions = viewer.map(|viewer| {
            let all = messages
                .iter()
                .flat_map(|message| message.reactions.iter().map(|reaction| (message.id, reaction.emoji.clone())));
            let own = all
                .filter(|(id, emoji)| self.reactors.contains(&(*id, strip_variation_selectors(emoji), viewer.clone())));
            own.map(|(message_id, emoji)| ViewerReaction { message_id, emoji }).collect()
        });
        Page { messages, has_older: start > 0, has_newer: end < all.len(), viewer_reactions }
    }

    pub(crate) fn get_read_state(
        &self,
        channel_id: &ChannelId,
        user: &UserId,
        with_last_message: bool,
    ) -> Option<ReadState> {
        let &last_read_id = self.cursors.get(user)?;
        let unread =
            || self.messages.values().filter(|message| message.id > last_read_id && message.author_id != *user);
        Some(ReadState {
            channel_id: channel_id.clone(),
            last_read_id,
            last_message_id: self.get_newest_id(),
            unread_count: unread().count().min(100) as u32,
            mention_count: unread()
                .filter(|message| message.mention_everyone || message.mentions.contains(user))
                .count()
                .min(100) as u32,
            last_message: self.messages.values().next_back().filter(|_| with_last_message).cloned(),
        })
    }
}
