//! Reads and scans across more adjacent deleted rows than Cassandra's `tombstone_failure_threshold`, on a real server.

use std::ops::Bound;
use std::time::{Duration, Instant};

use throng_cql::{CqlUrl, Settings};
use throng_store::testing::create_test_cql_url;
use throng_store::testing::fixtures::{Post, Vote, apply_batch};
use throng_store::{
    Key, RangeQuery, RawRow, Row, Rows, ScanStart, Schema, Store, TableScan, Text, TokenRange, U64, table,
};
use throng_store_cql::CqlStore;

const DELETED_ROW_COUNT: u64 = 105_000;
const FIRST_SNOWFLAKE: u64 = 1_234_567_890_123_456_789;

table! {
    struct Reaction in "reactions" = 5 {
        partition { user: Text }
        clustering Ascending { room: Text, generation: U64, post: U64, emoji: Text }
        values {}
    }
}

static SCHEMA: Schema =
    Schema { version: 1, tables: &[Post::TABLE, Vote::TABLE, Reaction::TABLE], retired_tables: &[] };

/// A keyspace with one partition whose rows at the indexes `0..DELETED_ROW_COUNT` are deleted, except for `live_keys`.
struct Fixture {
    url: CqlUrl,
    /// It is separate from the stores that read, as on another node.
    writer: CqlStore,
    /// In stored order.
    live_keys: Vec<Vec<u8>>,
}

impl Fixture {
    async fn create(create_key: impl Fn(u64) -> Key, live_indexes: impl IntoIterator<Item = u64>) -> Self {
        let url: CqlUrl = create_test_cql_url().parse().unwrap();
        let writer = CqlStore::open(&url, &SCHEMA, &Settings::default()).await.unwrap();
        for first_index in (0..DELETED_ROW_COUNT).step_by(1000) {
            let indexes = first_index..first_index + 1000;
            apply_batch(&writer, |write| indexes.for_each(|index| write.delete(&create_key(index)))).await.unwrap();
        }
        let mut fixture = Self { url, writer, live_keys: Vec::new() };
        fixture.insert_rows(live_indexes.into_iter().map(create_key).collect()).await;
        fixture
    }

    async fn insert_rows(&mut self, keys: Vec<Key>) {
        let rows = keys.iter().map(|key| RawRow { key: key.as_bytes(), value: &[] });
        apply_batch(&self.writer, |write| rows.for_each(|row| write.put_raw(row))).await.unwrap();
        self.live_keys.extend(keys.iter().map(|key| key.as_bytes().to_vec()));
        self.live_keys.sort_unstable();
    }

    /// Opens a store with no cached split points.
    async fn open_store(&self) -> CqlStore {
        CqlStore::open(&self.url, &SCHEMA, &Settings::default()).await.unwrap()
    }

    /// Asserts that `query` returns the live rows in its range, and prints its duration.
    async fn assert_read(&self, store: &CqlStore, description: &str, query: RangeQuery) {
        let range = query.get_key_range().unwrap();
        let mut expected = Vec::from_iter(self.live_keys.iter().filter(|&key| range.contains(key)).cloned());
        if query.reverse {
            expected.reverse();
        }
        expected.truncate(query.limit);
        let (table_name, started_at) = (query.within.table().name, Instant::now());
        assert_eq!(list_keys(&store.read(query).await.unwrap()), expected, "{description}");
        println!("{table_name}, {description}: {:?}", started_at.elapsed());
    }

    /// Asserts that a scan returns each live row once, and each partition's rows in stored order.
    async fn assert_scan(&self, store: &dyn Store, scan: TableScan) {
        let (table, started_at) = (scan.table, Instant::now());
        let (mut keys, mut rest) = (Vec::new(), Some(scan));
        while let Some(scan) = rest {
            let page = store.scan(scan).await.unwrap();
            keys.extend(list_keys(&page.rows));
            rest = page.rest;
        }
        keys.sort_by(|left, right| table.get_partition_prefix(left).cmp(table.get_partition_prefix(right)));
        assert_eq!(keys, self.live_keys);
        println!("{}, scan: {:?}", table.name, started_at.elapsed());
    }

    async fn drop_keyspace(self) {
        let session = throng_cql::connect(&self.url, &Settings::default()).await.unwrap();
        session.query_unpaged(format!("DROP KEYSPACE {}", self.url.keyspace()), ()).await.unwrap();
    }
}

