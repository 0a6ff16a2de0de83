//! Makes a struct a request to the owner of its channel.

use throng_cluster::{Registered, SlotRequest};
use throng_model::Result;

use super::service::ChannelService;

/// A write that callers of the API make to one channel. Pass it to [`Service::write`](crate::Service::write).
pub trait ChannelWrite: SlotRequest<Handler = ChannelService> + Registered {
    /// Checks the request against the API's limits.
    fn validate(&self) -> Result<()> {
        Ok(())
    }
}

/// Implements `SlotRequest` for a struct that has a field `channel_id` and a method
/// `async fn run(self, channel: ChannelReader) -> Result<Response>`.
macro_rules! impl_slot_request {
    ($request:ident -> $response:ty $(, $setting:ident: $setting_type:ty = $value:expr)*) => {
        impl throng_cluster::SlotRequest for $request {
            type Handler = $crate::channel::service::ChannelService;
            type Response = $response;
            const NAME: &str = stringify!($request);
            $(const $setting: $setting_type = $value;)*

            fn key(&self) -> &str {
                &self.channel_id
            }

            fn handle(
                self,
                handler: &std::sync::Arc<Self::Handler>,
                ownership: &std::sync::Arc<throng_cluster::OwnershipEpoch>,
            ) -> impl Future<Output = throng_model::Result<$response>> + Send {
                let channel = $crate::channel::reader::ChannelReader::new(handler, ownership, &self.channel_id);
                self.run(channel)
            }
        }
    };
}
pub(super) use impl_slot_request;
