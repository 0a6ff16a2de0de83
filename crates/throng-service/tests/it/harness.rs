//! In-process nodes on a simulated network, and shorthand for calls to them.

use std::{
    collections::HashMap,
    ops::Range,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use throng_model::{Code, Message, Page, PageQuery, Result, SendMessage, Timestamp};
use throng_service::{Config, EncodedJson, MemoryLimiter, PeerConfig, PeerError, PeerTransport, Service, Tuning};
use throng_store::Store;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::writes::ChannelWrites;

pub(crate) const YEAR_SECONDS: i64 = 365 * 24 * 3600;

/// Longer than the time until a committed row is applied to its table.
pub(crate) const APPLY_TIME: Duration = Duration::from_secs(3);

/// Returns the seeds to run: `default_count` of them, unless `THRONG_SEED` or `THRONG_SEEDS` is set.
pub(crate) fn get_seeds(default_count: u64) -> Range<u64> {
    let read_variable = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    read_variable("THRONG_SEED")
        .map_or(0..read_variable("THRONG_SEEDS").unwrap_or(default_count), |seed| seed..seed + 1)
}

/// Runs `test` on a runtime with paused time. Its tasks are dropped when it returns.
pub(crate) fn run_with_paused_time(seed: u64, test: impl Future<Output = ()>) {
    println!("seed {seed}");
    fastrand::seed(seed);
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(test);
}

pub(crate) fn parse_str<T: FromStr<Err: std::fmt::Debug>>(text: impl AsRef<str>) -> T {
    text.as_ref().parse().unwrap()
}

pub(crate) fn parse_json<T: DeserializeOwned>(json: &EncodedJson) -> T {
    serde_json::from_slice(&json.0).unwrap()
}

pub(crate) async fn read_page(service: &Service, channel: &str, query: PageQuery) -> Result<Page> {
    Ok(serde_json::from_slice(service.get_page(parse_str(channel), query).await?.body.json()).unwrap())
}

pub(crate) async fn send_message(service: &Service, channel: &str, content: &str) -> Result<Message> {
    Ok(parse_json(
        &service.send_message(parse_str(channel), SendMessage::new(parse_str("ada"), content)).await?.message,
    ))
}

/// A part of every `reset` event, in the default encoding.
pub(crate) const RESET_EVENT: &str = r#""event":"reset""#;

/// Returns the id of the first event or keep-alive in `chunk`.
pub(crate) fn parse_event_id(chunk: &str) -> String {
    let line: serde_json::Value = serde_json::from_str(chunk.lines().next().unwrap()).unwrap();
    line["id"].as_str().unwrap().into()
}

pub(crate) fn is_transient(code: Code) -> bool {
    matches!(code, Code::Unavailable | Code::Timeout | Code::Overloaded | Code::StorageFull)
}

/// Repeats `call` until it succeeds or fails with a permanent error.
pub(crate) async fn retry_transient_errors<T, F: Future<Output = Result<T>>>(mut call: impl FnMut() -> F) -> Result<T> {
    for _ in 0..2000 {
        match call().await {
            Err(error) if is_transient(error.code) => sleep(Duration::from_millis(20)).await,
            outcome => return outcome,
        }
    }
    call().await.inspect_err(|error| assert!(!is_transient(error.code), "still failing after 2000 retries: {error}"))
}

/// Polls `condition` until it is true. Panics after 120 seconds.
pub(crate) async fn wait_until(mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition().await {
        assert!(Instant::now() < deadline, "the condition was still false after 120 s");
        sleep(Duration::from_millis(10)).await;
    }
}

/// A wall clock that follows tokio's clock, plus an adjustable offset.
#[derive(Clone)]
pub(crate) struct WallClock {
    origin: Instant,
    pub offset_micros: Arc<AtomicI64>,
}

impl WallClock {
    /// 2026-06-01.
    pub(crate) const START_MICROS: i64 = 1_780_272_000_000_000;

    pub(crate) fn new() -> Self {
        Self { origin: Instant::now(), offset_micros: Arc::default() }
    }

    /// Returns a clock with the same origin and an independent offset, initially zero.
    pub(crate) fn fork_clock(&self) -> Self {
        Self { origin: self.origin, offset_micros: Arc::default() }
    }

    pub(crate) fn set_offset_seconds(&self, seconds: i64) {
        self.offset_micros.store(seconds * 1_000_000, Relaxed);
    }

    pub(crate) fn now(&self) -> Timestamp {
        Timestamp::from_micros(
            Self::START_MICROS + self.origin.elapsed().as_micros() as i64 + self.offset_micros.load(Relaxed),
        )
    }
}

/// Returns limits so small that a short history closes buckets and overflows the tail buffer. With `evict`, every idle
/// cache entry is evicted.
pub(crate) fn create_small_config(clock: &WallClock, evict: bool) -> Config {
    let clock = clock.clone();
    let tuning = Tuning {
        bucket_messages: 5,
        tail_messages: 6,
        resident_bytes: evict.then_some(0),
        wall_clock: Arc::new(move || clock.now()),
    };
    Config { memory: 8 << 20, tuning, ..Config::default() }
}

/// The reachable nodes, by address.
#[derive(Default)]
pub(crate) struct SimulatedNetwork(Mutex<HashMap<String, (Service, CancellationToken)>>);

impl SimulatedNetwork {
    /// Starts a node, replacing any other at `address`.
    pub(crate) async fn start_node(
        self: &Arc<Self>,
        address: &str,
        store: Arc<dyn Store>,
        config: Config,
    ) -> Result<Service> {
        let peer_config =
            PeerConfig { address: address.into(), peers: Arc::new(SimulatedTransport(Arc::downgrade(self))) };
        let service = Service::new(store, config, Some(peer_config)).await?;
        self.disconnect_node(address);
        self.connect_node(address, &service);
        service.start().await.map(|()| service)
    }

    pub(crate) fn connect_node(&self, address: &str, service: &Service) {
        self.0.lock().insert(address.into(), (service.clone(), CancellationToken::new()));
    }

    /// Refuses new requests to `address`, and drops the responses to those in flight.
    pub(crate) fn disconnect_node(&self, address: &str) {
        if let Some((_, in_flight)) = self.0.lock().remove(address) {
            in_flight.cancel();
        }
    }
}

struct SimulatedTransport(std::sync::Weak<SimulatedNetwork>);

#[async_trait]
impl PeerTransport for SimulatedTransport {
    async fn call(&self, address: &str, secret: &str, frame: Bytes, _: &MemoryLimiter) -> Result<Bytes, PeerError> {
        tokio::task::yield_now().await;
        let peer = self.0.upgrade().and_then(|network| network.0.lock().get(address).cloned());
        let (service, in_flight) = peer.ok_or_else(|| PeerError::NotSent("connection refused".into()))?;
        let response = in_flight.run_until_cancelled(service.handle_rpc(secret, frame)).await;
        response
            .ok_or_else(|| PeerError::OutcomeUnknown("connection reset".into()))?
            .map_err(|error| PeerError::NotSent(error.detail))
    }
}
