//! An event before and after its data is encoded as JSON.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use throng_model::{Channel, ChannelId, EventKind, MembershipChange, MessagesDeleted, ReactionChange, UserId};

use crate::json::EncodedJson;

/// A durable change. It is encoded only if the ring is active.
pub(crate) enum ChangeEvent {
    Message {
        kind: EventKind,
        author_id: UserId,
        message: EncodedJson,
    },
    Deleted(MessagesDeleted),
    Reaction(EventKind, ReactionChange),
    Membership(EventKind, MembershipChange),
    Channel(EventKind, Channel),
    /// The channel's history changed in a way that events do not describe.
    Reset,
}

/// An event without an id, as it is appended to a ring or sent to another node.
#[derive(Serialize, Deserialize)]
pub(super) struct EncodedEvent {
    pub kind: EventKind,
    /// `None` for a reset of all channels.
    pub channel_id: Option<ChannelId>,
    /// The user whose erasure removes this event from the ring.
    pub author_id: Option<UserId>,
    pub data: Bytes,
}

impl ChangeEvent {
    pub(super) fn encode(self, channel_id: &ChannelId) -> EncodedEvent {
        let (kind, author_id, EncodedJson(data)) = match self {
            Self::Message { kind, author_id, message } => (kind, Some(author_id), message),
            Self::Deleted(deleted) => (EventKind::MessageDeleted, None, EncodedJson::encode(&deleted)),
            // An erasure must not remove the events that it publishes, or subscribers would keep the erased data.
            Self::Reaction(kind @ EventKind::ReactionRemoved, change) => (kind, None, EncodedJson::encode(&change)),
            Self::Membership(kind @ EventKind::MemberLeft, change) => (kind, None, EncodedJson::encode(&change)),
            Self::Reaction(kind, change) => (kind, Some(change.user_id.clone()), EncodedJson::encode(&change)),
            Self::Membership(kind, change) => (kind, Some(change.user_id.clone()), EncodedJson::encode(&change)),
            Self::Channel(kind, channel) => (kind, None, EncodedJson::encode(&channel)),
            Self::Reset => {
                (EventKind::Reset, None, EncodedJson::encode(&serde_json::json!({ "channel_id": channel_id })))
            }
        };
        EncodedEvent { kind, channel_id: Some(channel_id.clone()), author_id, data }
    }
}

impl EncodedEvent {
    /// A reset of all channels.
    pub(super) fn new_reset() -> Self {
        Self { kind: EventKind::Reset, channel_id: None, author_id: None, data: Bytes::from_static(b"{}") }
    }
}
