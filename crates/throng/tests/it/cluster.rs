//! Three nodes on one keyspace.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use serde_json::json;
use tokio::{net::TcpSocket, task::spawn_blocking};

use crate::harness::{
    Api, Channel, Node, Store, build_serve_command, collect_field, expect_startup_failure, generate_name, wait_until,
};

/// Enough channels that each node almost certainly owns some.
const CHANNEL_COUNT: usize = 24;

/// Waits until `count` nodes have even shares of the slots.
pub(crate) async fn wait_until_balanced(api: &Api, count: usize) {
    wait_until("the slots are balanced", async || {
        let nodes = api.get("/v1/nodes").await.expect_status(200);
        let slots: Vec<_> =
            nodes["nodes"].as_array().unwrap().iter().map(|node| node["slots"].as_u64().unwrap()).collect();
        let total: u64 = slots.iter().sum();
        slots.len() == count
            && total.is_power_of_two()
            && slots.iter().all(|slot_count| slot_count * 3 * count as u64 > total * 2)
    })
    .await;
}

struct Cluster {
    nodes: Vec<Node>,
    apis: Vec<Api>,
    store: Store,
}

impl Cluster {
    /// Starts all at once, on a keyspace that does not exist yet.
    async fn start(flags: &'static [&'static str]) -> Self {
        let store = Store::new_keyspace();
        let nodes = join_all((0..3).map(|_| Self::start_node(&store, flags))).await;
        let apis: Vec<_> = nodes.iter().map(Node::api).collect();
        for api in &apis {
            wait_until_balanced(api, 3).await;
        }
        Self { nodes, apis, store }
    }

    async fn start_node(store: &Store, flags: &'static [&'static str]) -> Node {
        let mut command = build_serve_command(store);
        spawn_blocking(move || Node::start(command.args(flags))).await.unwrap()
    }

    /// One channel, as each node sees it.
    fn new_channel(&self) -> Vec<Channel> {
        let id = generate_name("channel");
        self.apis.iter().map(|api| api.channel(&id)).collect()
    }

    async fn count_store_reads(&self) -> f64 {
        join_all(self.apis.iter().map(|api| api.get_metric("throng_store_reads_total"))).await.iter().sum()
    }
}

#[tokio::test]
async fn three_nodes_behave_as_one_server() {
    let cluster = Cluster::start(&["--timeout", "30s", "--log", "warn,throng=info,throng_server=debug"]).await;
    check_any_node_serves_any_request(&cluster).await;
    check_events_arrive_from_every_node(&cluster).await;
    check_request_id_is_forwarded(&cluster).await;
    check_concurrent_reads_are_coalesced(&cluster).await;
    check_unreachable_advertised_address_is_rejected(&cluster.store);
}

async fn check_any_node_serves_any_request(cluster: &Cluster) {
    for _ in 0..6 {
        let [a, b, c] = &cluster.new_channel()[..] else { unreachable!() };
        let user = a.add_new_member().await;
        let message = json!({"author_id": "ada", "content": "x".repeat(128 << 10), "nonce": "n", "mentions": [user]});
        let responses = join_all([a, b, c].map(|channel| channel.try_send_message(&message))).await;
        assert_eq!(responses.iter().map(|response| response.status).sum::<u16>(), 201 + 200 + 200);
        let id = collect_field(&c.get_history().await, "id").concat();
        b.api.put(&b.get_reaction_path(&id, "👍", &user)).await.expect_status(204);
        for channel in [a, b, c] {
            let page = channel.get_page(&format!("viewer_id={user}")).await;
            assert_eq!(page["viewer_reactions"], json!([{"message_id": id, "emoji": "👍"}]));
            let states = channel.api.get(&format!("/v1/users/{user}/read-states")).await.expect_status(200);
            assert_eq!(states["read_states"][0]["mention_count"], 1);
            channel.api.get(&channel.get_message_path("1")).await.expect_problem(404, "");
        }
    }
}

async fn check_events_arrive_from_every_node(cluster: &Cluster) {
    let mut events = cluster.apis[0].open_events("type=message.created").await;
    for _ in 0..CHANNEL_COUNT {
        let id = cluster.new_channel()[1].send_text("hi").await;
        assert_eq!(events.expect_event("message.created").await["id"], id);
    }
}

async fn check_request_id_is_forwarded(cluster: &Cluster) {
    let id = generate_name("request");
    let channel = generate_name("channel");
    for api in &cluster.apis {
        api.with_header("x-request-id", &id).channel(&channel).send_text("hi").await;
    }
    let forwarded = |node: &Node| node.log().lines().any(|line| line.contains(&id) && line.contains("answer_peer"));
    wait_until("the owner logs the id", async || cluster.nodes.iter().any(forwarded)).await;
}

async fn check_concurrent_reads_are_coalesced(cluster: &Cluster) {
    let channel = cluster.new_channel();
    channel[0].import_messages(1..1_000).await;
    let before = cluster.count_store_reads().await;
    let pages = join_all((0..300).map(|reader| channel[reader % 3].get_contents("before=60"))).await;
    assert!(pages.iter().all(|page| page.len() == 50 && page[0] == "59"));
    let reads = cluster.count_store_reads().await - before;
    assert!((1.0..=10.0).contains(&reads), "{reads} reads");
}

