use serde::{Deserialize, Serialize};
use throng_model::{Channel, ChannelId, EventKind, Metadata, Result};

use crate::{
    channel::{
        command::Command,
        reader::ChannelReader,
        request::{ChannelWrite, impl_slot_request},
        transaction::{ChannelTransaction, estimate_message_bytes},
    },
    events::ChangeEvent,
};

/// Replaces a channel's metadata, and returns the channel.
#[derive(Serialize, Deserialize)]
pub struct UpdateChannel {
    /// The channel.
    pub channel_id: ChannelId,
    /// Without it, nothing is changed.
    pub metadata: Option<Metadata>,
}

impl_slot_request!(UpdateChannel -> Channel);

impl ChannelWrite for UpdateChannel {
    fn validate(&self) -> Result<()> {
        self.metadata.iter().try_for_each(Metadata::validate)
    }
}

impl UpdateChannel {
    async fn run(self, channel: ChannelReader) -> Result<Channel> {
        match self.metadata {
            Some(metadata) => channel.submit(SetMetadata(metadata)).await,
            None => channel.read_header(|view| view.to_channel(&channel.id)).await,
        }
    }
}

struct SetMetadata(Metadata);

impl Command for SetMetadata {
    type Response = Channel;

    fn estimate_bytes(&self, channel_id: &str) -> usize {
        estimate_message_bytes(channel_id, "", self.0.as_stored().len(), &[])
    }

    fn execute(self, transaction: &mut ChannelTransaction) -> Result<Channel> {
        set_metadata(transaction, self.0);
        Ok(transaction.to_channel())
    }
}

pub(super) fn set_metadata(transaction: &mut ChannelTransaction, metadata: Metadata) {
    transaction.mark_in_use();
    if metadata != transaction.header().metadata {
        transaction.header_mut().metadata = metadata;
        transaction.events.push(ChangeEvent::Channel(EventKind::ChannelUpdated, transaction.to_channel()));
    }
}