fn list_keys(rows: &Rows) -> Vec<Vec<u8>> {
    rows.raw().map(|row| row.key.to_vec()).collect()
}

#[tokio::test]
async fn reads_and_scans_descending_snowflake_ids() {
    let create_key = |index: u64| Post::key("hall", 0, FIRST_SNOWFLAKE + (index << 22));
    let live_indexes = [0, 1, 50_000].into_iter().chain(DELETED_ROW_COUNT..DELETED_ROW_COUNT + 3);
    let mut fixture = Fixture::create(create_key, live_indexes).await;
    let store = fixture.open_store().await;
    let query = RangeQuery::new(Post::partition("hall", 0));
    fixture.assert_read(&store, "first read", query.clone().limit(50)).await;
    fixture.assert_read(&store, "later read", query.clone().limit(50)).await;

    // Cached split points must not hide rows that another node has written since.
    fixture.insert_rows((500..DELETED_ROW_COUNT).step_by(997).map(create_key).collect()).await;
    fixture.assert_read(&store, "later read in reverse", query.clone().reverse(true)).await;
    fixture.assert_read(&store, "bounded read", query.after(Some(create_key(50_000))).limit(7)).await;

    fixture.insert_rows((1..200).map(|day| Post::key("hall", day, day)).collect()).await;
    let scan = TableScan::new(Post::TABLE, ScanStart::Tokens(TokenRange::RING));
    fixture.assert_scan(&fixture.open_store().await, scan).await;
    fixture.drop_keyspace().await;
}

#[tokio::test]
async fn reads_and_scans_text_with_a_common_prefix() {
    let create_key = |index: u64| Vote::key("hall", 0, &format!("user-{index:06}"));
    // The first 1,100 rows fill pages before the request that fails.
    let mut fixture = Fixture::create(create_key, (0..1100).chain([60_000, DELETED_ROW_COUNT])).await;
    let store = fixture.open_store().await;
    let query = RangeQuery::new(Vote::partition("hall"));
    fixture.assert_read(&store, "first read in reverse", query.clone().reverse(true).limit(50)).await;
    fixture.assert_read(&store, "later read", query.clone()).await;
    let prefix_query = RangeQuery::new(Vote::partition("hall").with_column::<U64>(0));
    let prefix_query = prefix_query.to(Bound::Excluded(create_key(DELETED_ROW_COUNT)));
    fixture.assert_read(&fixture.open_store().await, "first read after live pages", prefix_query).await;

    fixture.insert_rows((0..200).map(|index| Vote::key(&format!("room-{index}"), 0, "")).collect()).await;
    let scan = TableScan::new(Vote::TABLE, ScanStart::Tokens(TokenRange::RING)).limit(300);
    fixture.assert_scan(&fixture.open_store().await, scan).await;
    fixture.drop_keyspace().await;
}

#[tokio::test]
async fn cancelled_reads_of_four_columns_make_progress() {
    let create_key = |index: u64| Reaction::key("ann", "hall", 0, FIRST_SNOWFLAKE + (index << 28), "👍");
    let mut fixture = Fixture::create(create_key, [70_000]).await;
    fixture.insert_rows(vec![Reaction::key("ann", "attic", 0, 1, "é"), Reaction::key("ann", "yard", 3, 1, "")]).await;
    let store = fixture.open_store().await;
    let query = RangeQuery::new(Reaction::partition("ann"));

    // The timeout scales with the server's speed. It allows three of the ten or so requests that fail.
    let started_at = Instant::now();
    store
        .read(query.clone().from(Bound::Included(create_key(0))).to(Bound::Excluded(create_key(70_000))))
        .await
        .unwrap();
    let timeout = (started_at.elapsed() * 5).max(Duration::from_secs(1));
    let (started_at, mut cancelled_count) = (Instant::now(), 0);
    while tokio::time::timeout(timeout, fixture.assert_read(&store, "retry", query.clone())).await.is_err() {
        cancelled_count += 1;
        assert!(cancelled_count < 30, "{cancelled_count} reads timed out after {timeout:?} each");
    }
    println!("reactions, {cancelled_count} reads cancelled after {timeout:?}, in total: {:?}", started_at.elapsed());
    fixture.assert_read(&store, "later read in reverse", query.reverse(true)).await;
    fixture.drop_keyspace().await;
}
