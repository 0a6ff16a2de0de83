//! A node rejoins by itself after a rollback of the database, and lease registers do not accumulate.

use std::{pin::pin, time::Duration};

use futures_util::{FutureExt, StreamExt};
use throng_model::{EventFilter, PageQuery};
use throng_store::{Register, Store};
use tokio::time::sleep;

use crate::{
    harness::{RESET_EVENT, get_seeds, parse_event_id, read_page, run_with_paused_time, send_message, wait_until},
    test_cluster::{CHANNELS, TestCluster},
};

/// Longer than the detection of a rollback, the expiry of a lease and a handover together.
const RECOVERY_TIME: Duration = Duration::from_secs(12);

#[test]
fn rollback_drops_every_cache_and_resets_event_streams() {
    for seed in get_seeds(3) {
        run_with_paused_time(seed, async {
            let cluster = TestCluster::new(seed);
            let nodes = [cluster.start_node("0", 0).await, cluster.start_node("1", 0).await];
            let stale = PageQuery { max_stale: Some(300), ..PageQuery::default() };
            nodes[0].send_to_all("kept").await;
            let mut stream = pin!(nodes[0].service.subscribe(EventFilter::default(), None).await.unwrap());
            let first_frame = String::from_utf8(stream.next().await.unwrap().into()).unwrap();
            let event_id = &parse_event_id(&first_frame);
            let snapshot = cluster.store.take_snapshot();
            nodes[0].send_to_all("lost").await;
            nodes[0].assert_contents(stale.clone(), &["lost", "kept"]).await;
            sleep(Duration::from_millis(1500)).await;

            cluster.store.roll_back(&snapshot);
            wait_until(async || nodes[0].service.check_ready().is_err()).await;
            let stale_page = read_page(&nodes[0].service, CHANNELS[0], stale.clone()).await;
            assert!(stale_page.is_err() || stale_page.unwrap().messages.len() == 1);
            let resumed = nodes[0].service.subscribe(EventFilter::default(), Some(event_id)).await.unwrap();
            for frame in [stream.next().await.unwrap(), pin!(resumed).next().await.unwrap()] {
                let frame = str::from_utf8(&frame).unwrap();
                assert!(frame.contains(RESET_EVENT) && !frame.contains("lost"), "{frame}");
            }
            nodes[1].send_to_all("new").await;
            for node in &nodes {
                node.assert_contents(PageQuery::default(), &["new", "kept"]).await;
                wait_until(async || node.service.check_ready().is_ok()).await;
            }
        });
    }
}

#[test]
fn recovers_from_rollback_to_empty_database() {
    run_with_paused_time(0, async {
        let cluster = TestCluster::new(0);
        let snapshot = cluster.store.take_snapshot();
        let nodes = [cluster.start_node("0", 0).await, cluster.start_node("1", 0).await];
        nodes[0].send_to_all("lost").await;
        cluster.store.roll_back(&snapshot);
        sleep(RECOVERY_TIME).await;
        nodes[0].send_to_all("new").await;
        nodes[1].assert_contents(PageQuery::default(), &["new"]).await;
    });
}

