//! The channels of the chat.

use serde::Deserialize;
use throng_client::ChannelId;

/// The only channels that users can access, even if the server has others.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ChatChannel {
    General,
    Help,
    Random,
}

impl ChatChannel {
    pub(crate) const ALL: [Self; 3] = [Self::General, Self::Help, Self::Random];

    pub(crate) fn id(self) -> ChannelId {
        ChannelId::trusted(match self {
            Self::General => "general",
            Self::Help => "help",
            Self::Random => "random",
        })
    }
}
