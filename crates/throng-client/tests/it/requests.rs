use throng_client::{Client, Error, MessageId};

use crate::mock_server::{MockServer, create_channel_id, create_response, with_header};

#[tokio::test]
async fn encodes_ids_as_path_segments_and_sends_api_key() {
    let mut server = MockServer::start([create_response(204, "")]).await;
    let client = Client::builder(format!("{}/chat/", server.url)).api_key("secret").build().unwrap();
    let (channel, emoji, user) = ("a/../b?c#d".parse().unwrap(), "👍".parse().unwrap(), "%2e \\+".parse().unwrap());
    client.react(&channel, MessageId(7), &emoji, &user).await.unwrap();
    let head = &server.requests()[0].head;
    let path = "/chat/v1/channels/a%2F..%2Fb%3Fc%23d/messages/7/reactions/%F0%9F%91%8D/%252e%20%5C%2B";
    assert!(head.starts_with(&format!("PUT {path} ")), "{head}");
    assert!(head.contains("authorization: Bearer secret\r\n"), "{head}");
    assert!(!format!("{client:?}").contains("secret"));
}

#[tokio::test]
async fn reports_redirect_and_non_json_body_as_unexpected() {
    let mut server =
        MockServer::start([with_header(create_response(302, ""), "location: /login"), create_response(200, "<html>")])
            .await;
    assert!(matches!(
        server.client().pin(&create_channel_id(), MessageId(7)).await,
        Err(Error::Unexpected { status: 302, .. })
    ));
    assert!(matches!(server.client().channel(&create_channel_id()).await, Err(Error::Unexpected { status: 200, .. })));
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn error_names_invalid_setting_without_its_value() {
    let builder = || Client::builder("https://localhost");
    let cases = [
        (Client::builder("localhost:7470"), "http://"),
        (Client::builder("http://ada:secret@localhost"), "password"),
        (builder().api_key("secret\n"), "API key"),
        (builder().ca_certificate("secret"), "PEM"),
    ];
    for (builder, expected) in cases {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("secret"), "{error}");
    }
}
