//! A user's read states and erasure.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{ChannelId, Cursor, Message, MessageId, UserId, is_default};

/// A user's read cursor and unread counts in one channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ReadState {
    /// The channel.
    pub channel_id: ChannelId,
    /// The read cursor: every message up to this id is read.
    pub last_read_id: MessageId,
    /// The newest message that exists now, if there is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_message_id: Option<MessageId>,
    /// The number of other users' messages above `last_read_id`, capped at 100.
    #[schema(maximum = 100, example = 3)]
    pub unread_count: u32,
    /// The number of unread messages, of any age, that mention the user or everyone, capped at 100.
    #[schema(maximum = 100, example = 1)]
    pub mention_count: u32,
    /// The newest message, if `with_last_message` is set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_message: Option<Message>,
}

/// One page of a user's read states.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ReadStateList {
    /// One for each channel that the user is a member of.
    pub read_states: Vec<ReadState>,
    /// The cursor of the next page. It is omitted on the last page.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next_cursor: Option<Cursor>,
}

/// The filter, order and pagination of a user's read states.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReadStateQuery {
    /// The order of the list.
    #[serde(skip_serializing_if = "is_default")]
    #[param(inline)]
    pub order: ReadStateOrder,
    /// Lists only channels with unread messages.
    #[serde(skip_serializing_if = "is_default")]
    pub unread: bool,
    /// Adds each channel's newest message.
    #[serde(skip_serializing_if = "is_default")]
    pub with_last_message: bool,
    /// The maximum number of items to return.
    #[param(minimum = 1, maximum = 1000, default = 100)]
    #[serde(skip_serializing_if = "is_default")]
    pub limit: Option<u32>,
    /// The `next_cursor` of the previous response.
    #[serde(skip_serializing_if = "is_default")]
    pub cursor: Option<Cursor>,
}

/// The order of a list of read states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReadStateOrder {
    /// By channel id.
    #[default]
    Channel,
    /// By `last_message_id`, newest first: an inbox.
    Activity,
}

/// Moves a user's cursor forward in one channel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Ack {
    /// The newest message that has been read. It defaults to the channel's newest message.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message_id: Option<MessageId>,
}

/// Moves a user's cursor back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MarkUnread {
    /// The message that becomes the first unread one.
    pub message_id: MessageId,
}

/// A batch of acks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Acks {
    /// The acks. Those of users who are not members are ignored.
    #[schema(max_items = 1000)]
    #[serde(deserialize_with = "crate::limits::deserialize_list")]
    pub acks: Vec<AckItem>,
}

/// One ack of a batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AckItem {
    /// The user.
    pub user_id: UserId,
    /// The channel.
    pub channel_id: ChannelId,
    /// The newest message that has been read. It defaults to the channel's newest message.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message_id: Option<MessageId>,
}

/// The job of erasing a user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Erasure {
    /// The status of the job.
    pub status: ErasureStatus,
}

/// The status of an erasure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErasureStatus {
    /// The job has been accepted, and continues across restarts.
    Running,
    /// The user's messages, reactions and memberships are deleted.
    Done,
}
