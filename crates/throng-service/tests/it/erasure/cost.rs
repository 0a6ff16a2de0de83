//! An erasure's work is linear in the user's data, and leaves other channels' caches intact.

use async_trait::async_trait;
use parking_lot::Mutex;
use throng_model::PageQuery;
use throng_store::{Capabilities, InstrumentedStore, Key, RangeQuery, Register, Rows, ScanPage, WriteBatch};

use super::*;
use crate::{harness::read_page, stores::open_embedded_store};

/// Counts the deleted rows that range reads pass over.
struct TombstoneCountingStore {
    inner: Arc<dyn Store>,
    deleted_keys: Mutex<BTreeSet<Vec<u8>>>,
    tombstone_count: Mutex<usize>,
}

#[async_trait]
impl Store for TombstoneCountingStore {
    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    async fn read(&self, query: RangeQuery) -> throng_store::Result<Rows> {
        let rows = self.inner.read(query.clone()).await?;
        if let Some(mut range) = query.get_key_range().filter(|_| !query.reverse) {
            if let Some(last_row) = rows.raw().next_back().filter(|_| query.is_filled_by(&rows)) {
                range.end = last_row.key.into();
            }
            *self.tombstone_count.lock() += self.deleted_keys.lock().range(range).count();
        }
        Ok(rows)
    }

    async fn get(&self, keys: Vec<Key>) -> throng_store::Result<Rows> {
        self.inner.get(keys).await
    }

    async fn scan(&self, scan: TableScan) -> throng_store::Result<ScanPage> {
        self.inner.scan(scan).await
    }

    async fn write(&self, write: Arc<WriteBatch>, timestamp: u64) -> throng_store::Result<()> {
        let deletes = write.changes().filter(|mutation| mutation.value.is_none());
        self.deleted_keys.lock().extend(deletes.map(|mutation| mutation.key.to_vec()));
        self.inner.write(write, timestamp).await
    }

    async fn read_register(&self, name: &str) -> throng_store::Result<Register> {
        self.inner.read_register(name).await
    }

    async fn compare_and_swap(&self, name: &str, expected: &Register, value: &str) -> throng_store::Result<bool> {
        self.inner.compare_and_swap(name, expected, value).await
    }

    async fn read_format_version(&self) -> throng_store::Result<u32> {
        self.inner.read_format_version().await
    }

    async fn raise_format_version(&self, version: u32) -> throng_store::Result<()> {
        self.inner.raise_format_version(version).await
    }
}

/// Returns the reads, and the tombstones that they pass over, of erasing a user who wrote in `channel_count` channels.
async fn measure_erasure(channel_count: usize) -> (u64, usize) {
    let directory = tempfile::tempdir().unwrap();
    let inner = Arc::new(InstrumentedStore::new(open_embedded_store(directory.path())));
    let store = Arc::new(TombstoneCountingStore {
        inner: inner.clone(),
        deleted_keys: Mutex::default(),
        tombstone_count: Mutex::default(),
    });
    let service = Service::new(store.clone(), Config::default(), None).await.unwrap();
    service.start().await.unwrap();
    import_records(&service, (0..channel_count).map(|index| create_message_record(&index.to_string(), 1, USER))).await;
    let initial_read_count = inner.counters().reads;
    service.erase_user(parse_str(USER)).await.unwrap();
    // Polling the status would add reads. The job's last write is the only delete in `chores`.
    wait_until(async || store.deleted_keys.lock().iter().any(|key| SCHEMA.find_table(key).unwrap().name == "chores"))
        .await;
    let cost = (inner.counters().reads - initial_read_count, *store.tombstone_count.lock());
    assert_no_user_data(&*inner).await;
    service.close().await;
    cost
}

#[tokio::test]
async fn reads_and_tombstones_are_linear_in_channel_count() {
    let (small, large) = (measure_erasure(50).await, measure_erasure(200).await);
    println!("reads and tombstones: {small:?} for 50 channels, {large:?} for 200");
    assert!(small.0 >= 50 && large.0 <= 4 * small.0, "{small:?} {large:?}");
    assert!(large.1 <= 200, "{small:?} {large:?}");
}

#[tokio::test(start_paused = true)]
async fn drops_only_cached_pages_that_name_user() {
    let database = TestDatabase::new(0);
    let nodes = [database.start_node("0").await, database.start_node("1").await];
    let service = &nodes[0].service;
    send_as_user(service, "authored").await.unwrap();
    send_mention(service, "mentioned").await.unwrap();
    import_records(service, (1..=30).map(|id| create_message_record("other", id, "bob"))).await;
    let stale_query = || PageQuery { max_stale: Some(3600), ..PageQuery::default() };
    let old_query = || PageQuery { before: Some(MessageId(10)), ..PageQuery::default() };
    for node in &nodes {
        for channel_id in ["authored", "mentioned", "other"] {
            read_page(&node.service, channel_id, stale_query()).await.unwrap();
        }
    }
    let old_page = read_page(service, "other", old_query()).await.unwrap();
    erase_user(service).await;

    nodes.iter().for_each(|node| node.select_partitions("messages", "other").set_failing_reads(true));
    assert_eq!(read_page(service, "other", old_query()).await.unwrap(), old_page);
    for node in &nodes {
        let page = node.service.get_page(parse_str("other"), stale_query()).await.unwrap();
        assert!(page.age > Some(Duration::from_millis(20)), "the page was read again: its age is {:?}", page.age);
        assert_eq!(read_page(&node.service, "authored", stale_query()).await.unwrap().messages, []);
        let page = read_page(&node.service, "mentioned", stale_query()).await.unwrap();
        assert_eq!(page.messages[0].mentions, [parse_str("cy")]);
    }
}
