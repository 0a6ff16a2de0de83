//! Forwards Throng's events to one browser.
//!
//! Each browser has a stream of its own here, for brevity. With many users, keep one for each backend and fan it out.

use std::future::ready;

use axum::{
    extract::{Path, State},
    response::{
        IntoResponse,
        sse::{self, KeepAlive, Sse},
    },
};
use futures_util::TryStreamExt;
use serde_json::json;
use throng_client::{Client, Event, EventFilter, UserId};

use crate::{channel::ChatChannel, error::ApiResult};

pub(crate) async fn stream_events(throng: State<Client>, Path(user): Path<UserId>) -> ApiResult<impl IntoResponse> {
    let filter = EventFilter { channel_id: ChatChannel::ALL.map(ChatChannel::id).into(), ..EventFilter::default() };
    let events =
        throng.events(filter).await?.try_filter_map(move |event| ready(Ok(convert_event_for_user(&user, event))));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

fn convert_event_for_user(user: &UserId, event: Event) -> Option<sse::Event> {
    let (name, data) = match event {
        Event::MessageCreated(message) => ("sent", json!(message)),
        Event::ReactionAdded(change) => ("reacted", json!(change)),
        Event::ReactionRemoved(change) => ("unreacted", json!(change)),
        // Other users' read states are private.
        Event::ReadStateUpdated(state) if state.user_id == *user => ("read", json!(state)),
        // The chat never edits or deletes, so a reload is sufficient when another client does.
        Event::Reset(_) | Event::MessageUpdated(_) | Event::MessageDeleted(_) => ("reset", json!({})),
        _ => return None,
    };
    Some(sse::Event::default().event(name).data(data.to_string()))
}
