use futures_util::StreamExt;
use throng_client::{Code, Event, EventFilter, EventKind};

use crate::mock_server::{DISCONNECT, MESSAGE, MockServer, create_channel_id, create_problem, create_response};

fn format_created_event(id: &str) -> String {
    format!("id: {id}\nevent: message.created\ndata: {MESSAGE}\n\n")
}

#[tokio::test]
async fn resumes_from_last_complete_event_and_ends_only_on_rejection() {
    let first = format!(
        ": alive\n\n{}id: b\nevent: from.the.future\ndata: {{}}\n\nid: c\nevent: mess",
        format_created_event("a")
    );
    let second = format_created_event("c").replace('\n', "\r\n");
    let responses = [
        create_response(200, &first),
        DISCONNECT,
        create_problem(Code::Unavailable),
        create_response(200, &second),
        create_problem(Code::Unauthorized),
    ];
    let mut server = MockServer::start(responses).await;
    let filter = EventFilter {
        channel_id: vec![create_channel_id(), create_channel_id()],
        r#type: vec![EventKind::MessageCreated],
    };
    let events: Vec<_> = server.client().events(filter).await.unwrap().collect().await;
    let [Ok(Event::MessageCreated(_)), Ok(Event::MessageCreated(_)), Err(error)] = &events[..] else {
        panic!("{events:?}")
    };
    assert_eq!(error.code(), Some(Code::Unauthorized));

    let requests = server.requests();
    let line = "GET /v1/events?channel_id=general&channel_id=general&type=message.created ";
    assert!(requests.iter().all(|request| request.head.starts_with(line)));
    let resumed = requests.iter().map(|sent| sent.head.lines().find_map(|line| line.strip_prefix("last-event-id: ")));
    assert_eq!(resumed.collect::<Vec<_>>(), [None, Some("b"), Some("b"), Some("b"), Some("c")]);
}

#[tokio::test]
async fn yields_reset_after_reconnect_without_event_id() {
    let server = MockServer::start([create_response(200, ""), create_response(200, &format_created_event("a"))]).await;
    let events: Vec<_> = server.client().events(EventFilter::default()).await.unwrap().take(2).collect().await;
    assert!(matches!(events[..], [Ok(Event::Reset(None)), Ok(Event::MessageCreated(_))]), "{events:?}");
}
