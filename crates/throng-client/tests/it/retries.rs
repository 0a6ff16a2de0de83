use std::time::Duration;

use throng_client::{Client, Code, EditMessage, Error, MessageId, SendMessage};
use tokio::net::{TcpListener, TcpSocket};

use crate::mock_server::{
    DISCONNECT, MESSAGE, MockServer, create_channel_id, create_problem, create_response, with_header,
};

fn create_message() -> SendMessage {
    SendMessage::new("ada".parse().unwrap(), "hi")
}

#[tokio::test]
async fn retries_of_send_share_nonce_and_next_send_has_new_nonce() {
    let responses =
        [DISCONNECT, create_problem(Code::Timeout), create_response(502, "Bad Gateway"), create_response(200, MESSAGE)];
    let mut server = MockServer::start(responses).await;
    for _ in 0..2 {
        assert_eq!(server.client().send(&create_channel_id(), create_message()).await.unwrap().id, MessageId(7));
    }
    let nonce = |body: &str| serde_json::from_str::<SendMessage>(body).unwrap().nonce.unwrap();
    let nonces: Vec<_> = server.requests().iter().map(|request| nonce(&request.body)).collect();
    assert_eq!(nonces.iter().map(|nonce| *nonce == nonces[0]).collect::<Vec<_>>(), [true, true, true, true, false]);
}

#[tokio::test]
async fn retries_conditional_edit_and_channel_delete_only_if_not_applied() {
    let edit = EditMessage { if_version: Some(0), ..EditMessage::default() };
    for unknown in
        [DISCONNECT, create_problem(Code::Timeout), create_problem(Code::Unavailable), create_response(504, "")]
    {
        let responses = [create_problem(Code::Overloaded), unknown, create_response(200, MESSAGE)];
        let mut server = MockServer::start(responses.clone()).await;
        server.client().edit(&create_channel_id(), MessageId(7), &edit).await.unwrap_err();
        assert_eq!(server.requests().len(), 2);

        let mut server = MockServer::start(responses).await;
        server.client().delete_channel(&create_channel_id()).await.unwrap_err();
        assert_eq!(server.requests().len(), 2);
    }
}

#[tokio::test]
async fn returns_rejection_without_retry() {
    for code in [Code::InvalidRequest, Code::Unauthorized, Code::MessageDeleted, Code::Internal, Code::StorageFull] {
        let mut server = MockServer::start([create_problem(code)]).await;
        let error = server.client().send(&create_channel_id(), create_message()).await.unwrap_err();
        assert_eq!((error.code(), &*error.to_string()), (Some(code), "as scripted"));
        assert_eq!(server.requests().len(), 1);
    }
}

#[tokio::test]
async fn waits_for_retry_after_unless_it_exceeds_retry_period() {
    let create_overloaded_response =
        |seconds| with_header(create_problem(Code::Overloaded), &format!("retry-after: {seconds}"));
    let mut server = MockServer::start([create_overloaded_response(1), create_overloaded_response(3600)]).await;
    assert_eq!(
        server.client().send(&create_channel_id(), create_message()).await.unwrap_err().code(),
        Some(Code::Overloaded)
    );
    let [first, second] = &server.requests()[..] else { panic!("expected two attempts") };
    assert!(second.received_at - first.received_at >= Duration::from_secs(1));
}

#[tokio::test]
async fn zero_retry_period_disables_retries() {
    let mut server = MockServer::start([create_problem(Code::Overloaded)]).await;
    server.builder().retry_for(Duration::ZERO).build().unwrap().channel(&create_channel_id()).await.unwrap_err();
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn distinguishes_unreachable_server_from_response_timeout() {
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let client = Client::new(format!("http://{}", closed.local_addr().unwrap())).unwrap();
    assert!(matches!(client.health().await, Err(Error::Unreachable { .. })));

    let unresponsive = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let builder = Client::builder(format!("http://{}", unresponsive.local_addr().unwrap()));
    let client = builder.timeout(Duration::from_millis(50)).build().unwrap();
    assert!(matches!(client.health().await, Err(Error::Lost { .. })));
}
