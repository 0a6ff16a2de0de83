//! A wrong system clock raises no id, date, write timestamp, lease ceiling or floor, and a corrected one takes effect.

use std::{sync::Arc, time::Duration};

use throng_model::{Message, StartMove, Timestamp};
use throng_service::{Config, Service};
use throng_store::{Store, testing::create_test_cql_url};
use tokio::time::{advance, sleep};

use crate::{
    harness::{
        SimulatedNetwork, WallClock, YEAR_SECONDS, create_small_config, retry_transient_errors, run_with_paused_time,
        send_message, wait_until,
    },
    stores::{TestStoreFactory, open_cql_store, open_embedded_store},
    test_cluster::TestCluster,
};

const TOLERANCE_MICROS: i64 = 10_000_000;

#[track_caller]
fn assert_dated(message: &Message, expected: Timestamp) {
    for time in [message.created_at, message.id.time()] {
        assert!((time.as_micros() - expected.as_micros()).abs() < TOLERANCE_MICROS, "{time} is not {expected}");
    }
}

/// Asserts that no write timestamp, lease ceiling or floor is ahead of the correct time.
async fn assert_nothing_ahead(cluster: &TestCluster) {
    let limit = (cluster.clock.now().as_micros() + TOLERANCE_MICROS) as u64;
    assert!(cluster.store.get_max_timestamp() < limit);
    for (name, register) in cluster.list_registers("").await.into_iter().filter(|(name, _)| name != "hash_key") {
        let value: serde_json::Value = serde_json::from_str(&register.value).unwrap();
        let field = if name == "cluster" { "timestamp_floor" } else { "ceiling" };
        assert!(value[field].as_u64().unwrap() < limit, "{name}: {value}");
    }
}

/// Advances tokio's clock, and with it the monotonic clock, on a runtime that also waits for the disk.
async fn advance_seconds(seconds: u64) {
    tokio::time::pause();
    for _ in 0..seconds {
        advance(Duration::from_secs(1)).await;
    }
    tokio::time::resume();
}

async fn start_embedded(directory: &tempfile::TempDir, clock: &WallClock) -> Service {
    let store = open_embedded_store(directory.path());
    let service = Service::new(store, create_small_config(clock, false), None).await.unwrap();
    service.start().await.unwrap();
    service
}

#[tokio::test]
async fn embedded_node_ignores_transient_step() {
    let directory = tempfile::tempdir().unwrap();
    let correct = WallClock::new();
    let system = correct.fork_clock();
    let service = start_embedded(&directory, &system).await;
    // Steps that recur do not add up to one that persists.
    for _ in 0..3 {
        system.set_offset_seconds(YEAR_SECONDS);
        assert_dated(&send_message(&service, "c", "ahead").await.unwrap(), correct.now());
        advance_seconds(400).await;
        assert_dated(&send_message(&service, "c", "still ahead").await.unwrap(), correct.now());
        system.set_offset_seconds(0);
        advance_seconds(10).await;
        assert_dated(&send_message(&service, "c", "corrected").await.unwrap(), correct.now());
    }
}

#[tokio::test]
async fn embedded_node_follows_correction_or_suspension() {
    for (initial_offset_seconds, delay_seconds) in [(-YEAR_SECONDS, 620), (-8 * 3600, 45), (YEAR_SECONDS, 25)] {
        let directory = tempfile::tempdir().unwrap();
        let system = WallClock::new();
        system.set_offset_seconds(initial_offset_seconds);
        let service = start_embedded(&directory, &system).await;
        system.set_offset_seconds(0);
        advance_seconds(delay_seconds).await;
        assert_dated(&send_message(&service, "c", "hi").await.unwrap(), system.now());
    }
}

#[tokio::test]
async fn embedded_node_that_is_ahead_of_moves_target_writes_no_row_to_it() {
    let directory = tempfile::tempdir().unwrap();
    let cluster = TestCluster::new(0);
    cluster.add_database_clock();
    let system = cluster.clock.fork_clock();
    system.set_offset_seconds(YEAR_SECONDS);
    let target: Arc<dyn Store> = cluster.store.connect();
    let config = Config {
        store_factory: Some(Arc::new(TestStoreFactory::Fixed(target))),
        ..create_small_config(&system, false)
    };
    let store = open_embedded_store(directory.path());
    let service = cluster.network.start_node("0", store, config).await.unwrap();
    send_message(&service, "c", "hi").await.unwrap();
    service.start_move(StartMove { to: "cql://target:9042/chat".into() }).await.unwrap();
    let get_problem = async || service.get_move_status().await.unwrap().problem.unwrap_or_default();
    wait_until(async || get_problem().await.contains("ahead of the target's clock")).await;
    assert_eq!(cluster.store.get_max_timestamp(), 0);
}

