//! A join that races the deletion of its channel leaves no row.

use std::time::Duration;

use throng_model::Result;
use throng_service::Service;
use tokio::time::{sleep, timeout};

use super::{Fixture, add_members, create_names, format_member};
use crate::harness::{APPLY_TIME, parse_str, retry_transient_errors, wait_until};

/// Long enough, on paused time, for a purge that waits for nothing to finish.
const PURGE_TIME: Duration = Duration::from_millis(200);

async fn join_users(service: &Service, is_import: bool) -> Result<()> {
    let users = create_names("user", 30);
    if !is_import {
        return add_members(service, "c", &users).await;
    }
    let lines: Vec<_> = users.iter().map(|user| format_member("c", user)).collect();
    service.import(lines.join("\n").as_bytes()).await.map(drop)
}

async fn assert_no_rows_remain(fixture: &Fixture) {
    sleep(APPLY_TIME).await;
    wait_until(async || fixture.count_rows("chores").await == 0).await;
    assert_eq!((fixture.count_rows("members").await, fixture.count_rows("read_states").await), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn join_that_is_delayed_at_any_step_leaves_no_row() {
    for (table_name, is_read) in [("read_states", true), ("members", false), ("read_states", false)] {
        for (is_import, is_cancelled) in [(false, false), (true, false), (false, true), (true, true)] {
            let fixture = Fixture::start(|_| ()).await;
            let second_node = fixture.add_node().await;
            let faults = fixture.select_partitions(table_name, "");
            let gate = if is_read { &faults.before_read } else { &faults.before_write };
            gate.hold();
            let time_limit = if is_cancelled { PURGE_TIME / 2 } else { Duration::from_secs(60) };
            let delete_channel = async {
                gate.wait_for_calls(1).await;
                second_node.delete_channel(parse_str("c")).await.unwrap();
                sleep(PURGE_TIME).await;
                gate.release();
            };
            let (result, ()) = tokio::join!(timeout(time_limit, join_users(&second_node, is_import)), delete_channel);
            assert_eq!(result.ok(), (!is_cancelled).then_some(Ok(())));
            wait_until(async || fixture.service.memory().queued.used_bytes() == 0).await;
            assert_no_rows_remain(&fixture).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn join_whose_node_crashes_after_member_rows_leaves_no_row() {
    let fixture = Fixture::start(|_| ()).await;
    let second_node = fixture.add_node().await;
    let (member_faults, state_faults) =
        (fixture.select_partitions("members", ""), fixture.select_partitions("read_states", ""));
    member_faults.before_write.hold();
    state_faults.before_write.hold();
    let delete_channel = async {
        member_faults.before_write.wait_for_calls(1).await;
        second_node.delete_channel(parse_str("c")).await.unwrap();
        sleep(PURGE_TIME).await;
        member_faults.before_write.release();
        state_faults.before_write.wait_for_calls(1).await;
        fixture.store.set_faults(throng_store::testing::Faults { outage: true, ..Default::default() });
        fixture.network.disconnect_node("first");
    };
    tokio::join!(join_users(&second_node, false), delete_channel).0.unwrap_err();
    retry_transient_errors(|| second_node.get_channel(parse_str("c"))).await.unwrap();
    assert_no_rows_remain(&fixture).await;
}
