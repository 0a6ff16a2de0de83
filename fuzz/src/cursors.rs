//! Passes a cursor or an event id to a running service, which must respond or reject the cursor as invalid.
#![no_main]

use std::sync::{Arc, LazyLock};

use futures_util::StreamExt;
use tempfile::TempDir;
use throng_model::{Code, Cursor, EventFilter, ListQuery, MessageId, ReadStateOrder, ReadStateQuery, Result};
use throng_service::{Config, SCHEMA, Service};
use throng_store_embedded::EmbeddedStore;
use tokio::runtime::{Builder, Runtime};

const HISTORY: &str = r#"{"type":"message","channel_id":"a","id":"5","author_id":"a","content":"hi","pinned":true}
{"type":"reactions","channel_id":"a","message_id":"5","emoji":"a","user_ids":["a"]}
{"type":"member","channel_id":"a","user_id":"a","last_read_id":"0"}"#;

static SERVICE: LazyLock<(Runtime, Service, TempDir)> = LazyLock::new(|| {
    let (runtime, directory) = (Builder::new_current_thread().enable_time().build().unwrap(), TempDir::new().unwrap());
    let store = Arc::new(EmbeddedStore::open(&directory, &SCHEMA, 16 << 20).unwrap());
    let service = runtime.block_on(Service::new(store, Config::default(), None)).unwrap();
    runtime.block_on(service.start()).unwrap();
    runtime.block_on(service.import(HISTORY.as_bytes())).unwrap();
    (runtime, service, directory)
});

async fn request_list(service: &Service, list_index: u8, cursor: Option<Cursor>) -> Result<()> {
    let (channel, user, query) = ("a".parse()?, "a".parse()?, ListQuery { limit: None, cursor: cursor.clone() });
    let states = |order| ReadStateQuery { order, cursor, ..ReadStateQuery::default() };
    match list_index % 7 {
        0 => service.list_channels(query).await.map(drop),
        1 => service.list_members(channel, query).await.map(drop),
        2 => service.list_pins(channel, query).await.map(drop),
        3 => service.list_reactors(channel, MessageId(5), "a".parse()?, query).await.map(drop),
        4 => service.list_user_messages(user, query).await.map(drop),
        5 => service.list_read_states(user, states(ReadStateOrder::Channel)).await.map(drop),
        _ => service.list_read_states(user, states(ReadStateOrder::Activity)).await.map(drop),
    }
}

libfuzzer_sys::fuzz_target!(|input: (u8, &str)| {
    let ((list_index, text), (runtime, service, _)) = (input, &*SERVICE);
    runtime.block_on(async {
        // A cursor is Base64-encoded JSON, which a fuzzer is unlikely to generate.
        let cursor =
            serde_json::from_str::<serde_json::Value>(text).map_or(Cursor(text.into()), |value| Cursor::encode(&value));
        if let Err(error) = request_list(service, list_index, Some(cursor)).await {
            assert_eq!(error.code, Code::InvalidRequest, "{error}");
        }
        let first_frame =
            Box::pin(service.subscribe(EventFilter::default(), Some(text)).await.unwrap()).next().await.unwrap();
        assert!(first_frame.ends_with(b"\n\n"), "{first_frame:?}");
    });
});
