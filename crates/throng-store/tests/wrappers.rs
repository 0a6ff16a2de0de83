//! The instrumented, fault-injecting and simulated stores.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use throng_store::testing::conformance::assert_conformance;
use throng_store::testing::fixtures::*;
use throng_store::testing::{FaultInjectingStore, Faults, NetworkFaults, SimulatedCluster};
use throng_store::{Counters, Error, InstrumentedStore, Register, Store};
use tokio::time::{advance, timeout};

fn create_fault_injecting_store() -> FaultInjectingStore {
    FaultInjectingStore::new(SimulatedCluster::new(&SCHEMA, 1).connect(), 1)
}

#[tokio::test(start_paused = true)]
async fn counts_register_calls_separately_from_reads() {
    let inner = Arc::new(create_fault_injecting_store());
    let store = InstrumentedStore::new(inner.clone());
    write_posts(&store, "hall", 0..3, b"").await.unwrap();
    read_post_ids(&store, query_posts("hall")).await;
    store.compare_and_swap("lease", &store.read_register("lease").await.unwrap(), "a").await.unwrap();
    inner.set_faults(Faults { outage: true, ..Faults::default() });
    write_posts(&store, "hall", 0..3, b"").await.unwrap_err();
    assert_eq!(
        store.counters(),
        Counters { reads: 1, rows_read: 3, writes: 2, rows_written: 3, register_calls: 2, errors: 1 }
    );
}

#[tokio::test(start_paused = true)]
async fn failed_write_takes_effect_only_with_fail_after() {
    let store = create_fault_injecting_store();
    let none = Faults::default();
    store.set_faults(Faults { fail_before: 1.0, ..none });
    write_posts(&store, "hall", [1], b"").await.unwrap_err();
    store.set_faults(Faults { fail_after: 1.0, fail_reads: 1.0, ..none });
    write_posts(&store, "hall", [2], b"").await.unwrap_err();
    store.read(query_posts("hall")).await.unwrap_err();
    store.set_faults(Faults { disk_full: true, ..none });
    assert_eq!(write_posts(&store, "hall", [3], b"").await, Err(Error::DiskFull));
    assert_eq!(read_post_ids(&store, query_posts("hall")).await, [2]);
}

#[tokio::test(start_paused = true)]
async fn read_blocked_after_execution_returns_stale_result() {
    let store = create_fault_injecting_store();
    store.after_read.hold();
    let write = async {
        store.after_read.wait_for_calls(1).await;
        write_posts(&store, "hall", [1], b"").await.unwrap();
        store.after_read.release();
    };
    assert_eq!(tokio::join!(read_post_ids(&store, query_posts("hall")), write).0, [0_u64; 0]);
    assert_eq!(store.after_read.waiting_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn simulated_write_or_swap_can_apply_long_after_it_failed() {
    let cluster = SimulatedCluster::new(&SCHEMA, 1);
    let store = cluster.connect();
    let next = Register::default().next("a".into());
    let hour = Duration::from_secs(3600);
    cluster.set_faults(NetworkFaults { delay_probability: 1.0, max_delay: hour, ..NetworkFaults::default() });
    write_posts(&*store, "hall", [1], b"").await.unwrap_err();
    store.compare_and_swap("lease", &Register::default(), &next.value).await.unwrap_err();
    assert_eq!(
        (read_post_ids(&*store, query_posts("hall")).await, store.read_register("lease").await.unwrap().version),
        (vec![], 0)
    );
    advance(hour).await;
    assert_eq!(
        (read_post_ids(&*store, query_posts("hall")).await, store.read_register("lease").await.unwrap()),
        (vec![1], next)
    );
}

#[tokio::test(start_paused = true)]
async fn simulated_rows_disappear_only_after_failed_write_without_read_repair() {
    let count_disappearances = async |read_repair| {
        let cluster = SimulatedCluster::new(&SCHEMA, 7);
        let store = cluster.connect();
        let mut acknowledged = BTreeSet::new();
        cluster.set_faults(NetworkFaults { loss_probability: 0.5, ..NetworkFaults::default() });
        for id in 0..50 {
            acknowledged.extend(write_posts(&*store, "hall", [id], b"").await.map(|()| id));
        }
        cluster.set_faults(NetworkFaults { read_repair, ..NetworkFaults::default() });
        let mut seen = BTreeSet::new();
        let mut disappearance_count = 0;
        for _ in 0..20 {
            let now = BTreeSet::from_iter(read_post_ids(&*store, query_posts("hall")).await);
            assert!(!acknowledged.is_empty() && now.is_superset(&acknowledged));
            disappearance_count += seen.difference(&now).count();
            seen = now;
        }
        disappearance_count
    };
    assert_eq!(count_disappearances(true).await, 0);
    assert!(count_disappearances(false).await > 0);
    assert_eq!(
        count_disappearances(false).await,
        count_disappearances(false).await,
        "the same seed must give the same result"
    );
}

#[tokio::test(start_paused = true)]
async fn disconnecting_or_pausing_one_client_affects_no_other() {
    let cluster = SimulatedCluster::new(&SCHEMA, 1);
    let disconnected = cluster.connect();
    let paused = cluster.connect();
    let healthy = cluster.connect();
    disconnected.set_disconnected(true);
    paused.pause.hold();
    write_posts(&*disconnected, "hall", [1], b"").await.unwrap_err();
    let mut pending_write = std::pin::pin!(write_posts(&*paused, "hall", [2], b""));
    timeout(Duration::from_secs(60), &mut pending_write).await.unwrap_err();
    assert_eq!(read_post_ids(&*healthy, query_posts("hall")).await, [0_u64; 0]);
    paused.pause.release();
    pending_write.await.unwrap();
    assert_eq!(read_post_ids(&*healthy, query_posts("hall")).await, [2]);
}

#[tokio::test(start_paused = true)]
async fn partition_faults_affect_only_the_selected_partitions() {
    let store = create_fault_injecting_store();
    let faults = store.select_partitions(&SCHEMA, |_, key| key == "hall");
    faults.set_failing_reads(true);
    faults.set_failing_writes(true);
    store.read(query_posts("hall")).await.unwrap_err();
    write_posts(&store, "hall", [1], b"").await.unwrap_err();
    faults.set_failing_reads(false);
    faults.set_failing_writes(false);

    faults.before_write.hold();
    let write_other_partition = async {
        faults.before_write.wait_for_calls(1).await;
        write_posts(&store, "hallway", [3], b"").await.unwrap();
        assert_eq!(
            (read_post_ids(&store, query_posts("hall")).await, read_post_ids(&store, query_posts("hallway")).await),
            (vec![], vec![3])
        );
        faults.before_write.release();
    };
    tokio::join!(write_posts(&store, "hall", [2], b""), write_other_partition).0.unwrap();
    assert_eq!(read_post_ids(&store, query_posts("hall")).await, [2]);
}

#[tokio::test(start_paused = true)]
async fn simulated_store_passes_conformance_suite() {
    let cluster = SimulatedCluster::new(&SCHEMA, 1);
    cluster.set_faults(NetworkFaults { latency: Duration::from_millis(20), ..NetworkFaults::default() });
    assert_conformance(&*cluster.connect()).await;
}
