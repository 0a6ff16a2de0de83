use serde::{Deserialize, Serialize};
use throng_model::{ChannelId, Result};

use crate::channel::{header::ChannelWatermarks, reader::ChannelReader, request::impl_slot_request};

#[derive(Serialize, Deserialize)]
pub(crate) struct GetWatermarks {
    pub channel_id: ChannelId,
}

impl_slot_request!(GetWatermarks -> ChannelWatermarks, READ_ONLY: bool = true);

impl GetWatermarks {
    async fn run(self, channel: ChannelReader) -> Result<ChannelWatermarks> {
        channel.read_header(|view| view.get_watermarks()).await
    }
}
