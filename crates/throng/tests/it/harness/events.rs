//! Reads server-sent events as they are on the wire.

use reqwest::{Method, Response};
use serde_json::Value;
use throng_client::SseDecoder;
use tokio::time::timeout;

use super::{api::Api, wait::TIMEOUT};

pub(crate) struct Events {
    response: Response,
    decoder: SseDecoder,
    /// What a browser would send as `Last-Event-ID`.
    pub(crate) last_id: String,
}

impl Api {
    /// Returns once the stream's headers have arrived.
    pub(crate) async fn open_events(&self, query: &str) -> Events {
        let response = self.request(Method::GET, &format!("/v1/events?{query}")).send().await.unwrap();
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Events { response, decoder: SseDecoder::default(), last_id: String::new() }
    }
}

impl Events {
    /// The next event's name and data, or `None` at the stream's end.
    pub(crate) async fn next(&mut self) -> Option<(String, Value)> {
        let read = async {
            loop {
                let Some(frame) = self.decoder.next_frame() else {
                    self.decoder.push_chunk(&self.response.chunk().await.unwrap()?);
                    continue;
                };
                if let Some(id) = frame.id {
                    self.last_id = id;
                }
                if !frame.data.is_empty() {
                    return Some((frame.name, serde_json::from_str(&frame.data).unwrap()));
                }
            }
        };
        timeout(TIMEOUT, read).await.expect("timed out waiting for an event")
    }

    /// Asserts that the next event is `name`, and returns its data.
    pub(crate) async fn expect_event(&mut self, name: &str) -> Value {
        let (actual_name, data) = self.next().await.expect("the stream ended");
        assert_eq!(actual_name, name, "{data}");
        data
    }
}
