//! Stores that must not be migrated yet, or at all, and stores that take part in a move.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use throng_model::{Code, ListQuery, Result, StartMove};
use throng_service::{Config, Service};
use throng_store::{Row, Store};
use tokio::time::{sleep, timeout};

use super::{
    format_1::*,
    interrupting_store::{InterruptingStore, Interruption},
};
use crate::{
    harness::{WallClock, create_small_config, run_with_paused_time},
    stores::{TestStoreFactory, open_embedded_store},
    test_cluster::TestCluster,
};

async fn try_start_node(cluster: &TestCluster) -> Result<Service> {
    cluster.network.start_node("new", cluster.store.connect(), create_small_config(&cluster.clock, false)).await
}

#[track_caller]
fn assert_conflict<T>(result: Result<T>, expected_detail: &str) {
    let error = result.err().expect("the call fails");
    assert!(error.code == Code::Conflict && error.detail.contains(expected_detail), "{error}");
}

#[test]
fn refuses_while_format_1_node_renews_its_lease_and_then_fences_it() {
    run_with_paused_time(0, async {
        let cluster = create_format_1_cluster(0).await;
        let store = cluster.store.connect();
        let format_1_map = store.read_register("cluster").await.unwrap();
        let renew_periodically = async {
            loop {
                sleep(Duration::from_secs(4)).await;
                renew_format_1_lease(&*store).await;
            }
        };
        tokio::select! {
            result = try_start_node(&cluster) => assert_conflict(result, "the node at old:7470 still holds a lease"),
            () = renew_periodically => {}
        }
        assert_eq!(store.read_format_version().await, Ok(1));
        assert_eq!(store.read_register("cluster").await.unwrap(), format_1_map);
        assert!(store.read_register(LEASE_REGISTER).await.unwrap().value.contains(r#""fenced":false"#));
        assert_eq!(cluster.store.get_max_timestamp(), CEILING, "a row was written");

        let service = try_start_node(&cluster).await.unwrap();
        assert!(store.read_register(LEASE_REGISTER).await.unwrap().value.contains(r#""fenced":true"#));
        // Format 1 cannot decode a slot map without `floor`, so it can acquire no slot.
        let map: Value = serde_json::from_str(&store.read_register("cluster").await.unwrap().value).unwrap();
        assert_eq!(map.get("floor"), None);
        assert_migrated(&service, &*store).await;
    });
}

#[test]
fn refuses_newer_format() {
    run_with_paused_time(0, async {
        let cluster = TestCluster::new(0);
        cluster.store.set_format_version(3);
        assert_conflict(try_start_node(&cluster).await, "has format 3, and this release reads formats up to 2");
        assert_eq!(cluster.list_registers("").await, []);
    });
}

#[test]
fn leaves_stale_or_incomplete_store_of_move_unchanged() {
    for (move_state, expected_detail) in [
        (json!({"retired": "cql://target/chat"}), "has moved to cql://target/chat"),
        (json!("filling"), "a move that has not finished"),
        (json!("filled"), "--confirm-move"),
    ] {
        run_with_paused_time(0, async {
            let cluster = create_format_1_cluster(0).await;
            let store = cluster.store.connect();
            write_format_1_slot_map(&*store, move_state).await;
            let registers = cluster.list_registers("").await;
            assert_conflict(try_start_node(&cluster).await, expected_detail);
            assert_eq!(store.read_format_version().await, Ok(1));
            assert_eq!(cluster.list_registers("").await, registers);
        });
    }
}

#[test]
fn aborts_unfinished_move_and_rejects_its_format_1_target() {
    run_with_paused_time(0, async {
        let cluster = create_format_1_cluster(0).await;
        let store = cluster.store.connect();
        write_format_1_slot_map(&*store, json!({"leaving": "cql://target/chat"})).await;
        let target = create_format_1_cluster(1).await.store.connect();
        write_format_1_slot_map(&*target, json!("filling")).await;

        let config = Config {
            store_factory: Some(Arc::new(TestStoreFactory::Fixed(target))),
            ..create_small_config(&cluster.clock, false)
        };
        let service = cluster.network.start_node("new", store.clone(), config).await.unwrap();
        assert_migrated(&service, &*store).await;
        assert_eq!(service.get_move_status().await.unwrap_err().code, Code::NotFound);
        let result = service.start_move(StartMove { to: "cql://target/chat".into() }).await;
        assert_conflict(result, "the target has format 1, expected 2");
    });
}

#[tokio::test]
async fn node_is_not_ready_and_serves_nothing_while_it_migrates() {
    let data_directory = tempfile::tempdir().unwrap();
    let embedded = open_embedded_store(data_directory.path());
    write_format_1_rows(&*embedded).await;
    let progress =
        json!({"completed_version": 1, "step_index": 0, "pending_ranges": [], "row_count": 0, "timestamp": 0});
    overwrite_register(&*embedded, "format_migration", progress).await;
    let store = Arc::new(InterruptingStore::new(embedded, Some((5, Interruption::Suspension))));
    let service = Service::new(store.clone(), create_small_config(&WallClock::new(), false), None).await.unwrap();

    let check_while_suspended = async {
        timeout(Duration::from_secs(60), store.interrupted.cancelled()).await.unwrap();
        assert!(!scan_table(&*store, JournalRow::TABLE).await.is_empty());
        assert_eq!(service.check_ready().unwrap_err().code, Code::Unavailable);
        assert_eq!(service.list_channels(ListQuery::default()).await.err().unwrap().code, Code::Unavailable);
        store.resumed.cancel();
    };
    let (result, ()) = tokio::join!(service.start(), check_while_suspended);
    result.unwrap();
    service.check_ready().unwrap();
    assert_migrated(&service, &*store).await;
}
