//! The slot map rolls back to before a handover, and the logs keep their rows.

use std::time::Duration;

use throng_store::testing::{Delivery, Failpoint, MutatingCall};
use tokio::time::sleep;

use super::{contains_text, get_table_name};
use crate::test_cluster::TestCluster;

#[tokio::test(start_paused = true)]
async fn unapplied_entries_survive_rollback_of_the_swap_that_recorded_their_log() {
    let cluster = TestCluster::new(0);
    let first = cluster.start_node("a", 0).await;
    first.send_to_all("first").await;
    let snapshot = cluster.store.take_snapshot();
    let second = cluster.start_node("b", 0).await;
    second.client.set_failpoints(|call| {
        let MutatingCall::Write(batch) = call else { return None };
        let is_apply = get_table_name(batch) == "messages" && contains_text(batch.as_bytes(), "second");
        is_apply.then_some(Failpoint { delivery: Delivery::Lost, is_crash: false })
    });
    second.send_to_all("second").await;

    cluster.store.roll_back_registers(&snapshot, |name| name == "cluster");
    sleep(Duration::from_secs(3)).await;
    second.client.set_failpoints(|_| None);
    first.assert_contents(Default::default(), &["second", "first"]).await;
}
