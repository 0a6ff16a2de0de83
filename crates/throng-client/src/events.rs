//! The event stream, with automatic reconnection.

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use reqwest::{Method, Response};
use throng_patterns::Backoff;

use crate::{
    Client, Event, EventFilter, Result,
    retry::{BACKOFF, RetryPolicy},
    sse::SseDecoder,
};

/// A stream of events. It ends only with an error that is not retryable, such as an invalid API key.
pub type Events = BoxStream<'static, Result<Event>>;

impl Client {
    /// Subscribes to the events that match `filter`, from the time this call returns.
    ///
    /// The stream reconnects indefinitely, and then either resumes without a gap or yields [`Event::Reset`]. Events
    /// with an unknown name are skipped.
    ///
    /// ```no_run
    /// use futures_util::TryStreamExt;
    /// use throng_client::{Client, Event, EventFilter};
    ///
    /// # async fn example(client: Client) -> throng_client::Result<()> {
    /// let mut events = client.events(EventFilter::default()).await?;
    /// while let Some(event) = events.try_next().await? {
    ///     match event {
    ///         Event::MessageCreated(message) => println!("{}: {}", message.author_id, message.content),
    ///         Event::Reset(_) => println!("events may have been missed; reload"),
    ///         _ => {}
    ///     }
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn events(&self, filter: EventFilter) -> Result<Events> {
        let response = self.open_event_stream(&filter, None).await?;
        let events = ReconnectingStream {
            client: self.clone(),
            filter,
            response,
            decoder: SseDecoder::default(),
            last_event_id: None,
            backoff: BACKOFF,
        };
        Ok(stream::try_unfold(events, |mut events| async { Ok(Some((events.next_event().await?, events))) }).boxed())
    }

    async fn open_event_stream(&self, filter: &EventFilter, last_event_id: Option<&str>) -> Result<Response> {
        let channels = filter.channel_id.iter().map(|channel| ("channel_id", channel.as_str()));
        let query: Vec<_> = channels.chain(filter.r#type.iter().map(|kind| ("type", kind.as_str()))).collect();
        let mut request = self.request(Method::GET, "/v1/events").query(&query).header("accept", "text/event-stream");
        if let Some(id) = last_event_id {
            request = request.header("last-event-id", id);
        }
        request.open_stream().await
    }
}

struct ReconnectingStream {
    client: Client,
    filter: EventFilter,
    response: Response,
    decoder: SseDecoder,
    last_event_id: Option<String>,
    backoff: Backoff,
}

impl ReconnectingStream {
    async fn next_event(&mut self) -> Result<Event> {
        loop {
            while let Some(frame) = self.decoder.next_frame() {
                self.backoff.reset();
                self.last_event_id = frame.id.or(self.last_event_id.take());
                let event = Event::parse(&frame.name, frame.data.as_bytes());
                if let Some(event) = event.map_err(|error| self.client.new_unexpected_error(200, &error.detail))? {
                    return Ok(event);
                }
            }
            if let Ok(Some(chunk)) = self.client.next_chunk(&mut self.response).await {
                self.decoder.push_chunk(&chunk);
                continue;
            }
            self.reconnect().await?;
            // With no id to resume from, the server cannot know that there was a gap.
            if self.last_event_id.is_none() {
                return Ok(Event::Reset(None));
            }
        }
    }

    async fn reconnect(&mut self) -> Result<()> {
        self.decoder = SseDecoder::default();
        self.response = loop {
            self.backoff.wait().await;
            match self.client.open_event_stream(&self.filter, self.last_event_id.as_deref()).await {
                Err(error) if RetryPolicy::Idempotent.allows_retry(&error) => {}
                result => break result?,
            }
        };
        Ok(())
    }
}
