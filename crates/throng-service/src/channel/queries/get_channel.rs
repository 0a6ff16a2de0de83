use serde::{Deserialize, Serialize};
use throng_model::{Channel, ChannelId, Result};

use crate::channel::{reader::ChannelReader, request::impl_slot_request};

#[derive(Serialize, Deserialize)]
pub(crate) struct GetChannel {
    pub channel_id: ChannelId,
}

impl_slot_request!(GetChannel -> Channel, READ_ONLY: bool = true);

impl GetChannel {
    async fn run(self, channel: ChannelReader) -> Result<Channel> {
        channel.read_header(|view| view.to_channel(&self.channel_id)).await
    }
}
