//! An append reaches the store after its slot's next owner has read the log.

use std::time::Duration;

use throng_store::testing::{Delivery, Failpoint, MutatingCall, NetworkFaults};
use tokio::time::{Instant, sleep};

use super::{contains_text, count_rows_with_text, get_table_name, list_contents};
use crate::{
    harness::send_message,
    test_cluster::{CHANNELS, TestCluster, TestNode},
};

/// The fifth attempt of an append begins at about 3.8 s, and is the first with a timeout above `LATE_DELAY`.
const LOST_DURATION: Duration = Duration::from_millis(3500);
const LATE_DELAY: Duration = Duration::from_millis(3900);

/// Starts a node that owns every slot, and has sent `first` to each channel.
async fn start_first_node() -> (TestCluster, TestNode) {
    let cluster = TestCluster::new(0);
    cluster.store.set_faults(NetworkFaults { timeout: Duration::from_secs(5), ..NetworkFaults::default() });
    let node = cluster.start_node("a", 0).await;
    node.send_to_all("first").await;
    sleep(Duration::from_secs(5)).await;
    (cluster, node)
}

/// Sends `late` to each channel. One append of that succeeds 7.7 s from now, and no row of the log is cleared.
fn spawn_late_sends(node: &TestNode, loses_lease: bool) {
    let start = Instant::now();
    node.client.set_failpoints(move |call| {
        let delivery = match call {
            MutatingCall::Swap(_) if loses_lease => Delivery::Lost,
            MutatingCall::Write(batch) if get_table_name(batch) == "commit_log" => {
                if contains_text(batch.as_bytes(), "late") && start.elapsed() > LOST_DURATION {
                    Delivery::After(LATE_DELAY)
                } else if contains_text(batch.as_bytes(), "late") || batch.changes().all(|row| row.value == Some(&[])) {
                    Delivery::Lost
                } else {
                    return None;
                }
            }
            _ => return None,
        };
        Some(Failpoint { delivery, is_crash: false })
    });
    for channel in CHANNELS {
        let service = node.service.clone();
        tokio::spawn(async move { send_message(&service, channel, "late").await });
    }
}

/// Replaces `last` with a new node, and asserts that no `late` message exists.
async fn assert_late_sends_had_no_effect(cluster: &TestCluster, address: &str, last: TestNode, expected: &[&str]) {
    cluster.kill_node(address, last);
    cluster.start_node("new", 0).await.assert_contents(Default::default(), expected).await;
    sleep(Duration::from_secs(5)).await;
    assert_eq!(count_rows_with_text(&cluster.store, "messages", "late").await, 0);
    assert_eq!(count_rows_with_text(&cluster.store, "commit_log", "late").await, 0);
}

#[tokio::test(start_paused = true)]
async fn owner_without_lease_does_not_apply_its_late_append() {
    let (cluster, first) = start_first_node().await;
    let second = cluster.start_node("b", 0).await;
    // Only the sends to the first node's own channels are executed.
    cluster.network.disconnect_node("b");
    cluster.network.disconnect_node("a");
    spawn_late_sends(&first, true);
    second.send_to_all("second").await;
    sleep(Duration::from_secs(5)).await;
    assert_late_sends_had_no_effect(&cluster, "b", second, &["second", "first"]).await;
}

#[tokio::test(start_paused = true)]
async fn owner_does_not_apply_or_recover_its_late_append_after_handover() {
    let (cluster, first) = start_first_node().await;
    spawn_late_sends(&first, false);
    sleep(Duration::from_secs(4)).await;
    let second = cluster.start_node("b", 0).await;
    first.service.drain().await;
    second.send_to_all("second").await;
    sleep(Duration::from_secs(6)).await;
    cluster.kill_node("a", first);
    assert_late_sends_had_no_effect(&cluster, "b", second, &["second", "first"]).await;
}

#[tokio::test(start_paused = true)]
async fn slot_that_returns_to_its_owner_ignores_late_append_of_earlier_epoch() {
    let (cluster, first) = start_first_node().await;
    spawn_late_sends(&first, false);
    sleep(Duration::from_secs(4)).await;
    let second = cluster.start_node("b", 0).await;
    second.service.drain().await;
    second.service.close().await;
    sleep(Duration::from_secs(3)).await;

    // Only the channels that never moved have their late message.
    let mut expected = Vec::new();
    for channel in CHANNELS {
        expected.push(list_contents(&first.service, channel).await);
    }
    assert!(expected.iter().any(|contents| contents == &["first"]), "{expected:?}");
    cluster.kill_node("a", first);
    let third = cluster.start_node("c", 0).await;
    for (channel, expected) in CHANNELS.into_iter().zip(expected) {
        assert_eq!(list_contents(&third.service, channel).await, expected);
    }
}
