//! Shorthand for `Service::write`.

use throng_model::{Channel, ChannelId, EditMessage, Emoji, MessageId, Result, SendMessage, UpdateChannel, UserId};
use throng_service::{EncodedJson, SendResponse, Service, commands};

pub(crate) trait ChannelWrites {
    async fn send_message(&self, channel_id: ChannelId, message: SendMessage) -> Result<SendResponse> {
        self.as_service().write(commands::SendMessage { channel_id, message: message.into() }).await
    }

    async fn edit_message(&self, channel_id: ChannelId, id: MessageId, edit: EditMessage) -> Result<EncodedJson> {
        self.as_service().write(commands::EditMessage { channel_id, id, edit: edit.into() }).await
    }

    async fn delete_messages(&self, channel_id: ChannelId, ids: Vec<MessageId>) -> Result<()> {
        self.as_service().write(commands::DeleteMessages { channel_id, ids }).await
    }

    async fn set_reaction(
        &self,
        channel_id: ChannelId,
        message_id: MessageId,
        emoji: Emoji,
        user_id: UserId,
        is_present: bool,
    ) -> Result<()> {
        self.as_service().write(commands::SetReaction { channel_id, message_id, emoji, user_id, is_present }).await
    }

    async fn set_pinned(&self, channel_id: ChannelId, id: MessageId, is_pinned: bool) -> Result<()> {
        self.as_service().write(commands::SetPinned { channel_id, id, is_pinned }).await
    }

    async fn update_channel(&self, channel_id: ChannelId, update: UpdateChannel) -> Result<Channel> {
        self.as_service().write(commands::UpdateChannel { channel_id, metadata: update.metadata }).await
    }

    fn as_service(&self) -> &Service;
}

impl ChannelWrites for Service {
    fn as_service(&self) -> &Service {
        self
    }
}
