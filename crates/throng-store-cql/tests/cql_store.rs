//! The CQL store on a real server: conformance, schema creation and changes, and outages.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use scylla::client::session::Session;
use throng_cql::{CqlUrl, Settings};
use throng_store::testing::conformance::assert_conformance;
use throng_store::testing::create_test_cql_url;
use throng_store::testing::fixtures::*;
use throng_store::{
    Error, FormatMismatch, RangeQuery, Row, ScanStart, Schema, Store, TableScan, Text, TextList, TokenRange, U64, table,
};
use throng_store_cql::{CqlStore, OpenError};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

struct Keyspace(CqlUrl);

impl Keyspace {
    fn new() -> Self {
        Self(create_test_cql_url().parse().unwrap())
    }

    async fn open(&self, schema: &'static Schema) -> Result<CqlStore, OpenError> {
        CqlStore::open(&self.0, schema, &Settings::default()).await
    }

    async fn connect(&self) -> Session {
        let session = throng_cql::connect(&self.0, &Settings::default()).await.unwrap();
        session.use_keyspace(self.0.keyspace(), true).await.unwrap();
        session
    }

    async fn drop_keyspace(self) {
        let drop = format!("DROP KEYSPACE {}", self.0.keyspace());
        tokio::time::timeout(Duration::from_secs(60), self.connect().await.query_unpaged(drop, ()))
            .await
            .unwrap()
            .unwrap();
    }
}

#[tokio::test]
async fn passes_conformance_suite() {
    let keyspace = Keyspace::new();
    assert_conformance(&keyspace.open(&SCHEMA).await.unwrap()).await;
    keyspace.drop_keyspace().await;
}

#[tokio::test]
async fn concurrent_opens_create_one_readable_schema() {
    let keyspace = Keyspace::new();
    let nodes: Vec<_> =
        join_all([(); 3].map(|()| keyspace.open(&SCHEMA))).await.into_iter().map(Result::unwrap).collect();
    write_posts(&nodes[0], "hall", [1], b"").await.unwrap();
    assert_eq!(read_post_ids(&nodes[2], query_posts("hall")).await, [1]);

    // The driver fails on a null in any of these types except the list, which is therefore read as an `Option`.
    apply_batch(&nodes[1], |write| write.put(&Room { room: "hall", order: 7, ..Room::default() })).await.unwrap();
    let query = r#"SELECT room, "order", "table", open, icon, tags, toUnixTimestamp(closed_at) FROM rooms"#;
    let rows = keyspace.connect().await.query_unpaged(query, ()).await.unwrap().into_rows_result().unwrap();
    let row = rows.single_row::<(&str, i64, &str, bool, &[u8], Option<Vec<String>>, i64)>().unwrap();
    assert_eq!(row, ("hall", 7, "", false, &[][..], Some(Vec::new()), throng_store::TimestampMillis::NONE_IN_CQL));

    nodes[0].close().await;
    assert!(matches!(nodes[0].read(query_posts("hall")).await, Err(Error::Stopped(_))));
    keyspace.drop_keyspace().await;
    assert!(matches!(write_posts(&nodes[1], "hall", [2], b"").await, Err(Error::Rejected(_) | Error::Unavailable(_))));
}

table! {
    struct ExtendedVote in "votes" = 2 {
        partition { room: Text }
        clustering Ascending { post: U64, voter: Text }
        values { weight: U64, reason: Text, tags: TextList }
    }
}

static FIRST_SCHEMA: Schema = Schema { version: 1, tables: &[Post::TABLE, Vote::TABLE], retired_tables: &[] };
static SECOND_SCHEMA: Schema =
    Schema { version: 2, tables: &[ExtendedVote::TABLE, Room::TABLE], retired_tables: &[Post::TABLE, Ticket::TABLE] };

