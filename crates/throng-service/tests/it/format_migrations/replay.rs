//! What the replay of the journal writes, and at which timestamps.

use std::sync::Arc;

use throng_service::{SCHEMA, Service};
use throng_store::{Row, Store, TokenRange, WriteBatch, testing::FaultInjectingStore};

use super::{format_1::*, interrupting_store::InterruptingStore};
use crate::{
    harness::{create_small_config, retry_transient_errors, run_with_paused_time, send_message},
    test_cluster::TestCluster,
};

async fn start_node(cluster: &TestCluster, store: Arc<dyn Store>) -> Service {
    cluster.network.start_node("new", store, create_small_config(&cluster.clock, false)).await.unwrap()
}

fn connect_with_recording(cluster: &TestCluster) -> Arc<InterruptingStore> {
    Arc::new(InterruptingStore::new(cluster.store.connect(), None))
}

#[test]
fn starts_unfinished_purges_and_does_not_restart_finished_one() {
    run_with_paused_time(0, async {
        let cluster = create_format_1_cluster(0).await;
        let store = connect_with_recording(&cluster);
        assert_migrated(&start_node(&cluster, store.clone()).await, &*store).await;
        for (channel_id, expected) in [("purged", false), ("with-messages", true)] {
            let key = JobRow::key(create_purge_row(channel_id, "").shard, "purge", channel_id, 0);
            assert_eq!(store.has_put_row(&key), expected, "{channel_id}");
        }
    });
}

#[test]
fn job_tombstone_decides_when_deleted_rows_are_unreadable() {
    run_with_paused_time(0, async {
        let cluster = TestCluster::new(0);
        cluster.store.set_format_version(1);
        let client = cluster.store.connect();
        let mut batch = WriteBatch::default();
        for channel_id in ["finished", "unfinished"] {
            put_journal_row(&mut batch, channel_id, WRITTEN_AT, |batch| batch.put(&create_purge_row(channel_id, "")));
        }
        batch.delete(&JobRow::key(create_purge_row("finished", "").shard, "purge", "finished", 0));
        client.write(Arc::new(batch), WRITTEN_AT + 1).await.unwrap();

        let store = Arc::new(FaultInjectingStore::new(client.clone(), 0));
        store.select_partitions(&SCHEMA, |table, _| table.name == "members").set_failing_reads(true);
        let _service = start_node(&cluster, store).await;
        let jobs = scan_table(&*client, JobRow::TABLE).await;
        assert_eq!(Vec::from_iter(jobs.decode::<JobRow>().unwrap().iter().map(|job| job.subject)), ["unfinished"]);
    });
}

#[test]
fn skips_only_expired_nonces() {
    run_with_paused_time(0, async {
        let cluster = create_format_1_cluster(0).await;
        let store = connect_with_recording(&cluster);
        let mut batch = WriteBatch::default();
        for (channel_id, written_at) in [("expired", WRITTEN_AT), ("recent", CEILING)] {
            let nonce = NonceRow { channel_id, period: 0, author_id: "ada", nonce: "n", message_id: 1 };
            put_journal_row(&mut batch, channel_id, written_at, |batch| batch.put(&nonce));
        }
        cluster.store.connect().write(Arc::new(batch), CEILING).await.unwrap();
        start_node(&cluster, store.clone()).await;
        assert!(store.has_put_row(&NonceRow::key("recent", 0, "ada", "n")));
        assert!(!store.has_put_row(&NonceRow::key("expired", 0, "ada", "n")));
    });
}

#[test]
fn timestamps_are_above_format_1_and_below_live_writes() {
    run_with_paused_time(0, async {
        let cluster = create_format_1_cluster(0).await;
        let store = connect_with_recording(&cluster);
        let service = start_node(&cluster, store.clone()).await;
        let mut migration_writes = std::mem::take(&mut *store.writes.lock());
        // The hash key is created once, at the lowest timestamp.
        let is_hash_key =
            |key: &[u8]| throng_service::SCHEMA.find_table(key).is_some_and(|table| table.name == "hash_key");
        migration_writes.retain(|(batch, _)| !batch.changes().all(|mutation| is_hash_key(mutation.key)));
        let timestamps = Vec::from_iter(migration_writes.iter().map(|&(_, timestamp)| timestamp));
        assert!(timestamps[0] > CEILING && timestamps.is_sorted_by(|a, b| a < b), "{timestamps:?}");

        retry_transient_errors(|| send_message(&service, "unapplied", "live")).await.unwrap();
        let first_live_timestamp = store.writes.lock().iter().map(|&(_, timestamp)| timestamp).min();
        assert!(first_live_timestamp > timestamps.last().copied(), "{first_live_timestamp:?}, {timestamps:?}");
    });
}

#[test]
fn splits_ranges_whose_scans_fail() {
    run_with_paused_time(0, async {
        let cluster = create_format_1_cluster(0).await;
        let mut store = InterruptingStore::new(cluster.store.connect(), None);
        store.max_scan_width = TokenRange::RING.width() / 64;
        assert_migrated(&start_node(&cluster, Arc::new(store)).await, &*cluster.store.connect()).await;
    });
}

#[test]
fn new_store_is_not_migrated() {
    run_with_paused_time(0, async {
        let cluster = TestCluster::new(0);
        let _node = cluster.start_node("new", 0).await;
        assert_eq!(cluster.list_registers("format_migration").await, []);
    });
}