fn check_unreachable_advertised_address_is_rejected(store: &Store) {
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    for address in ["0.0.0.0:7470", "127.0.0.1", &closed.local_addr().unwrap().to_string()] {
        let output = expect_startup_failure(build_serve_command(store).args(["--advertise", address]));
        assert!(output.contains("--advertise"), "{output}");
    }
}

#[tokio::test]
async fn rolling_restart_fails_no_request() {
    let mut cluster = Cluster::start(&[]).await;
    let channels: Vec<_> = (0..CHANNEL_COUNT).map(|_| (generate_name("channel"), RefCell::new(Vec::new()))).collect();
    for restarted in 0..3 {
        // As a load balancer would, callers use a node that is ready.
        let api = cluster.apis[(restarted + 1) % 3].clone();
        let done = Cell::new(false);
        let load = async |(id, sent): &(String, RefCell<Vec<String>>)| {
            let channel = api.channel(id);
            let mut ticker = tokio::time::interval(Duration::from_millis(100));
            while !done.get() {
                let id = channel.send_text("hi").await;
                assert_eq!(channel.get_page("limit=1").await["messages"][0]["id"], id);
                sent.borrow_mut().push(id);
                ticker.tick().await;
            }
        };
        let restart = async {
            let mut old = cluster.nodes.remove(restarted);
            spawn_blocking(move || old.stop()).await.unwrap();
            let new = Cluster::start_node(&cluster.store, &[]).await;
            cluster.apis[restarted] = new.api();
            cluster.nodes.insert(restarted, new);
            wait_until_balanced(&api, 3).await;
            done.set(true);
        };
        tokio::join!(join_all(channels.iter().map(load)), restart);
    }
    for (id, sent) in channels {
        assert_eq!(collect_field(&cluster.apis[0].channel(&id).get_history().await, "id"), sent.into_inner());
    }
}

#[tokio::test]
async fn channels_of_killed_or_paused_node_fail_over_within_10_seconds() {
    let mut cluster = Cluster::start(&[]).await;
    let channels: Vec<_> = (0..CHANNEL_COUNT).map(|_| cluster.apis[0].new_channel()).collect();
    let first = json!({"author_id": "ada", "content": "before", "nonce": "n"});
    let ids = join_all(channels.iter().map(|channel| channel.send_message(first.clone()))).await;

    let fail_over = async |content: &str| {
        let started = Instant::now();
        let message = json!({"author_id": "ada", "content": content, "nonce": content});
        let outages = join_all(channels.iter().map(async |channel| {
            let mut unavailable_count = 0;
            wait_until("the channel accepts a send", async || {
                let status = channel.try_send_message(&message).await.status;
                unavailable_count += usize::from(status == 503);
                status < 300
            })
            .await;
            unavailable_count > 0
        }))
        .await;
        assert!(started.elapsed() < Duration::from_secs(10), "failover took {:?}", started.elapsed());
        assert!(outages.contains(&false), "the other nodes' channels stopped too");
    };
    let stale = async || join_all(channels.iter().map(|channel| channel.get_contents("max_stale=600"))).await;
    let cached_pages = stale().await;
    cluster.nodes[2].kill();
    assert_eq!(stale().await, cached_pages, "a cached page is served while its owner is down");
    fail_over("killed").await;
    cluster.nodes[1].send_signal("STOP");
    fail_over("paused").await;
    cluster.nodes[1].send_signal("CONT");

    for (channel, id) in channels.iter().zip(ids) {
        assert_eq!(channel.try_send_message(&first).await.expect_status(200)["id"], id);
        // The paused node has lost its slots, and must not serve its cached state.
        wait_until("the resumed node responds", async || {
            let response = cluster.apis[1].get(&channel.get_path("/messages")).await;
            response.status != 503 && {
                assert_eq!(
                    collect_field(&response.expect_status(200)["messages"], "content"),
                    ["paused", "killed", "before"]
                );
                true
            }
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn forwarded_request_returns_owner_overload_error() {
    let store = Store::new_keyspace();
    let forwarder = Cluster::start_node(&store, &["--timeout", "30s"]).await;
    let location = store.location().parse().unwrap();
    let owner_store =
        throng_store_cql::CqlStore::open(&location, &throng_service::SCHEMA, &Default::default()).await.unwrap();
    let listener = throng_server::Server::bind(Default::default()).unwrap();
    let owner = listener.serve(std::sync::Arc::new(owner_store), Default::default()).await.unwrap();
    let api = forwarder.api();
    wait_until_balanced(&api, 2).await;

    let limiter = &owner.service().memory().peers;
    let _all_memory = limiter.reserve_unchecked(limiter.capacity());
    let mut rejected_count = 0;
    for _ in 0..CHANNEL_COUNT {
        let response = api.new_channel().try_send_message(json!({"author_id": "ada", "content": "hi"})).await;
        if response.status != 201 {
            assert_eq!(response.expect_problem(503, "--memory"), "overloaded");
            rejected_count += 1;
        }
    }
    assert!(rejected_count > 0);
}