#[test]
fn rollback_of_any_one_register_fences_every_node_once() {
    for register in ["cluster", "node/", "move"] {
        run_with_paused_time(0, async {
            let cluster = TestCluster::new(0);
            let first = cluster.start_node("0", 0).await;
            let snapshot = cluster.store.take_snapshot();
            let own_name = cluster.list_registers(register).await.pop().map_or(register.into(), |(name, _)| name);
            let second = cluster.start_node("1", 0).await;
            let progress = r#"{"status":STATUS,"ranges_copied":0}"#
                .replace("STATUS", &serde_json::to_string(&throng_model::MoveStatus::default()).unwrap());
            assert!(cluster.store.connect().compare_and_swap("move", &Register::default(), &progress).await.unwrap());
            first.service.get_move_status().await.unwrap_err();
            first.send_to_all("old").await;
            let old_leases = cluster.list_registers("node/").await;

            cluster.store.roll_back_registers(&snapshot, |name| name == own_name);
            first.service.get_move_status().await.unwrap_err();
            sleep(RECOVERY_TIME).await;
            let map = cluster.list_registers("cluster").await.remove(0).1.value;
            assert!(old_leases.iter().all(|(name, _)| !map.contains(&name["node/".len()..])), "{register}: {map}");
            assert!(map.contains(r#""epoch":1,"#), "{register}: {map}");
            second.send_to_all("new").await;
            first.assert_contents(PageQuery::default(), &["new", "old"]).await;
        });
    }
}

#[test]
fn lease_register_with_same_version_and_other_content_is_not_renewed() {
    run_with_paused_time(0, async {
        let cluster = TestCluster::new(0);
        let node = cluster.start_node("0", 0).await;
        let (name, old) = cluster.list_registers("node/").await.remove(0);
        let snapshot = cluster.store.take_snapshot();
        wait_until(async || cluster.list_registers(&name).await[0].1.version > old.version).await;
        cluster.store.roll_back_registers(&snapshot, |other| other == name);
        let fence = r#"{"ceiling":0,"fenced":true}"#;
        assert!(cluster.store.connect().compare_and_swap(&name, &old, fence).await.unwrap());
        sleep(Duration::from_secs(2)).await;
        assert_eq!(cluster.list_registers(&name).await[0].1, old.next(fence.into()));
        node.send_to_all("new").await;
    });
}

#[test]
fn timestamps_stay_above_those_of_dead_node_whose_ceiling_was_rolled_back() {
    run_with_paused_time(0, async {
        let cluster = TestCluster::new(0);
        let survivor = cluster.start_node("0", 0).await;
        let ahead_node = cluster.start_node("1", 0).await;
        let snapshot = cluster.store.take_snapshot();
        sleep(Duration::from_millis(1500)).await;
        survivor.client.set_disconnected(true);
        ahead_node.clock.set_offset_seconds(55);
        sleep(Duration::from_secs(2)).await;
        // Only the channels that `ahead_node` owns can be written.
        let sends = CHANNELS
            .map(|channel| send_message(&ahead_node.service, channel, "old").map(move |sent| sent.map(|_| channel)));
        let channel = futures_util::future::join_all(sends).await.into_iter().flatten().next().unwrap();
        let max_timestamp = cluster.store.get_max_timestamp();
        cluster.kill_node("1", ahead_node);
        cluster.store.roll_back_registers(&snapshot, |_| true);
        survivor.client.set_disconnected(false);

        sleep(RECOVERY_TIME).await;
        assert!(cluster.clock.now().as_micros() < max_timestamp as i64);
        send_message(&survivor.service, channel, "new").await.unwrap();
        assert!(cluster.store.get_max_timestamp() > max_timestamp);
    });
}

#[test]
fn no_slot_is_taken_from_leaseholder_that_rollback_removed_from_map() {
    run_with_paused_time(0, async {
        let cluster = TestCluster::new(0);
        let empty = cluster.store.take_snapshot();
        let nodes = [cluster.start_node("0", 0).await, cluster.start_node("1", 0).await];
        nodes[0].send_to_all("old").await;
        nodes[1].client.set_disconnected(true);
        cluster.network.disconnect_node("0");
        cluster.store.roll_back_registers(&empty, |_| true);
        wait_until(async || nodes[0].service.check_ready().is_err()).await;
        wait_until(async || nodes[0].service.list_nodes().await[0].slots > 0).await;
        assert!(nodes[1].service.check_ready().is_err(), "two nodes own one slot");
    });
}

#[test]
fn lease_registers_do_not_accumulate() {
    run_with_paused_time(0, async {
        let cluster = TestCluster::new(0);
        // Registers left by a release that did not remove them after a graceful shutdown or a crash.
        for id in 0..50 {
            let value = format!(r#"{{"ceiling":1,"fenced":{}}}"#, id % 2 == 0);
            assert!(
                cluster
                    .store
                    .connect()
                    .compare_and_swap(&format!("node/{id}"), &Register::default(), &value)
                    .await
                    .unwrap()
            );
        }
        let node = cluster.start_node("0", 0).await;
        wait_until(async || cluster.list_registers("node/").await.len() == 1).await;
        node.service.close().await;
        assert_eq!(cluster.list_registers("node/").await, []);

        for _ in 0..10 {
            cluster.kill_node("0", cluster.start_node("0", 0).await);
            assert!(cluster.list_registers("node/").await.len() <= 2);
        }
    });
}

#[test]
fn paused_node_cannot_renew_removed_register_and_rejoins_alone() {
    run_with_paused_time(0, async {
        let cluster = TestCluster::new(0);
        let paused = cluster.start_node("0", 0).await;
        let (old_name, _) = cluster.list_registers("node/").await.remove(0);
        let other = cluster.start_node("1", 0).await;
        paused.send_to_all("old").await;
        paused.client.pause.hold();
        wait_until(async || cluster.list_registers(&old_name).await.is_empty()).await;
        other.send_to_all("new").await;

        paused.client.pause.release();
        paused.assert_contents(PageQuery::default(), &["new", "old"]).await;
        sleep(RECOVERY_TIME).await;
        assert_eq!(cluster.list_registers(&old_name).await, []);
        assert!(paused.service.list_nodes().await[0].slots > 0);
        assert!(cluster.list_registers("cluster").await[0].1.value.contains(r#""epoch":0,"#));
    });
}
