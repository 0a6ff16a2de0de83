//! A node crashes at each of its writes and swaps in turn: the append, each apply, the clearing of the log, and each
//! step of a recovery.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
    time::Duration,
};

use throng_model::{EditMessage, ListQuery, Message, MessageId, PageQuery, Result, SendMessage};
use throng_service::Service;
use throng_store::testing::{Delivery, Failpoint, MutatingCall, NetworkFaults, SimulatedClient};
use tokio::time::sleep;

use super::{contains_text, count_rows_with_text, get_table_name, list_contents, read_table};
use crate::{
    harness::{
        create_small_config, parse_json, parse_str, read_page, retry_transient_errors, run_with_paused_time,
        send_message, wait_until,
    },
    test_cluster::TestCluster,
    writes::ChannelWrites,
};

/// Longer than the time until a successor serves.
const LATE_DELAY: Duration = Duration::from_secs(12);
const DELIVERIES: [Delivery; 4] =
    [Delivery::Lost, Delivery::After(Duration::ZERO), Delivery::After(LATE_DELAY), Delivery::OneReplica];

/// Crashes `client` at its call `step`, not counting lease renewals. The result gets that call's table or register.
fn set_crash(client: &SimulatedClient, step: usize, delivery: Delivery) -> Arc<OnceLock<String>> {
    let target = Arc::new(OnceLock::new());
    let crash_target = target.clone();
    let mut steps = 0..;
    client.set_failpoints(move |call| {
        let name = match call {
            MutatingCall::Swap(name) if name.starts_with("node/") => return None,
            MutatingCall::Swap(name) => name,
            MutatingCall::Write(batch) => get_table_name(batch),
        };
        (steps.next() == Some(step)).then(|| {
            crash_target.set(name.into()).unwrap();
            Failpoint { delivery, is_crash: true }
        })
    });
    target
}

/// Runs `scenario` for each delivery and each step, until a step is past the last call. Returns the crashes' targets.
fn run_each_step(scenario: impl AsyncFn(u64, usize, Delivery) -> Option<String>) -> BTreeSet<String> {
    let mut targets = BTreeSet::new();
    for (index, delivery) in DELIVERIES.into_iter().enumerate() {
        for step in 0.. {
            println!("step {step}, {delivery:?}");
            let seed = (step * DELIVERIES.len() + index) as u64;
            let mut target = None;
            run_with_paused_time(seed, async { target = scenario(seed, step, delivery).await });
            let Some(target) = target else { break };
            targets.insert(target);
        }
    }
    targets
}

async fn send_with_nonce(service: &Service) -> Result<Message> {
    let mentions = vec![parse_str("eve")];
    let send = SendMessage { nonce: Some(parse_str("n")), mentions, ..SendMessage::new(parse_str("bob"), "second") };
    Ok(parse_json(&service.send_message(parse_str("c"), send).await?.message))
}

/// Reads the channel `c`, and checks that the reaction total of its first message equals its reactors.
async fn read_consistent_state(service: &Service, first_id: MessageId) -> Vec<Message> {
    let messages = retry_transient_errors(|| read_page(service, "c", PageQuery::default())).await.unwrap().messages;
    let reactors =
        service.list_reactors(parse_str("c"), first_id, parse_str("👍"), ListQuery::default()).await.unwrap();
    let total: u64 = messages.last().unwrap().reactions.iter().map(|reaction| reaction.count).sum();
    assert_eq!(total, reactors.user_ids.len() as u64);
    messages
}

