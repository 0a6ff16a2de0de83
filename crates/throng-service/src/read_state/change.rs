//! The key of a read state, and the changes that apply to it.

use serde::{Deserialize, Serialize};
use throng_model::{ChannelId, MessageId, UserId};

/// A user in one generation of one channel.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub user_id: UserId,
    pub channel_id: ChannelId,
    pub generation: u64,
}

/// A change to a read state. Its id is at most the newest id that the channel's owner has committed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum ReadStateChange {
    /// Creates the membership with this cursor, unless it exists.
    Join(MessageId),
    /// Moves the cursor, but only forward.
    Ack(MessageId),
    /// Moves the cursor forward or backward.
    Set(MessageId),
    Leave,
    /// Removes the membership of a deleted channel. It publishes no event, because the deletion has published one.
    Purge,
}

impl ReadStateChange {
    /// Whether it also changes the channel's member list.
    pub(super) fn affects_membership(self) -> bool {
        !matches!(self, Self::Ack(_) | Self::Set(_))
    }
}
