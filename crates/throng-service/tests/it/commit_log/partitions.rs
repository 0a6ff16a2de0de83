//! An unavailable partition, of the log or of a table, fails only the requests that need it.

use std::{sync::Arc, time::Duration};

use throng_model::{Code, PageQuery};
use throng_service::{Config, SCHEMA, Service, Tuning};
use throng_store::{
    Table,
    testing::{FaultInjectingStore, PartitionFaults, SimulatedClient},
};
use tokio::time::{Instant, sleep};

use super::{count_rows_with_text, list_contents, read_table};
use crate::{
    harness::{create_small_config, read_page, send_message, wait_until},
    test_cluster::{CHANNELS, TestCluster},
};

struct FaultyNode {
    service: Service,
    client: Arc<SimulatedClient>,
    faults: Arc<PartitionFaults>,
}

async fn start_node(cluster: &TestCluster, address: &str, selector: fn(&Table, &str) -> bool) -> FaultyNode {
    let client = cluster.store.connect();
    let store = Arc::new(FaultInjectingStore::new(client.clone(), 0));
    let faults = store.select_partitions(&SCHEMA, selector);
    let tuning = Tuning { bucket_messages: 10_000, ..create_small_config(&cluster.clock, false).tuning };
    let config = Config { memory: 64 << 20, tuning, ..Config::default() };
    let service = cluster.network.start_node(address, store, config).await.unwrap();
    FaultyNode { service, client, faults }
}

impl FaultyNode {
    async fn wait_until_ready(&self) {
        wait_until(async || self.service.check_ready().is_ok()).await;
    }

    fn kill(self, cluster: &TestCluster, address: &str) {
        cluster.network.disconnect_node(address);
        self.client.set_disconnected(true);
    }
}

fn is_fourth_segment(table: &Table, key: &str) -> bool {
    table.name == "commit_log" && key.ends_with("/3")
}

#[tokio::test(start_paused = true)]
async fn log_avoids_unavailable_segment_and_is_recovered_without_it() {
    let cluster = TestCluster::new(0);
    let first = start_node(&cluster, "a", is_fourth_segment).await;
    first.wait_until_ready().await;
    first.faults.before_write.hold();
    let start = Instant::now();
    for index in 0..50 {
        send_message(&first.service, "c", &index.to_string()).await.unwrap();
    }
    assert!(start.elapsed() < Duration::from_millis(700), "50 sends took {:?}", start.elapsed());
    sleep(Duration::from_secs(7)).await;
    send_message(&first.service, "c", "unapplied").await.unwrap();
    first.kill(&cluster, "a");

    let second = start_node(&cluster, "b", is_fourth_segment).await;
    second.faults.set_failing_reads(true);
    second.wait_until_ready().await;
    assert_eq!(list_contents(&second.service, "c").await.len(), 51);
}

#[tokio::test(start_paused = true)]
async fn unreadable_log_delays_only_its_own_slots() {
    let cluster = TestCluster::new(0);
    let first = start_node(&cluster, "a", is_fourth_segment).await;
    let second = start_node(&cluster, "b", is_fourth_segment).await;
    second.wait_until_ready().await;
    sleep(Duration::from_secs(2)).await;
    for channel in CHANNELS {
        send_message(&first.service, channel, "hi").await.unwrap();
    }
    second.faults.set_failing_reads(true);
    first.kill(&cluster, "a");
    sleep(Duration::from_secs(10)).await;

    let mut served_count = 0;
    for channel in CHANNELS {
        if let Ok(page) = read_page(&second.service, channel, PageQuery::default()).await {
            assert_eq!(page.messages.len(), 1);
            served_count += 1;
        }
    }
    assert!((1..CHANNELS.len()).contains(&served_count), "{served_count} channels were served");
    second.faults.set_failing_reads(false);
    for channel in CHANNELS {
        assert_eq!(list_contents(&second.service, channel).await, ["hi"]);
    }
}

#[tokio::test(start_paused = true)]
async fn stalled_partition_is_bounded_and_keeps_only_its_own_rows_in_log() {
    let is_stalled = |table: &Table, key: &str| table.name == "messages" && key == "stalled";
    let cluster = TestCluster::new(0);
    let first = start_node(&cluster, "a", is_stalled).await;
    first.wait_until_ready().await;
    first.faults.set_failing_writes(true);
    let content = "x".repeat(10_000);
    let mut acknowledged_count = 0;
    loop {
        let (stalled, healthy) = tokio::join!(
            send_message(&first.service, "stalled", &content),
            send_message(&first.service, "healthy", "applied")
        );
        healthy.unwrap();
        match stalled {
            Ok(_) => acknowledged_count += 1,
            Err(error) => break assert_eq!(error.code, Code::Timeout),
        }
    }
    assert!((5..30).contains(&acknowledged_count), "{acknowledged_count} sends were acknowledged");
    sleep(Duration::from_secs(12)).await;
    assert_eq!(count_rows_with_text(&cluster.store, "commit_log", "applied").await, 0);
    assert_eq!(read_table(&cluster.store, "commit_log").await.raw().filter(|row| !row.value.is_empty()).count(), 1);
    first.kill(&cluster, "a");

    // The successor serves the slot before the partition is available.
    let second = start_node(&cluster, "b", is_stalled).await;
    second.faults.set_failing_writes(true);
    second.wait_until_ready().await;
    send_message(&second.service, "healthy", "hi").await.unwrap();
    read_page(&second.service, "stalled", PageQuery::default()).await.unwrap_err();
    second.faults.set_failing_writes(false);
    assert_eq!(list_contents(&second.service, "stalled").await.len(), acknowledged_count + 1);
}
