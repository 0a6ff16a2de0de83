//! Channels and their members.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{ChannelId, Cursor, MessageId, Metadata, UserId, is_default};

/// A channel. It exists once it is used; until then it reads as empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Channel {
    /// The caller-chosen id.
    pub channel_id: ChannelId,
    /// Caller-defined JSON.
    pub metadata: Metadata,
    /// The newest message that exists now, if there is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_message_id: Option<MessageId>,
}

/// A change to a channel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UpdateChannel {
    /// Replaces all of the channel's metadata.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: Option<Metadata>,
}

/// One page of the list of channels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ChannelList {
    /// The channels, in a stable order that depends on the store.
    pub channels: Vec<Channel>,
    /// The cursor of the next page. It is omitted on the last page.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next_cursor: Option<Cursor>,
}

/// Users to add to a channel. Existing members are unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AddMembers {
    /// The users.
    #[schema(max_items = 1000)]
    #[serde(deserialize_with = "crate::limits::deserialize_list")]
    pub user_ids: Vec<UserId>,
    /// Their initial read cursor. It defaults to the newest message, and `"0"` leaves every message unread.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_read_id: Option<MessageId>,
}

/// A member of a channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Member {
    /// The user.
    pub user_id: UserId,
    /// The member's read cursor.
    pub last_read_id: MessageId,
}

/// One page of a channel's members.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MemberList {
    /// The members, ordered by id.
    pub members: Vec<Member>,
    /// The cursor of the next page. It is omitted on the last page.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next_cursor: Option<Cursor>,
}

/// The channels with the highest request rates in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HotChannels {
    /// The channels, highest rate first.
    pub channels: Vec<HotChannel>,
}

/// A channel with a high request rate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HotChannel {
    /// The channel.
    pub channel_id: ChannelId,
    /// Its reads and writes a second, over the last few seconds.
    #[schema(example = 1250.0)]
    pub requests_per_second: f64,
}
