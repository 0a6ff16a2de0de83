//! An export is restored completely even if its ids are in the future. Any other import rejects a future date.

use futures_util::TryStreamExt;
use throng_model::{Ack, AddMembers, Code, EditMessage, PageQuery};
use throng_service::Service;

use crate::{
    harness::{YEAR_SECONDS, parse_str, read_page, run_with_paused_time, send_message},
    test_cluster::TestCluster,
    writes::ChannelWrites,
};

async fn export_all(service: &Service) -> String {
    let chunks: Vec<_> = service.export(Vec::new()).await.unwrap().try_collect().await.unwrap();
    String::from_utf8(chunks.concat()).unwrap()
}

#[test]
fn export_from_store_that_is_ahead_restores_completely() {
    run_with_paused_time(0, async {
        let source_cluster = TestCluster::new(0);
        let source = source_cluster.start_node("0", YEAR_SECONDS).await.service;
        source
            .add_members(parse_str("c"), AddMembers { user_ids: vec![parse_str("bob")], last_read_id: None })
            .await
            .unwrap();
        let edited = send_message(&source, "c", "first").await.unwrap().id;
        let edit = EditMessage { content: Some("edited".into()), ..EditMessage::default() };
        source.edit_message(parse_str("c"), edited, edit).await.unwrap();
        source.set_reaction(parse_str("c"), edited, parse_str("👍"), parse_str("bob"), true).await.unwrap();
        // The member's cursor is above every message that is exported.
        let deleted = send_message(&source, "c", "second").await.unwrap().id;
        source.ack(parse_str("bob"), parse_str("c"), Ack { message_id: Some(deleted) }).await.unwrap();
        source.delete_messages(parse_str("c"), vec![deleted]).await.unwrap();
        let export = export_all(&source).await;

        let target_cluster = TestCluster::new(1);
        let target = target_cluster.start_node("0", 0).await.service;
        target.import(export.as_bytes()).await.unwrap();
        let restored = export_all(&target).await;
        assert_eq!(restored.split_once('\n').unwrap().1, export.split_once('\n').unwrap().1);
        assert!(send_message(&target, "c", "third").await.unwrap().id > deleted);
    });
}

#[test]
fn future_date_outside_export_and_oversized_id_inside_one_are_rejected() {
    run_with_paused_time(0, async {
        let cluster = TestCluster::new(0);
        let service = cluster.start_node("0", 0).await.service;
        let start = r#"{"type":"export","started_at":"2020-01-01T00:00:00Z"}"#;
        let end = r#"{"type":"end","records":0}"#;
        let format_message =
            |fields: &str| format!(r#"{{"type":"message","channel_id":"c","author_id":"a","content":"x",{fields}}}"#);
        let mistyped = format_message(r#""created_at":"2062-01-01T00:00:00Z","external_id":"1""#);
        let oversized = format_message(r#""id":"9223372036854775808""#);
        for body in [mistyped.clone(), format!("{start}\n{end}\n{mistyped}"), format!("{start}\n{oversized}")] {
            assert_eq!(service.import(body.as_bytes()).await.unwrap_err().code, Code::InvalidRequest, "{body}");
        }
        assert_eq!(read_page(&service, "c", PageQuery::default()).await.unwrap().messages, []);
        assert!(send_message(&service, "c", "hi").await.unwrap().created_at <= cluster.clock.now());
    });
}
