//! A migration completes after a failure, a kill or a suspension at any write, and when nodes start concurrently.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use throng_model::Result;
use throng_service::{SCHEMA, Service};
use throng_store::{Row, Schema, Store, WriteBatch, testing::NetworkFaults};
use throng_store_embedded::EmbeddedStore;
use tokio::{task::JoinHandle, time::sleep};

use super::{
    format_1::*,
    interrupting_store::{InterruptingStore, Interruption},
};
use crate::{
    harness::{
        SimulatedNetwork, WallClock, create_small_config, get_seeds, parse_str, retry_transient_errors,
        run_with_paused_time,
    },
    stores::open_embedded_store,
};

static FORMAT_1_SCHEMA: Schema = Schema { version: 1, ..SCHEMA };

/// Starts a node in a task, and returns that once the node is interrupted. `None` if it starts before that.
async fn start_until_interrupted(
    network: &Arc<SimulatedNetwork>,
    store: &Arc<InterruptingStore>,
    clock: &WallClock,
) -> Option<JoinHandle<Result<Service>>> {
    let (network, node_store, config) = (network.clone(), store.clone(), create_small_config(clock, false));
    let mut start = tokio::spawn(async move { network.start_node("first", node_store, config).await });
    tokio::select! {
        biased;
        () = store.interrupted.cancelled() => Some(start),
        result = &mut start => {
            result.unwrap().unwrap();
            None
        }
    }
}

/// Runs `test` with each call index, until it returns that the node started without reaching that call.
fn run_for_each_call(test: impl AsyncFn(usize) -> bool) {
    let mut call_index = 0;
    let mut was_interrupted = true;
    while was_interrupted {
        run_with_paused_time(call_index as u64, async { was_interrupted = test(call_index).await });
        call_index += 1;
    }
    assert!(call_index > 20, "the migration made only {call_index} calls");
}

#[test]
fn resumes_after_kill_at_every_write() {
    for interruption in [Interruption::Suspension, Interruption::PartialWrite] {
        run_for_each_call(async |call_index| {
            let cluster = create_format_1_cluster(call_index as u64).await;
            let store = Arc::new(InterruptingStore::new(cluster.store.connect(), Some((call_index, interruption))));
            let Some(start) = start_until_interrupted(&cluster.network, &store, &cluster.clock).await else {
                return false;
            };
            start.abort();
            if !store.writes.lock().is_empty() {
                assert_eq!(store.read_format_version().await, Ok(2), "format 1 would open a changed store");
            }
            let node = cluster.start_node("first", 0).await;
            assert_migrated(&node.service, &*node.client).await;
            true
        });
    }
}

