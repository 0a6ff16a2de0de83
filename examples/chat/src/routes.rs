//! The HTTP routes. The user id comes from the path; a real backend takes it from its session.

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{Method, header},
    response::Html,
    routing::{get, post, put},
};
use serde::Deserialize;
use throng_client::{
    AddMembers, Client, Emoji, MessageId, Page, PageQuery, ReadState, ReadStateQuery, SendMessage, UserId,
};

use crate::{channel::ChatChannel, error::ApiResult, live};

pub(crate) fn build_router(throng: Client) -> Router {
    Router::new()
        .route("/", get(Html(include_str!("../page/index.html"))))
        .route("/chat.css", get(([(header::CONTENT_TYPE, "text/css")], include_str!("../page/chat.css"))))
        .route("/chat.js", get(([(header::CONTENT_TYPE, "text/javascript")], include_str!("../page/chat.js"))))
        .route("/as/{user}", put(join_channels).get(list_read_states))
        .route("/as/{user}/events", get(live::stream_events))
        .route("/as/{user}/in/{channel}", get(get_page).post(send_message))
        .route("/as/{user}/in/{channel}/before/{id}", get(get_page))
        .route("/as/{user}/in/{channel}/read/{id}", post(ack_message))
        .route("/as/{user}/in/{channel}/reactions/{id}/{emoji}", put(set_reaction).delete(set_reaction))
        .with_state(throng)
}

async fn join_channels(throng: State<Client>, Path(user): Path<UserId>) -> ApiResult<()> {
    let members = AddMembers { user_ids: vec![user], last_read_id: None };
    for channel in ChatChannel::ALL {
        throng.add_members(&channel.id(), &members).await?;
    }
    Ok(())
}

async fn list_read_states(throng: State<Client>, Path(user): Path<UserId>) -> ApiResult<Json<Vec<ReadState>>> {
    let mut states = throng.read_states(&user, &ReadStateQuery::default()).await?.read_states;
    states.retain(|state| ChatChannel::ALL.map(ChatChannel::id).contains(&state.channel_id));
    Ok(Json(states))
}

#[derive(Deserialize)]
struct ChannelPath {
    user: UserId,
    channel: ChatChannel,
    id: Option<MessageId>,
}

async fn get_page(
    throng: State<Client>,
    Path(ChannelPath { user, channel, id }): Path<ChannelPath>,
) -> ApiResult<Json<Page>> {
    let query = PageQuery { before: id, viewer_id: Some(user), ..PageQuery::default() };
    Ok(Json(throng.page(&channel.id(), &query).await?))
}

async fn send_message(
    throng: State<Client>,
    Path((user, channel)): Path<(UserId, ChatChannel)>,
    Json(text): Json<String>,
) -> ApiResult<()> {
    // Throng counts mentions, but the application defines their syntax.
    let names = text.split_whitespace().filter_map(|word| word.strip_prefix('@'));
    let names: Vec<_> = names.map(|name| name.trim_end_matches(|c: char| c.is_ascii_punctuation())).collect();
    let message = SendMessage {
        mention_everyone: names.contains(&"everyone"),
        mentions: names.iter().filter_map(|name| name.parse().ok()).collect(),
        ..SendMessage::new(user, &text)
    };
    throng.send(&channel.id(), message).await?;
    Ok(())
}

async fn ack_message(
    throng: State<Client>,
    Path(ChannelPath { user, channel, id }): Path<ChannelPath>,
) -> ApiResult<()> {
    Ok(throng.ack(&user, &channel.id(), id).await?)
}

async fn set_reaction(
    throng: State<Client>,
    method: Method,
    Path((user, channel, id, emoji)): Path<(UserId, ChatChannel, MessageId, Emoji)>,
) -> ApiResult<()> {
    match method {
        Method::PUT => Ok(throng.react(&channel.id(), id, &emoji, &user).await?),
        _ => Ok(throng.unreact(&channel.id(), id, &emoji, &user).await?),
    }
}