#[test]
fn crash_at_any_step_of_commit_keeps_each_batch_whole() {
    let targets = run_each_step(async |seed, step, delivery| {
        let cluster = TestCluster::new(seed);
        // A resumed purge skips the rows that it reads as deleted, and only a repair brings that delete to a quorum.
        cluster.store.set_faults(NetworkFaults { read_repair: true, ..NetworkFaults::default() });
        let first = cluster.start_node("a", 0).await;
        let first_id = send_message(&first.service, "c", "first").await.unwrap().id;
        send_message(&first.service, "deleted", "purged").await.unwrap();
        let crash_target = set_crash(&first.client, step, delivery);
        let sent = send_with_nonce(&first.service).await;
        let reacted =
            first.service.set_reaction(parse_str("c"), first_id, parse_str("👍"), parse_str("eve"), true).await;
        let deleted = first.service.delete_channel(parse_str("deleted")).await;
        sleep(Duration::from_secs(4)).await;
        cluster.kill_node("a", first);

        let second = cluster.start_node("b", 0).await;
        let resent = retry_transient_errors(|| send_with_nonce(&second.service)).await.unwrap();
        assert!(sent.is_err() || sent.unwrap().id == resent.id);
        let messages = read_consistent_state(&second.service, first_id).await;
        assert_eq!(messages.len(), 2);
        assert!(reacted.is_err() || !messages[1].reactions.is_empty());
        let remaining_count = list_contents(&second.service, "deleted").await.len();
        assert!(deleted.is_err() || remaining_count == 0);

        sleep(LATE_DELAY).await;
        cluster.kill_node("b", second);
        let third = cluster.start_node("c", 0).await;
        assert_eq!(read_consistent_state(&third.service, first_id).await, messages);
        sleep(Duration::from_secs(4)).await;
        assert_eq!(count_rows_with_text(&cluster.store, "messages", "purged").await, remaining_count);
        assert_eq!(count_rows_with_text(&cluster.store, "messages", "second").await, 1);
        assert_eq!(read_table(&cluster.store, "mentions").await.len(), 1);
        assert_eq!(read_table(&cluster.store, "user_reactions").await.len(), messages[1].reactions.len());
        assert!(read_table(&cluster.store, "chores").await.is_empty());
        assert!(read_table(&cluster.store, "commit_log").await.raw().all(|row| row.value.is_empty()));
        crash_target.get().cloned()
    });
    for table_name in
        ["commit_log", "channels", "buckets", "messages", "nonce_hashes", "mentions", "reactors", "chores"]
    {
        assert!(targets.contains(table_name), "no crash was at a write to {table_name}: {targets:?}");
    }
}

#[test]
fn two_successors_agree_on_append_with_unknown_outcome() {
    let outcomes = parking_lot::Mutex::new(BTreeSet::new());
    let targets = run_each_step(async |seed, step, delivery| {
        let cluster = TestCluster::new(seed);
        let first = cluster.start_node("a", 0).await;
        send_message(&first.service, "c", "acknowledged").await.unwrap();
        first.client.set_failpoints(|call| {
            let is_last_append =
                matches!(call, MutatingCall::Write(batch) if contains_text(batch.as_bytes(), "unknown"));
            is_last_append.then_some(Failpoint { delivery: Delivery::OneReplica, is_crash: true })
        });
        send_message(&first.service, "c", "unknown").await.unwrap_err();
        cluster.kill_node("a", first);

        let client = cluster.store.connect();
        let crash_target = set_crash(&client, step, delivery);
        let config = create_small_config(&cluster.clock, false);
        let second = cluster.network.start_node("b", client.clone(), config).await.unwrap();
        wait_until(async || crash_target.get().is_some() || second.check_ready().is_ok()).await;
        let second_page = read_page(&second, "c", PageQuery::default()).await;
        sleep(Duration::from_secs(3)).await;
        cluster.network.disconnect_node("b");
        client.set_disconnected(true);

        let third = cluster.start_node("c", 0).await;
        let contents = list_contents(&third.service, "c").await;
        assert_eq!(contents.last().unwrap(), "acknowledged");
        assert!(second_page.is_err() || second_page.unwrap().messages.len() == contents.len());
        sleep(LATE_DELAY).await;
        assert_eq!(read_table(&cluster.store, "messages").await.len(), contents.len());
        outcomes.lock().insert(contents.len());
        crash_target.get().cloned()
    });
    assert_eq!(outcomes.into_inner(), BTreeSet::from([1, 2]), "the append must be recovered in some runs only");
    assert!(["cluster", "commit_log", "messages"].iter().all(|&name| targets.contains(name)), "{targets:?}");
}

#[tokio::test(start_paused = true)]
async fn recovery_orders_entries_by_timestamp_and_not_by_segment() {
    let cluster = TestCluster::new(0);
    let first = cluster.start_node("a", 0).await;
    let id = send_message(&first.service, "c", "0").await.unwrap().id;
    for version in 1..=20 {
        let edit = EditMessage { content: Some(version.to_string()), ..EditMessage::default() };
        first.service.edit_message(parse_str("c"), id, edit).await.unwrap();
    }
    cluster.kill_node("a", first);
    assert_eq!(list_contents(&cluster.start_node("b", 0).await.service, "c").await, ["20"]);
}
