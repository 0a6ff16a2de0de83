//! Messages, and the requests that write them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{ChannelId, Cursor, Emoji, MessageId, Metadata, Nonce, Result, Timestamp, UserId, is_default, limits};

/// A stored message. Fields after `created_at` are omitted when they are empty, false or zero.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Message {
    /// Its id, which orders it in the channel.
    pub id: MessageId,
    /// The channel that it is in.
    pub channel_id: ChannelId,
    /// The author.
    pub author_id: UserId,
    /// The text, byte for byte as it was sent.
    #[schema(example = "hi")]
    pub content: String,
    /// When it was sent.
    pub created_at: Timestamp,
    /// When its content last changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub edited_at: Option<Timestamp>,
    /// The number of edits that have changed it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: u32,
    /// The message that it replies to, which need not exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reply_to: Option<MessageId>,
    /// The users whose mention count it increments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mentions: Vec<UserId>,
    /// Whether it increments every member's mention count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mention_everyone: bool,
    /// Whether it is pinned.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pinned: bool,
    /// Its reactions, in the order that each emoji was first used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reactions: Vec<Reaction>,
    /// Caller-defined JSON, such as attachments and embeds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: Metadata,
    /// Its id in the system that it was imported from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub external_id: Option<String>,
}

/// The number of users who reacted to a message with one emoji.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Reaction {
    /// The emoji, as it was first sent.
    pub emoji: Emoji,
    /// The number of users.
    #[schema(example = 3)]
    pub count: u64,
}

/// A new message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SendMessage {
    /// The author.
    pub author_id: UserId,
    /// The text, of up to 128 KiB. It may be empty.
    #[schema(example = "hi")]
    pub content: String,
    /// A send that repeats this author's nonce in this channel within 10 minutes stores nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nonce: Option<Nonce>,
    /// The message that it replies to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reply_to: Option<MessageId>,
    /// The users that it mentions.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schema(max_items = 1000)]
    #[serde(deserialize_with = "crate::limits::deserialize_list")]
    pub mentions: Vec<UserId>,
    /// Whether it mentions every member.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mention_everyone: bool,
    /// Caller-defined JSON.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: Option<Metadata>,
}

impl SendMessage {
    /// A message with only `author_id` and `content`.
    pub fn new(author_id: UserId, content: impl Into<String>) -> Self {
        let content = content.into();
        Self {
            author_id,
            content,
            nonce: None,
            reply_to: None,
            mentions: vec![],
            mention_everyone: false,
            metadata: None,
        }
    }

    /// Rejects a message that exceeds a limit.
    pub fn validate(&self) -> Result<()> {
        validate_body(&self.content, &self.mentions, self.metadata.as_ref())
    }
}

/// A change to a message. Each field that is present replaces that field's entire value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EditMessage {
    /// The new text. A different one sets `edited_at`.
    #[serde(skip_serializing_if = "is_default")]
    #[schema(example = "hello")]
    pub content: Option<String>,
    /// The users that it now mentions.
    #[serde(skip_serializing_if = "is_default")]
    #[schema(max_items = 1000)]
    #[serde(deserialize_with = "crate::limits::deserialize_optional_list")]
    pub mentions: Option<Vec<UserId>>,
    /// Whether it now mentions every member.
    #[serde(skip_serializing_if = "is_default")]
    pub mention_everyone: Option<bool>,
    /// The new metadata; `{}` removes it.
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: Option<Metadata>,
    /// Applies the edit only if the message is at this version.
    #[serde(skip_serializing_if = "is_default")]
    pub if_version: Option<u32>,
}

impl EditMessage {
    /// Rejects an edit that exceeds a limit.
    pub fn validate(&self) -> Result<()> {
        let content = self.content.as_deref().unwrap_or_default();
        validate_body(content, self.mentions.as_deref().unwrap_or_default(), self.metadata.as_ref())
    }
}

pub(crate) fn validate_body(content: &str, mentions: &[UserId], metadata: Option<&Metadata>) -> Result<()> {
    limits::at_most("content", content.len(), limits::CONTENT_BYTES, "bytes")?;
    limits::items("mentions", mentions)?;
    metadata.map_or(Ok(()), Metadata::validate)
}

/// Messages to delete together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BulkDelete {
    /// Their ids. An id with no message is ignored.
    #[schema(max_items = 1000)]
    #[serde(deserialize_with = "crate::limits::deserialize_list")]
    pub ids: Vec<MessageId>,
}

/// One page of a list of messages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MessageList {
    /// The messages.
    pub messages: Vec<Message>,
    /// The cursor of the next page. It is omitted on the last page.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next_cursor: Option<Cursor>,
}

/// One page of the users who reacted with one emoji.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ReactorList {
    /// The users, ordered by id.
    pub user_ids: Vec<UserId>,
    /// The cursor of the next page. It is omitted on the last page.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next_cursor: Option<Cursor>,
}
