//! A move under random traffic ends in the model's state, whichever process is killed and whenever.

use std::{cell::Cell, collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use throng_model::{Code, MovePhase, Result, StartMove};
use throng_service::{Config, SCHEMA, Service};
use throng_store::{
    Store,
    testing::{NetworkFaults, SimulatedClient, SimulatedCluster, create_test_cql_url},
};
use tokio::time::sleep;

use crate::{
    harness::{
        SimulatedNetwork, WallClock, create_small_config, get_seeds, parse_str, read_page, retry_transient_errors,
        run_with_paused_time, send_message, wait_until,
    },
    histories::History,
    stores::{TestStoreFactory, open_cql_store, open_embedded_store},
    writes::ChannelWrites,
};

const TARGET: &str = "cql://target:9042/chat";

async fn start_move(node: &Service, to: &str) -> Result<()> {
    retry_transient_errors(|| node.start_move(StartMove { to: to.into() })).await.map(drop)
}

async fn has_reached(node: &Service, phase: MovePhase) -> bool {
    node.get_move_status().await.is_ok_and(|status| status.phase == phase || status.phase == MovePhase::Done)
}

/// Sends traffic through `node` until `work` completes.
async fn with_traffic(history: &mut History, node: &Service, work: impl Future<Output = ()>) {
    let done = Cell::new(false);
    let traffic = async {
        while !done.get() {
            history.run_steps(std::slice::from_ref(node), 1).await;
            sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::join!(traffic, async { (work.await, done.set(true)) });
}

/// Two simulated databases, and the nodes on them.
struct MoveFixture {
    source: SimulatedCluster,
    target: SimulatedCluster,
    network: Arc<SimulatedNetwork>,
    clock: WallClock,
    /// Each node's connections to the source and to the target.
    clients: BTreeMap<usize, [Arc<SimulatedClient>; 2]>,
}

impl MoveFixture {
    fn new(seed: u64) -> Self {
        let [source, target] = [seed, !seed].map(|seed| SimulatedCluster::new(&SCHEMA, seed));
        Self { source, target, network: Arc::default(), clock: WallClock::new(), clients: BTreeMap::new() }
    }

    async fn start_node(&mut self, index: usize, on_target: bool) -> Result<Service> {
        let clients = [self.source.connect(), self.target.connect()];
        let (store, target) = (clients[usize::from(on_target)].clone(), clients[1].clone() as Arc<dyn Store>);
        self.clients.insert(index, clients);
        let config = Config {
            store_factory: Some(Arc::new(TestStoreFactory::Fixed(target))),
            ..create_small_config(&self.clock, index.is_multiple_of(2))
        };
        self.network.start_node(&index.to_string(), store, config).await
    }

    fn crash_node(&mut self, index: usize) {
        self.network.disconnect_node(&index.to_string());
        self.clients[&index].iter().for_each(|client| client.set_disconnected(true));
    }

    async fn inject_fault(&mut self, rng: &mut Rng) {
        let fault_duration = Duration::from_millis(rng.u64(..9000));
        if rng.u8(..3) == 0 {
            self.target.set_faults(NetworkFaults { loss_probability: 1.0, ..NetworkFaults::default() });
            sleep(fault_duration).await;
            return self.target.set_faults(NetworkFaults::default());
        }
        let index = rng.usize(1..3);
        self.crash_node(index);
        sleep(fault_duration).await;
        if let Err(error) = self.start_node(index, false).await {
            assert!(error.detail.contains(TARGET), "{error}");
            while self.start_node(index, true).await.is_err() {
                sleep(Duration::from_millis(100)).await;
            }
        }
    }

    /// Crashes every node, and verifies `history` through a new one with empty caches.
    async fn verify_after_restart(&mut self, history: &mut History, on_target: bool) {
        (0..3).for_each(|index| self.crash_node(index));
        sleep(Duration::from_secs(40)).await;
        history.verify_state(&self.start_node(0, on_target).await.unwrap()).await;
    }
}

#[test]
fn move_survives_node_or_target_failure_in_every_phase() {
    for seed in get_seeds(3) {
        run_with_paused_time(seed, async {
            let (mut fixture, mut history, mut rng) =
                (MoveFixture::new(seed), History::new(seed), Rng::with_seed(seed));
            let node = fixture.start_node(0, false).await.unwrap();
            for index in 1..3 {
                fixture.start_node(index, false).await.unwrap();
            }
            history.run_steps(std::slice::from_ref(&node), 150).await;
            start_move(&node, TARGET).await.unwrap();
            with_traffic(&mut history, &node, async {
                fixture.target.set_faults(NetworkFaults {
                    loss_probability: 0.01,
                    delay_probability: 0.02,
                    ..NetworkFaults::default()
                });
                fixture.inject_fault(&mut rng).await;
                wait_until(async || has_reached(&node, MovePhase::Comparing).await).await;
                fixture.inject_fault(&mut rng).await;
                // The target's `move` register is written just before the nodes pause.
                let watcher = fixture.target.connect();
                wait_until(async || watcher.read_register("move").await.is_ok_and(|register| register.version > 0))
                    .await;
                sleep(Duration::from_millis(rng.u64(..30))).await;
                fixture.inject_fault(&mut rng).await;
                wait_until(async || has_reached(&node, MovePhase::Done).await).await;
            })
            .await;
            history.run_steps(std::slice::from_ref(&node), 30).await;
            assert!(fixture.start_node(9, false).await.err().unwrap().detail.contains(TARGET));
            fixture.verify_after_restart(&mut history, true).await;
        });
    }
}

#[test]
fn move_completes_after_rollback_of_sources_registers_or_of_target() {
    for seed in get_seeds(2) {
        run_with_paused_time(seed, async {
            let mut fixture = MoveFixture::new(seed);
            let mut history = History::new(seed);
            let node = fixture.start_node(0, false).await.unwrap();
            for index in 1..3 {
                fixture.start_node(index, false).await.unwrap();
            }
            history.run_steps(std::slice::from_ref(&node), 40).await;
            let empty_target = fixture.target.take_snapshot();
            start_move(&node, TARGET).await.unwrap();
            let source_snapshot = fixture.source.take_snapshot();
            let watcher = fixture.target.connect();
            while watcher.read_register("move").await.unwrap().version == 0 {}
            if seed.is_multiple_of(2) {
                fixture.source.roll_back_registers(&source_snapshot, |_| true);
            } else {
                fixture.target.roll_back(&empty_target);
            }
            wait_until(async || has_reached(&node, MovePhase::Done).await).await;
            history.run_steps(std::slice::from_ref(&node), 30).await;
            fixture.verify_after_restart(&mut history, true).await;
        });
    }
}

#[test]
fn unavailable_target_fails_no_write_and_abort_loses_no_data() {
    run_with_paused_time(0, async {
        let (mut fixture, mut history) = (MoveFixture::new(0), History::new(0));
        let mut nodes = Vec::new();
        for index in 0..3 {
            nodes.push(fixture.start_node(index, false).await.unwrap());
        }
        history.run_steps(&nodes, 100).await;
        start_move(&nodes[0], TARGET).await.unwrap();
        sleep(Duration::from_millis(400)).await;
        assert!(fixture.start_node(9, true).await.err().unwrap().detail.contains("has not finished"));
        fixture.target.set_faults(NetworkFaults { loss_probability: 1.0, ..NetworkFaults::default() });
        for _ in 0..100 {
            let id = send_message(&nodes[1], "scratch", "hi").await.unwrap().id;
            nodes[2].delete_messages(parse_str("scratch"), vec![id]).await.unwrap();
            sleep(Duration::from_millis(100)).await;
        }
        nodes[0].delete_channel(parse_str("scratch")).await.unwrap();
        assert!(nodes[1].get_move_status().await.unwrap().problem.is_some());
        nodes[2].abort_move().await.unwrap();
        assert_eq!(nodes[0].get_move_status().await.unwrap_err().code, Code::NotFound);

        // The same target can be reused, although it holds rows that have since been deleted.
        fixture.target.set_faults(NetworkFaults::default());
        history.run_steps(&nodes, 200).await;
        start_move(&nodes[0], TARGET).await.unwrap();
        wait_until(async || has_reached(&nodes[0], MovePhase::Done).await).await;
        assert_eq!(nodes[1].abort_move().await.unwrap_err().code, Code::Conflict);
        fixture.verify_after_restart(&mut history, true).await;
    });
}

#[test]
fn no_request_fails_or_waits_two_seconds_at_cutover() {
    for seed in get_seeds(3) {
        run_with_paused_time(seed, async {
            let mut fixture = MoveFixture::new(seed);
            let nodes = [fixture.start_node(0, false).await.unwrap(), fixture.start_node(1, false).await.unwrap()];
            wait_until(async || nodes.iter().all(|node| node.check_ready().is_ok())).await;
            start_move(&nodes[0], TARGET).await.unwrap();
            let send_and_read = async |channel: usize| {
                while !has_reached(&nodes[0], MovePhase::Done).await {
                    let (channel, start_time) = (channel.to_string(), tokio::time::Instant::now());
                    let sent = send_message(&nodes[0], &channel, "hi").await.unwrap();
                    assert_eq!(read_page(&nodes[1], &channel, Default::default()).await.unwrap().messages[0], sent);
                    assert!(start_time.elapsed() < Duration::from_secs(2));
                }
            };
            futures_util::future::join_all((0..4).map(send_and_read)).await;
        });
    }
}

#[test]
fn crash_during_cutover_never_leaves_two_active_stores() {
    let mut outcomes = std::collections::BTreeSet::new();
    for millis in 0..40 {
        run_with_paused_time(0, async {
            let mut fixture = MoveFixture::new(millis);
            let node = fixture.start_node(0, false).await.unwrap();
            let sent = retry_transient_errors(|| send_message(&node, "general", "hi")).await.unwrap();
            start_move(&node, TARGET).await.unwrap();
            let watcher = fixture.target.connect();
            while watcher.read_register("move").await.unwrap().version == 0 {}
            sleep(Duration::from_millis(millis)).await;
            fixture.crash_node(0);
            sleep(Duration::from_secs(1)).await;

            let (on_target, on_source) = (fixture.start_node(1, true).await, fixture.start_node(2, false).await);
            outcomes.insert((on_source.is_ok(), on_target.is_ok()));
            let confirmed = Config { confirm_move: true, ..create_small_config(&fixture.clock, false) };
            let node = match on_source.or(on_target) {
                Ok(node) => node,
                Err(_) => fixture.network.start_node("3", fixture.target.connect(), confirmed).await.unwrap(),
            };
            assert_eq!(
                retry_transient_errors(|| read_page(&node, "general", Default::default())).await.unwrap().messages,
                [sent]
            );
        });
    }
    assert_eq!(outcomes, [(true, false), (false, false), (false, true)].into());
}

#[test]
fn target_that_holds_other_data_is_rejected() {
    run_with_paused_time(0, async {
        let mut fixture = MoveFixture::new(0);
        let unrelated_node = fixture.start_node(1, true).await.unwrap();
        retry_transient_errors(|| send_message(&unrelated_node, "theirs", "hi")).await.unwrap();
        unrelated_node.close().await;
        let error = start_move(&fixture.start_node(0, false).await.unwrap(), TARGET).await.unwrap_err();
        assert!(error.detail.contains("holds other data"), "{error}");
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn moves_data_directory_to_keyspace_and_then_to_another() {
    let (data_directory, clock, network) =
        (tempfile::tempdir().unwrap(), WallClock::new(), Arc::new(SimulatedNetwork::default()));
    let (mut history, urls) = (History::new(get_seeds(1).start), [create_test_cql_url(), create_test_cql_url()]);
    let create_config =
        |evict| Config { store_factory: Some(Arc::new(TestStoreFactory::Cql)), ..create_small_config(&clock, evict) };
    let start_embedded_node = async || {
        let store = open_embedded_store(data_directory.path());
        network.start_node("a", store, create_config(false)).await
    };
    let node = start_embedded_node().await.unwrap();
    history.run_steps(std::slice::from_ref(&node), 300).await;
    start_move(&node, &urls[0]).await.unwrap();
    node.close().await;

    let node = start_embedded_node().await.unwrap();
    with_traffic(&mut history, &node, wait_until(async || has_reached(&node, MovePhase::Done).await)).await;
    let second = network.start_node("b", open_cql_store(&urls[0]).await, create_config(true)).await.unwrap();
    start_move(&second, &urls[1]).await.unwrap();
    with_traffic(&mut history, &second, wait_until(async || has_reached(&node, MovePhase::Done).await)).await;
    tokio::join!(node.close(), second.close());

    assert!(start_embedded_node().await.err().unwrap().detail.contains(urls[0].rsplit('/').next().unwrap()));
    history
        .verify_state(&network.start_node("a", open_cql_store(&urls[1]).await, create_config(false)).await.unwrap())
        .await;
}
