//! Event subscriptions.

use bytes::Bytes;
use futures_util::Stream;
use throng_model::{EventFilter, Result, limits};

use super::service::Service;

impl Service {
    /// Streams the whole cluster's events that match `filter`, encoded by
    /// [`Config::event_encoder`](crate::Config::event_encoder). The subscription is active once this returns.
    pub async fn subscribe(
        &self,
        filter: EventFilter,
        last_event_id: Option<&str>,
    ) -> Result<impl Stream<Item = Bytes> + Send + use<>> {
        limits::items("channel_id", &filter.channel_id)?;
        self.events.subscribe(filter, last_event_id).await
    }
}
