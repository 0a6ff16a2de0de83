//! The events of the event stream.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Channel, ChannelId, Emoji, Message, MessageId, Result, UserId, from_json};

macro_rules! events {
    ($($(#[$doc:meta])* $variant:ident($data:ty) = $name:literal,)*) => {
        /// The name of an event.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
        pub enum EventKind {
            $($(#[$doc])* #[serde(rename = $name)] $variant,)*
            /// Events may have been missed. Every stream receives it, regardless of its `type` filter.
            #[serde(rename = "reset")]
            Reset,
        }

        impl EventKind {
            /// The name as it is sent.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Reset => "reset",
                }
            }
        }

        /// A durable change.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Event {
            $($(#[$doc])* $variant($data),)*
            /// Events may have been missed, in one channel or in all. Reload the affected state.
            Reset(Option<ChannelId>),
        }

        impl Event {
            /// Parses a server-sent event. Returns `None` if `name` is unknown.
            pub fn parse(name: &str, data: &[u8]) -> Result<Option<Self>> {
                #[derive(Deserialize)]
                struct Scope {
                    channel_id: Option<ChannelId>,
                }

                Ok(Some(match name {
                    $($name => Self::$variant(from_json(data)?),)*
                    "reset" => Self::Reset(from_json::<Scope>(data)?.channel_id),
                    _ => return Ok(None),
                }))
            }
        }
    };
}

events! {
    /// A message was sent.
    MessageCreated(Message) = "message.created",
    /// A message was edited, pinned or unpinned.
    MessageUpdated(Message) = "message.updated",
    /// Messages were deleted.
    MessageDeleted(MessagesDeleted) = "message.deleted",
    /// A user reacted.
    ReactionAdded(ReactionChange) = "reaction.added",
    /// A user removed a reaction.
    ReactionRemoved(ReactionChange) = "reaction.removed",
    /// A user joined a channel.
    MemberJoined(MembershipChange) = "member.joined",
    /// A user left a channel.
    MemberLeft(MembershipChange) = "member.left",
    /// A member's cursor moved.
    ReadStateUpdated(MembershipChange) = "read_state.updated",
    /// A channel's metadata changed.
    ChannelUpdated(Channel) = "channel.updated",
    /// A channel was deleted, with its history and members.
    ChannelDeleted(Channel) = "channel.deleted",
}

/// The data of `message.deleted`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MessagesDeleted {
    /// The channel.
    pub channel_id: ChannelId,
    /// The ids of the deleted messages.
    pub ids: Vec<MessageId>,
}

/// The data of `reaction.added` and `reaction.removed`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ReactionChange {
    /// The channel.
    pub channel_id: ChannelId,
    /// The message.
    pub message_id: MessageId,
    /// The emoji, spelled as in the message's `reactions`.
    pub emoji: Emoji,
    /// The user.
    pub user_id: UserId,
    /// The emoji's total after the change.
    pub count: u64,
}

/// The data of `member.joined`, `member.left` and `read_state.updated`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MembershipChange {
    /// The channel.
    pub channel_id: ChannelId,
    /// The user.
    pub user_id: UserId,
    /// The user's read cursor.
    pub last_read_id: MessageId,
}

/// The filter of an event stream. An empty list matches every event.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventFilter {
    /// Only events in these channels. Repeat the parameter for each.
    pub channel_id: Vec<ChannelId>,
    /// Only events with these names. Repeat the parameter for each.
    pub r#type: Vec<EventKind>,
}