#[tokio::test]
async fn concurrent_opens_extend_earlier_format_and_keep_its_retired_tables() {
    let keyspace = Keyspace::new();
    let first = keyspace.open(&FIRST_SCHEMA).await.unwrap();
    write_posts(&first, "hall", [1, 2], b"").await.unwrap();
    apply_batch(&first, |write| write.put(&Vote { room: "hall", post: 1, voter: "ada", weight: 3 })).await.unwrap();

    let nodes: Vec<_> =
        join_all([(); 3].map(|()| keyspace.open(&SECOND_SCHEMA))).await.into_iter().map(Result::unwrap).collect();
    let old_vote = ExtendedVote { room: "hall", post: 1, voter: "ada", weight: 3, ..ExtendedVote::default() };
    let new_vote = ExtendedVote { post: 2, reason: "funny", tags: vec!["x"], ..old_vote.clone() };
    apply_batch(&nodes[0], |write| {
        write.put(&new_vote);
        write.put(&Room { room: "hall", ..Room::default() });
        write.delete(&Post::key("hall", 0, 1));
    })
    .await
    .unwrap();
    let votes = nodes[1].read(RangeQuery::new(ExtendedVote::partition("hall"))).await.unwrap();
    assert_eq!(votes.decode(), Ok(vec![old_vote, new_vote]));
    assert_eq!(read_post_ids(&nodes[2], query_posts("hall")).await, [2]);

    // A retired table that the keyspace never had is not created, and reads as empty.
    assert!(keyspace.connect().await.query_unpaged("SELECT * FROM tickets", ()).await.is_err());
    let page = nodes[0].scan(TableScan::new(Ticket::TABLE, ScanStart::Tokens(TokenRange::RING))).await.unwrap();
    assert!(page.rows.is_empty() && page.rest.is_none());
    assert!(nodes[0].get(vec![Ticket::key("hall", "a")]).await.unwrap().is_empty());

    assert_eq!(nodes[0].read_format_version().await, Ok(1));
    nodes[1].raise_format_version(2).await.unwrap();
    let error = keyspace.open(&FIRST_SCHEMA).await.unwrap_err();
    assert!(
        matches!(&error, OpenError::Format(FormatMismatch { found, expected, .. }) if found == "2" && expected == "1"),
        "{error}"
    );
    keyspace.drop_keyspace().await;
}

/// Proxies connections to `server` while `is_up`. Otherwise it keeps them open without responding, like a suspended
/// process.
async fn run_proxy(listener: TcpListener, server: String, is_up: Arc<watch::Sender<bool>>) {
    while let Ok((mut client, _)) = listener.accept().await {
        let mut server = TcpStream::connect(&server).await.unwrap();
        let mut is_up = is_up.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = is_up.wait_for(|&is_up| !is_up) => {}
                _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return,
            }
            let _ = is_up.wait_for(|&is_up| is_up).await;
        });
    }
}

#[tokio::test]
async fn calls_time_out_during_outage_and_succeed_after_recovery() {
    let keyspace = Keyspace::new();
    let is_up = Arc::new(watch::Sender::new(true));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("cql://{}/{}", listener.local_addr().unwrap(), keyspace.0.keyspace()).parse().unwrap();
    tokio::spawn(run_proxy(listener, keyspace.0.hosts()[0].clone(), is_up.clone()));
    let store = CqlStore::open(&url, &SCHEMA, &Settings::default()).await.unwrap();
    write_posts(&store, "hall", [1], b"").await.unwrap();

    is_up.send_replace(false);
    let writes = join_all((0..2000).map(|_| write_posts(&store, "hall", [2], b"")));
    let (writes, read, register) = tokio::join!(writes, store.read(query_posts("hall")), store.read_register("lease"));
    for outcome in writes.into_iter().chain([read.map(drop), register.map(drop)]) {
        assert!(matches!(outcome, Err(Error::Unavailable(_))), "{outcome:?}");
    }
    wait_until("a call fails without waiting for its timeout", async || {
        matches!(tokio::time::timeout(Duration::from_secs(1), store.read(query_posts("hall"))).await, Ok(Err(_)))
    })
    .await;

    is_up.send_replace(true);
    wait_until("writes resume", async || write_posts(&store, "hall", [2], b"").await.is_ok()).await;
    assert_eq!(read_post_ids(&store, query_posts("hall")).await, [2, 1]);
    keyspace.drop_keyspace().await;
}
