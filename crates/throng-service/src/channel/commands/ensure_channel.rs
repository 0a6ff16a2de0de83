use serde::{Deserialize, Serialize};
use throng_model::{ChannelId, MessageId, Result};

use crate::channel::{
    command::Command, header::ChannelWatermarks, reader::ChannelReader, request::impl_slot_request,
    transaction::ChannelTransaction,
};

/// Creates the channel for members who are about to join. Later sends get ids above `cursor`, unless that is in the future.
#[derive(Serialize, Deserialize)]
pub(crate) struct EnsureChannel {
    pub channel_id: ChannelId,
    pub cursor: MessageId,
}

impl_slot_request!(EnsureChannel -> ChannelWatermarks);

impl EnsureChannel {
    async fn run(self, channel: ChannelReader) -> Result<ChannelWatermarks> {
        let watermarks = channel.read_header(|view| view.header.in_use.then(|| view.get_watermarks())).await?;
        match watermarks {
            Some(watermarks) if self.cursor <= watermarks.ceiling => Ok(watermarks),
            _ => channel.submit(self).await,
        }
    }
}

impl Command for EnsureChannel {
    type Response = ChannelWatermarks;

    fn execute(self, transaction: &mut ChannelTransaction) -> Result<ChannelWatermarks> {
        transaction.mark_in_use();
        if self.cursor.time() <= transaction.read_set.now {
            transaction.raise_head(self.cursor);
        }
        Ok(ChannelWatermarks { ceiling: transaction.delta.head, ..transaction.state.as_header_view().get_watermarks() })
    }
}
