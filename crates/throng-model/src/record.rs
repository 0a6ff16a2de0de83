//! One line of an import or an export.

use serde::{Deserialize, Serialize, de::IgnoredAny};
use utoipa::ToSchema;

use crate::{
    ChannelId, Emoji, Error, Message, MessageId, Metadata, Result, Timestamp, UserId, from_json, is_default, limits,
    message::validate_body,
};

/// The highest id that a store orders correctly.
const MAX_EXPORTED_ID: MessageId = MessageId(i64::MAX as u64);

/// One line of an import or an export. An import adds what is missing and replaces nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Record {
    /// A channel and its metadata.
    Channel(ChannelRecord),
    /// A message.
    Message(MessageRecord),
    /// Reactions with one emoji to a message that is already stored or is on an earlier line.
    Reactions(ReactionsRecord),
    /// A member and their cursor.
    Member(MemberRecord),
    /// The first line of an export. It stores nothing. The lines after it, up to `end`, may be dated in the future.
    Export(ExportStart),
    /// The last line of an export: a file without it is truncated. It stores nothing.
    End(ExportEnd),
}

/// Declares a record's struct, and a private struct for parsing that also allows the `type` field. A tagged enum's
/// derived deserializer buffers its input, which loses the text of metadata and the position of an error.
macro_rules! record {
    ($(#[$doc:meta])* $name:ident { $($(#[doc = $field_doc:literal])* $(#[serde $options:tt])? $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
        pub struct $name {
            $($(#[doc = $field_doc])* $(#[serde $options])? pub $field: $type,)*
        }

        impl $name {
            fn parse(line: &[u8]) -> Result<Self> {
                #[derive(Deserialize)]
                #[serde(deny_unknown_fields)]
                struct Line {
                    #[serde(rename = "type")]
                    _type: IgnoredAny,
                    $($(#[serde $options])? $field: $type,)*
                }

                from_json(line).map(|Line { $($field,)* .. }| Self { $($field,)* })
            }
        }
    };
}

record! {
    /// A channel to import.
    ChannelRecord {
        /// The channel.
        channel_id: ChannelId,
        /// Its metadata, which is stored only if it has none.
        #[serde(default, skip_serializing_if = "is_default")]
        metadata: Metadata,
    }
}

record! {
    /// A message to import. It has an `id`, or else both `created_at` and `external_id`.
    MessageRecord {
        /// Its id, which need not agree with `created_at`.
        #[serde(default, skip_serializing_if = "is_default")]
        id: Option<MessageId>,
        /// The channel that it is in.
        channel_id: ChannelId,
        /// The author.
        author_id: UserId,
        /// The text.
        content: String,
        /// When it was sent. It defaults to the timestamp in `id`.
        #[serde(default, skip_serializing_if = "is_default")]
        created_at: Option<Timestamp>,
        /// When its content last changed.
        #[serde(default, skip_serializing_if = "is_default")]
        edited_at: Option<Timestamp>,
        /// The number of edits that have changed it.
        #[serde(default, skip_serializing_if = "is_default")]
        version: u32,
        /// The message that it replies to.
        #[serde(default, skip_serializing_if = "is_default")]
        reply_to: Option<MessageId>,
        /// The users that it mentions.
        #[serde(default, skip_serializing_if = "is_default", deserialize_with = "limits::deserialize_list")]
        mentions: Vec<UserId>,
        /// Whether it mentions every member.
        #[serde(default, skip_serializing_if = "is_default")]
        mention_everyone: bool,
        /// Whether it is pinned.
        #[serde(default, skip_serializing_if = "is_default")]
        pinned: bool,
        /// Caller-defined JSON, for data that has no other field.
        #[serde(default, skip_serializing_if = "is_default")]
        metadata: Option<Metadata>,
        /// Its id in the source system.
        #[serde(default, skip_serializing_if = "is_default")]
        external_id: Option<String>,
    }
}

record! {
    /// Reactions to import.
    ReactionsRecord {
        /// The channel.
        channel_id: ChannelId,
        /// The message.
        message_id: MessageId,
        /// The emoji.
        emoji: Emoji,
        /// The users who reacted, at most 1,000 per line.
        #[serde(default, deserialize_with = "limits::deserialize_list")]
        user_ids: Vec<UserId>,
        /// The emoji's total count, for a source that counts more reactors than it lists.
        #[serde(default, skip_serializing_if = "is_default")]
        count: Option<u32>,
    }
}

record! {
    /// A member to import.
    MemberRecord {
        /// The channel.
        channel_id: ChannelId,
        /// The user.
        user_id: UserId,
        /// The read cursor. It defaults to the newest message after this request's messages are stored.
        #[serde(default, skip_serializing_if = "is_default")]
        last_read_id: Option<MessageId>,
    }
}

record! {
    /// The first line of an export.
    ExportStart {
        /// When the export began. It contains every write acknowledged before then.
        started_at: Timestamp,
    }
}

record! {
    /// The last line of an export.
    ExportEnd {
        /// The number of lines between the first line and this one.
        records: u64,
    }
}

impl Record {
    /// Parses one line. [`Self::validate`] checks whether it can be imported.
    pub fn parse(line: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Tagged {
            r#type: Kind,
        }

        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Kind {
            Channel,
            Message,
            Reactions,
            Member,
            Export,
            End,
        }

        match from_json::<Tagged>(line)?.r#type {
            Kind::Channel => ChannelRecord::parse(line).map(Self::Channel),
            Kind::Message => MessageRecord::parse(line).map(Self::Message),
            Kind::Reactions => ReactionsRecord::parse(line).map(Self::Reactions),
            Kind::Member => MemberRecord::parse(line).map(Self::Member),
            Kind::Export => ExportStart::parse(line).map(Self::Export),
            Kind::End => ExportEnd::parse(line).map(Self::End),
        }
    }

    /// Rejects a record that exceeds a limit, has no identity or is dated after `now`.
    pub fn validate(&self, now: Timestamp) -> Result<()> {
        match self {
            Self::Channel(channel) => channel.metadata.validate(),
            Self::Message(message) => message.validate(now),
            Self::Reactions(reactions) => limits::items("user_ids", &reactions.user_ids),
            Self::Member(_) | Self::Export(_) | Self::End(_) => Ok(()),
        }
    }

    /// [`Self::validate`] for a line of an export. Its ids and dates were stored once, so they may be in the future.
    pub fn validate_exported(&self) -> Result<()> {
        let id = match self {
            Self::Message(message) => message.id.or(message.created_at.map(MessageId::at)),
            Self::Member(member) => member.last_read_id,
            _ => None,
        };
        match id.filter(|&id| id > MAX_EXPORTED_ID) {
            Some(id) => Err(Error::invalid(format!("the id {id} is above the maximum, {MAX_EXPORTED_ID}"))),
            None => self.validate(Timestamp::MAX),
        }
    }
}

impl MessageRecord {
    /// A record with no identity yet: set `id`, or `created_at` and `external_id`.
    pub fn new(channel_id: ChannelId, author_id: UserId, content: String) -> Self {
        Self {
            id: None,
            channel_id,
            author_id,
            content,
            created_at: None,
            edited_at: None,
            version: 0,
            reply_to: None,
            mentions: Vec::new(),
            mention_everyone: false,
            pinned: false,
            metadata: None,
            external_id: None,
        }
    }

    fn validate(&self, now: Timestamp) -> Result<()> {
        validate_body(&self.content, &self.mentions, self.metadata.as_ref())?;
        let external_id = self.external_id.as_deref().unwrap_or_default();
        limits::at_most("external_id", external_id.len(), limits::EXTERNAL_ID_BYTES, "bytes")?;
        match self.id {
            Some(MessageId::ZERO) => return Err(Error::invalid("`id` is 0, which names no message")),
            None if self.created_at.is_none() || external_id.is_empty() => {
                return Err(Error::invalid("a message needs an `id`, or else both `created_at` and `external_id`"));
            }
            _ => {}
        }
        let dates =
            [("created_at", self.created_at), ("edited_at", self.edited_at), ("id", self.id.map(MessageId::time))];
        match dates.into_iter().find(|&(_, date)| date > Some(now.plus(limits::CLOCK_SKEW))) {
            Some((field, Some(date))) => Err(Error::invalid(format!("`{field}` is in the future ({date})"))),
            _ => Ok(()),
        }
    }
}

impl From<Message> for MessageRecord {
    fn from(message: Message) -> Self {
        Self {
            id: Some(message.id),
            channel_id: message.channel_id,
            author_id: message.author_id,
            content: message.content,
            created_at: Some(message.created_at),
            edited_at: message.edited_at,
            version: message.version,
            reply_to: message.reply_to,
            mentions: message.mentions,
            mention_everyone: message.mention_everyone,
            pinned: message.pinned,
            metadata: Some(message.metadata).filter(|metadata| !metadata.is_empty()),
            external_id: message.external_id,
        }
    }
}

/// The response to an import.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Imported {
    /// The id of each message line, in order. It is 0 for an erased message whose line has no `id`.
    pub ids: Vec<MessageId>,
    /// The number of those messages that were new.
    pub added: u64,
    /// What was skipped because of the stored data, such as reactions to a message that does not exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped: Vec<String>,
    /// What was skipped because it predates the erasure of its user.
    #[serde(default, skip_serializing_if = "is_default")]
    pub erased: ErasedCounts,
}

/// What an import skipped because it predates the erasure of its user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ErasedCounts {
    /// The message lines by erased users.
    pub messages: u64,
    /// The mentions of erased users that were removed from other messages.
    pub mentions: u64,
    /// The `user_ids` of reactions lines that are erased users, or that reacted to a skipped message.
    pub reactions: u64,
    /// The member lines of erased users.
    pub members: u64,
}

impl std::ops::AddAssign for ErasedCounts {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.mentions += other.mentions;
        self.reactions += other.reactions;
        self.members += other.members;
    }
}