#[test]
fn continues_after_lost_response_at_every_write() {
    run_for_each_call(async |call_index| {
        let cluster = create_format_1_cluster(call_index as u64).await;
        let interruption = Some((call_index, Interruption::LostResponse));
        let store = Arc::new(InterruptingStore::new(cluster.store.connect(), interruption));
        let Some(start) = start_until_interrupted(&cluster.network, &store, &cluster.clock).await else { return false };
        match start.await.unwrap() {
            Ok(service) => assert_migrated(&service, &*store).await,
            // The join that follows the migration does not retry.
            Err(_) => {
                let progress = store.read_register("format_migration").await.unwrap().value;
                assert!(progress.contains(r#""completed_version":2"#), "{progress}");
            }
        }
        true
    });
}

#[test]
fn node_suspended_at_any_write_does_not_overwrite_live_writes() {
    run_for_each_call(async |call_index| {
        let cluster = create_format_1_cluster(call_index as u64).await;
        let interruption = Some((call_index, Interruption::Suspension));
        let store = Arc::new(InterruptingStore::new(cluster.store.connect(), interruption));
        let Some(start) = start_until_interrupted(&cluster.network, &store, &cluster.clock).await else { return false };

        let node = cluster.start_node("second", 0).await;
        assert_migrated(&node.service, &*node.client).await;
        for channel in ["unapplied", "erased", "erasing"] {
            retry_transient_errors(|| node.service.delete_channel(parse_str(channel))).await.unwrap();
        }
        sleep(Duration::from_secs(5)).await;
        wait_for_jobs(&*node.client).await;

        store.resumed.cancel();
        let _resumed_node = start.await.unwrap().unwrap();
        for table in [MessageRow::TABLE, BucketRow::TABLE, JobRow::TABLE] {
            assert_eq!(scan_table(&*node.client, table).await.len(), 0, "{}", table.name);
        }
        true
    });
}

#[tokio::test]
async fn data_directory_resumes_after_kill_at_every_write() {
    for call_index in 0.. {
        let data_directory = tempfile::tempdir().unwrap();
        let format_1_store = EmbeddedStore::open(data_directory.path(), &FORMAT_1_SCHEMA, 32 << 20).unwrap();
        write_format_1_rows(&format_1_store).await;
        drop(format_1_store);

        let (network, clock) = (Arc::<SimulatedNetwork>::default(), WallClock::new());
        let embedded = open_embedded_store(data_directory.path());
        let store = Arc::new(InterruptingStore::new(embedded.clone(), Some((call_index, Interruption::Suspension))));
        let Some(start) = start_until_interrupted(&network, &store, &clock).await else {
            return assert!(call_index > 10, "the migration made only {call_index} calls");
        };
        start.abort();
        embedded.close().await;
        if !store.writes.lock().is_empty() {
            let error = EmbeddedStore::open(data_directory.path(), &FORMAT_1_SCHEMA, 32 << 20).unwrap_err();
            assert!(error.to_string().contains("has format 1.2"), "{error}");
        }

        let store = open_embedded_store(data_directory.path());
        let service = network.start_node("first", store.clone(), create_small_config(&clock, false)).await.unwrap();
        assert_migrated(&service, &*store).await;
        service.close().await;
    }
}

#[test]
fn concurrent_nodes_migrate_under_network_faults() {
    for seed in get_seeds(10) {
        run_with_paused_time(seed, async {
            let cluster = create_format_1_cluster(seed).await;
            cluster.store.set_faults(NetworkFaults {
                loss_probability: 0.02,
                delay_probability: 0.02,
                response_loss_probability: 0.02,
                ..NetworkFaults::default()
            });
            let start_node = async |address| {
                let create_config = || create_small_config(&cluster.clock, false);
                retry_transient_errors(|| cluster.network.start_node(address, cluster.store.connect(), create_config()))
                    .await
            };
            let services = join_all(["a", "b", "c"].map(start_node)).await;
            cluster.store.set_faults(NetworkFaults::default());
            sleep(NetworkFaults::default().max_delay).await;
            for service in &services {
                assert_migrated(service.as_ref().unwrap(), &*cluster.store.connect()).await;
            }
        });
    }
}

#[test]
fn resumed_step_does_not_repeat_finished_pages() {
    const ROW_COUNT: usize = 2000;
    run_with_paused_time(0, async {
        let cluster = create_format_1_cluster(0).await;
        let mut batch = WriteBatch::default();
        (0..ROW_COUNT).for_each(|index| put_journal_row(&mut batch, &format!("idle-{index}"), WRITTEN_AT, |_| {}));
        cluster.store.connect().write(Arc::new(batch), WRITTEN_AT).await.unwrap();
        let count_rewritten_rows = |store: &InterruptingStore| {
            let writes = store.writes.lock();
            let mutations = writes.iter().flat_map(|(batch, _)| batch.changes());
            mutations.filter(|mutation| mutation.key[0] == JournalRow::TABLE.id && mutation.value.is_some()).count()
        };

        let killed = Arc::new(InterruptingStore::new(cluster.store.connect(), Some((120, Interruption::Suspension))));
        start_until_interrupted(&cluster.network, &killed, &cluster.clock).await.unwrap().abort();
        let store = Arc::new(InterruptingStore::new(cluster.store.connect(), None));
        let config = create_small_config(&cluster.clock, false);
        let service = cluster.network.start_node("first", store.clone(), config).await.unwrap();
        assert_migrated(&service, &*store).await;

        let counts = [&killed, &store].map(|store| count_rewritten_rows(store));
        assert!(counts.iter().all(|&count| count > ROW_COUNT / 4), "{counts:?}");
        assert!(counts[0] + counts[1] < ROW_COUNT + 100, "{counts:?}");
    });
}
