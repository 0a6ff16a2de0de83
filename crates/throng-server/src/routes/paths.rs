//! Path parameters.

use serde::Deserialize;
use throng_model::{ChannelId, Emoji, MessageId, UserId};
use utoipa::IntoParams;

macro_rules! path {
    ($name:ident { $($field:ident: $type:ident),* }) => {
        #[derive(Deserialize, IntoParams)]
        #[into_params(parameter_in = Path)]
        pub(crate) struct $name {
            $(#[param(inline)] pub(super) $field: $type,)*
        }
    };
}

path!(ChannelPath { channel: ChannelId });
path!(MessagePath { channel: ChannelId, id: MessageId });
path!(EmojiPath { channel: ChannelId, id: MessageId, emoji: Emoji });
path!(ReactionPath { channel: ChannelId, id: MessageId, emoji: Emoji, user: UserId });
path!(UserPath { user: UserId });
path!(MemberPath { channel: ChannelId, user: UserId });
path!(ReadStatePath { user: UserId, channel: ChannelId });