#[test]
fn cluster_ignores_lasting_step_of_one_node_or_of_database() {
    for steps_database in [false, true] {
        run_with_paused_time(0, async {
            let cluster = TestCluster::new(0);
            let database_clock = cluster.add_database_clock();
            let nodes = [cluster.start_node("0", 0).await, cluster.start_node("1", 0).await];
            if steps_database { &database_clock } else { &nodes[1].clock }.set_offset_seconds(8 * 3600);
            // A step of the reference by 8 hours would apply after 29 s.
            for seconds in [0, 45] {
                sleep(Duration::from_secs(seconds)).await;
                nodes[0].send_to_all("hi").await.iter().for_each(|message| assert_dated(message, cluster.clock.now()));
                assert_nothing_ahead(&cluster).await;
            }
            nodes[1].service.close().await;
            assert_nothing_ahead(&cluster).await;
        });
    }
}

#[test]
fn node_that_starts_ahead_of_database_uses_databases_time() {
    run_with_paused_time(0, async {
        let cluster = TestCluster::new(0);
        cluster.add_database_clock();
        let nodes = [cluster.start_node("0", YEAR_SECONDS).await, cluster.start_node("1", YEAR_SECONDS).await];
        nodes[0].send_to_all("hi").await.iter().for_each(|message| assert_dated(message, cluster.clock.now()));
        assert_nothing_ahead(&cluster).await;
    });
}

#[test]
fn node_that_starts_ahead_of_its_peers_uses_their_time() {
    run_with_paused_time(0, async {
        let cluster = TestCluster::new(0);
        let database_clock = cluster.add_database_clock();
        let _peer = cluster.start_node("0", 0).await;
        database_clock.set_offset_seconds(YEAR_SECONDS);
        let node = cluster.start_node("1", YEAR_SECONDS).await;
        node.send_to_all("hi").await.iter().for_each(|message| assert_dated(message, cluster.clock.now()));
        assert_nothing_ahead(&cluster).await;
    });
}

#[test]
fn one_database_node_that_is_behind_does_not_delay_cluster_time() {
    run_with_paused_time(0, async {
        let cluster = TestCluster::new(0);
        let clock = cluster.clock.fork_clock();
        let sample_count = std::sync::atomic::AtomicU64::new(0);
        cluster.store.set_clock(move || {
            let is_behind = sample_count.fetch_add(1, std::sync::atomic::Ordering::Relaxed).is_multiple_of(3);
            clock.now().as_micros() - i64::from(is_behind) * YEAR_SECONDS * 1_000_000
        });
        let node = cluster.start_node("0", 0).await;
        node.send_to_all("hi").await.iter().for_each(|message| assert_dated(message, cluster.clock.now()));
    });
}

#[test]
fn node_that_starts_behind_does_not_delay_cluster_time() {
    run_with_paused_time(0, async {
        let cluster = TestCluster::new(0);
        cluster.add_database_clock();
        let nodes = [cluster.start_node("0", -8 * 3600).await, cluster.start_node("1", 0).await];
        sleep(Duration::from_secs(120)).await;
        nodes[0].send_to_all("hi").await.iter().for_each(|message| assert_dated(message, cluster.clock.now()));
    });
}

#[tokio::test]
async fn node_that_starts_ahead_of_real_database_uses_databases_time() {
    let store = open_cql_store(&create_test_cql_url()).await;
    let system = WallClock::new();
    system.set_offset_seconds(30 * YEAR_SECONDS);
    let network = Arc::new(SimulatedNetwork::default());
    let before = Timestamp::now();
    let service = network.start_node("0", store, create_small_config(&system, false)).await.unwrap();
    let created_at = retry_transient_errors(|| send_message(&service, "c", "hi")).await.unwrap().created_at;
    let tolerance = Duration::from_secs(10);
    assert!(before < created_at.plus(tolerance) && created_at < Timestamp::now().plus(tolerance), "{created_at}");
    service.close().await;
}
