//! A model of a CQL cluster with three replicas, on tokio's clock.
//!
//! On a paused, single-threaded runtime it is deterministic for a seed. It spawns no task: messages in flight wait in a
//! queue, and the next call that could observe one delivers it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep, sleep_until};

use super::failpoint::{Delivery, Failpoint, FailpointSelector, MutatingCall};
use super::gate::Gate;
use super::injected_error::new_injected_error;
use super::replica::{Cell, Replica};
use super::rng::SeededRng;
use crate::{
    Capabilities, Key, RangeQuery, RawRow, Register, Result, Rows, ScanPage, ScanStart, Schema, Store, TableScan,
    TokenRange, WriteBatch,
};

/// The network faults of a [`SimulatedCluster`]. The default has low latency and no loss. Probabilities are from 0 to
/// 1.
#[derive(Clone, Copy, Debug)]
pub struct NetworkFaults {
    /// The maximum latency of a message.
    pub latency: Duration,
    /// A call without a response fails after this long.
    pub timeout: Duration,
    /// The probability that a message is lost: one row sent to one replica, a read, or a swap.
    pub loss_probability: f64,
    /// The probability that a row sent to one replica, or a swap, is delayed.
    pub delay_probability: f64,
    /// The maximum latency of a delayed message. It may arrive long after its call has failed.
    pub max_delay: Duration,
    /// The probability that a call is executed and its response is lost.
    pub response_loss_probability: f64,
    /// Whether a read synchronizes its two replicas. Without it, a row can be visible to one read and not to the next.
    pub read_repair: bool,
}

impl Default for NetworkFaults {
    fn default() -> Self {
        Self {
            latency: Duration::from_millis(2),
            timeout: Duration::from_secs(1),
            loss_probability: 0.0,
            delay_probability: 0.0,
            max_delay: Duration::from_secs(30),
            response_loss_probability: 0.0,
            read_repair: false,
        }
    }
}

/// An in-memory cluster. Each node under test calls [`connect`](Self::connect) for its own client.
#[derive(Clone)]
pub struct SimulatedCluster(Arc<Cluster>);

struct Cluster {
    schema: &'static Schema,
    format_version: AtomicU32,
    rng: SeededRng,
    faults: Mutex<NetworkFaults>,
    state: Mutex<State>,
    clock: Mutex<Option<ClockSource>>,
}

type ClockSource = Arc<dyn Fn() -> i64 + Send + Sync>;

/// The contents of a [`SimulatedCluster`] at one instant.
pub struct Snapshot {
    replicas: [Replica; 3],
    registers: BTreeMap<String, Register>,
}

#[derive(Default)]
struct State {
    replicas: [Replica; 3],
    registers: BTreeMap<String, Register>,
    /// Keyed by arrival time, and then by send order.
    in_flight: BTreeMap<(Instant, u64), Message>,
    sent_count: u64,
}

enum Message {
    Row {
        replica: usize,
        key: Vec<u8>,
        cell: Cell,
    },
    /// A `next` of `None` removes the register.
    Swap {
        name: String,
        expected: Register,
        next: Option<Register>,
        is_applied: Arc<AtomicBool>,
    },
}

impl State {
    fn send(&mut self, arrives_at: Instant, message: Message) {
        self.sent_count += 1;
        self.in_flight.insert((arrives_at, self.sent_count), message);
    }

    fn deliver(&mut self, message: Message) {
        match message {
            Message::Row { replica, key, cell } => self.replicas[replica].apply(&key, &cell),
            Message::Swap { name, expected, next, is_applied } => {
                if self.registers.get(&name).cloned().unwrap_or_default() == expected {
                    match next {
                        Some(next) => self.registers.insert(name, next),
                        None => self.registers.remove(&name),
                    };
                    is_applied.store(true, Ordering::Relaxed);
                }
            }
        }
    }
}

impl SimulatedCluster {
    /// An empty cluster under the default [`NetworkFaults`].
    pub fn new(schema: &'static Schema, seed: u64) -> Self {
        Self(Arc::new(Cluster {
            schema,
            format_version: schema.version.into(),
            rng: SeededRng::new(seed),
            faults: Mutex::default(),
            state: Mutex::default(),
            clock: Mutex::default(),
        }))
    }

    /// Sets the stored format version, which is initially that of the schema.
    pub fn set_format_version(&self, version: u32) {
        self.0.format_version.store(version, Ordering::Relaxed);
    }

    /// Replaces the faults. Messages in flight keep their arrival times.
    pub fn set_faults(&self, faults: NetworkFaults) {
        *self.0.faults.lock() = faults;
    }

    /// Sets the cluster's clock, which returns microseconds since 1970. By default it has none.
    pub fn set_clock(&self, clock: impl Fn() -> i64 + Send + Sync + 'static) {
        *self.0.clock.lock() = Some(Arc::new(clock));
    }

    /// Copies the rows and registers, for a later rollback.
    pub fn take_snapshot(&self) -> Snapshot {
        let state = self.0.lock_state();
        Snapshot { replicas: state.replicas.clone(), registers: state.registers.clone() }
    }

    /// Restores the registers whose names satisfy `is_selected` to their state in `snapshot`. Rows are unchanged.
    pub fn roll_back_registers(&self, snapshot: &Snapshot, is_selected: impl Fn(&str) -> bool) {
        let mut state = self.0.lock_state();
        state.registers.retain(|name, _| !is_selected(name));
        state.registers.extend(snapshot.registers.clone().into_iter().filter(|(name, _)| is_selected(name)));
    }

    /// Restores all rows and registers to `snapshot` and drops messages in flight, as a crash of every replica does.
    pub fn roll_back(&self, snapshot: &Snapshot) {
        let Snapshot { replicas, registers } = snapshot;
        *self.0.lock_state() = State { replicas: replicas.clone(), registers: registers.clone(), ..State::default() };
    }

    /// The highest write timestamp on any replica.
    pub fn get_max_timestamp(&self) -> u64 {
        let state = self.0.lock_state();
        state.replicas.iter().flat_map(Replica::cells).map(|(_, cell)| cell.timestamp).max().unwrap_or_default()
    }

    /// A new connection to the cluster.
    pub fn connect(&self) -> Arc<SimulatedClient> {
        Arc::new(SimulatedClient {
            cluster: self.0.clone(),
            is_disconnected: false.into(),
            failpoints: Mutex::default(),
            pause: Gate::default(),
        })
    }
}

impl Cluster {
    /// Locks the state, after delivering every message that is due.
    fn lock_state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        while let Some(due) = state.in_flight.first_entry().filter(|next| next.key().0 <= Instant::now()) {
            let message = due.remove();
            state.deliver(message);
        }
        state
    }

    /// Returns the arrival time of a message that is sent now, or `None` if it is lost.
    fn sample_arrival_time(&self, faults: &NetworkFaults) -> Option<Instant> {
        let max_latency =
            if self.rng.sample_bool(faults.delay_probability) { faults.max_delay } else { faults.latency };
        (!self.rng.sample_bool(faults.loss_probability)).then(|| Instant::now() + self.rng.sample_duration(max_latency))
    }

    /// [`Self::sample_arrival_time`] at `replica`, or of a swap, unless a failpoint has set its `delivery`.
    fn get_arrival_time(
        &self,
        faults: &NetworkFaults,
        delivery: Option<Delivery>,
        replica: Option<usize>,
    ) -> Option<Instant> {
        let Some(delivery) = delivery else { return self.sample_arrival_time(faults) };
        delivery.get_delay(replica).map(|delay| Instant::now() + delay)
    }

    /// Sends each row to each replica. Returns the time at which every row is on two replicas, or `None` if that never
    /// happens.
    fn send_rows(
        &self,
        write: &WriteBatch,
        timestamp: u64,
        faults: &NetworkFaults,
        delivery: Option<Delivery>,
    ) -> Option<Instant> {
        let mut state = self.lock_state();
        let mut quorum_at = Some(Instant::now());
        for mutation in WriteBatch::deduplicate_mutations([write]) {
            let expires_at =
                self.schema.find_table(mutation.key).and_then(|table| table.ttl).map(|ttl| Instant::now() + ttl);
            let timestamp = mutation.timestamp.unwrap_or(timestamp);
            let cell = Cell { timestamp, value: mutation.value.map(Arc::from), expires_at };
            let mut arrival_times = Vec::new();
            for replica in 0..state.replicas.len() {
                if let Some(arrives_at) = self.get_arrival_time(faults, delivery, Some(replica)) {
                    state.send(arrives_at, Message::Row { replica, key: mutation.key.to_vec(), cell: cell.clone() });
                    arrival_times.push(arrives_at);
                }
            }
            arrival_times.sort();
            quorum_at = quorum_at.zip(arrival_times.get(1)).map(|(others, &this)| others.max(this));
        }
        quorum_at
    }

    /// Returns the merged contents of two random replicas in `ranges`.
    fn read_quorum(&self, ranges: &[Range<Vec<u8>>]) -> Replica {
        let mut state = self.lock_state();
        let mut merged = Replica::default();
        let excluded_replica = self.rng.sample_index(3);
        let queried_replicas = [(excluded_replica + 1) % 3, (excluded_replica + 2) % 3];
        for range in ranges {
            queried_replicas.iter().for_each(|&replica| merged.merge_range(&state.replicas[replica], range));
            if self.faults.lock().read_repair {
                queried_replicas.iter().for_each(|&replica| state.replicas[replica].merge_range(&merged, range));
            }
        }
        merged
    }
}

/// One node's connection to a [`SimulatedCluster`].
pub struct SimulatedClient {
    cluster: Arc<Cluster>,
    is_disconnected: AtomicBool,
    failpoints: Mutex<Option<FailpointSelector>>,
    /// While this is held, calls neither start nor return, as in a suspended process.
    pub pause: Gate,
}

impl SimulatedClient {
    /// Disconnects or reconnects the client. While it is disconnected, calls time out; messages already sent still
    /// arrive.
    pub fn set_disconnected(&self, is_disconnected: bool) {
        self.is_disconnected.store(is_disconnected, Ordering::Relaxed);
    }

    /// Calls `select` with each write and swap that this client sends, to choose its fault.
    pub fn set_failpoints(&self, select: impl FnMut(MutatingCall) -> Option<Failpoint> + Send + 'static) {
        *self.failpoints.lock() = Some(Box::new(select));
    }

    fn trigger_failpoint(&self, call: MutatingCall) -> Option<Delivery> {
        let Failpoint { delivery, is_crash } = self.failpoints.lock().as_mut()?(call)?;
        self.is_disconnected.fetch_or(is_crash, Ordering::Relaxed);
        Some(delivery)
    }

    /// Runs one call. `send` returns the time at which `respond` runs on the cluster, or `None` if the request is lost.
    async fn run_call<T>(
        &self,
        send: impl FnOnce(&NetworkFaults) -> Option<Instant>,
        respond: impl FnOnce() -> T,
    ) -> Result<T> {
        self.pause.wait_until_released().await;
        let faults = *self.cluster.faults.lock();
        let rng = &self.cluster.rng;
        let deadline = Instant::now() + faults.timeout;
        let connected = || !self.is_disconnected.load(Ordering::Relaxed);
        let mut outcome = None;
        if let Some(ready) = connected().then(|| send(&faults)).flatten().filter(|&ready| ready < deadline) {
            sleep_until(ready).await;
            let response = respond();
            sleep(rng.sample_duration(faults.latency)).await;
            outcome = (connected() && !rng.sample_bool(faults.response_loss_probability)).then_some(response);
        }
        if outcome.is_none() {
            sleep_until(deadline).await;
        }
        self.pause.wait_until_released().await;
        outcome.ok_or_else(|| new_injected_error("a timeout"))
    }

    async fn run_read<T>(&self, respond: impl FnOnce() -> T) -> Result<T> {
        self.run_call(
            |faults| self.cluster.sample_arrival_time(&NetworkFaults { delay_probability: 0.0, ..*faults }),
            respond,
        )
        .await
    }

    async fn compare_and_set(&self, name: &str, expected: &Register, next: Option<Register>) -> Result<bool> {
        let is_applied = Arc::new(AtomicBool::new(false));
        let swap =
            Message::Swap { name: name.into(), expected: expected.clone(), next, is_applied: is_applied.clone() };
        let send = |faults: &NetworkFaults| {
            self.cluster
                .get_arrival_time(faults, self.trigger_failpoint(MutatingCall::Swap(name)), None)
                .inspect(|&arrives_at| self.cluster.lock_state().send(arrives_at, swap))
        };
        let respond = || {
            let _delivered = self.cluster.lock_state();
            is_applied.load(Ordering::Relaxed)
        };
        self.run_call(send, respond).await
    }
}

fn collect_live_rows<'a>(
    cells: impl Iterator<Item = (&'a [u8], &'a Cell)>,
    is_limit_reached: impl Fn(&Rows) -> bool,
) -> Rows {
    let mut rows = Rows::default();
    for row in cells.filter_map(|(key, cell)| Some(RawRow { key, value: cell.live_value()? })) {
        if is_limit_reached(&rows) {
            break;
        }
        rows.push(row);
    }
    rows
}

impl SimulatedClient {
    async fn scan_tokens(&self, scan: TableScan, tokens: TokenRange) -> Result<ScanPage> {
        let query = scan.to_range_query();
        let merged = self.run_read(|| self.cluster.read_quorum(query.get_key_range().as_slice())).await?;
        let get_token = |key| xxhash_rust::xxh3::xxh3_64(scan.table.get_partition_prefix(key)) as i64;
        let cells = merged.cells().filter(|&(key, _)| (tokens.first()..=tokens.last()).contains(&get_token(key)));
        // Short pages, to detect a caller that treats one as the last.
        let query = query.limit(scan.limit.min(1 + self.cluster.rng.sample_index(16)));
        let rows = collect_live_rows(cells, |rows| query.is_filled_by(rows));
        Ok(scan.into_page(query.is_filled_by(&rows), rows))
    }

    async fn scan_after_partition(&self, scan: TableScan) -> Result<ScanPage> {
        // By a hash, as on a token ring.
        fn get_ring_position(key: &[u8]) -> (u64, &[u8]) {
            (xxhash_rust::xxh3::xxh3_64(key), key)
        }
        let key_range = RangeQuery::new(Key::new(scan.table)).get_key_range();
        let merged = self.run_read(|| self.cluster.read_quorum(key_range.as_slice())).await?;
        let after_key = scan.get_after_key();
        let after = after_key.as_ref().map(|key| get_ring_position(key.as_bytes()));
        let mut cells: Vec<_> = merged.cells().filter(|(key, _)| Some(get_ring_position(key)) > after).collect();
        cells.sort_by_key(|&(key, _)| get_ring_position(key));
        let query = scan.to_range_query();
        let rows = collect_live_rows(cells.into_iter(), |rows| query.is_filled_by(rows));
        Ok(scan.into_page(query.is_filled_by(&rows), rows))
    }
}

#[async_trait]
impl Store for SimulatedClient {
    fn capabilities(&self) -> Capabilities {
        Capabilities::DISTRIBUTED
    }

    async fn read(&self, query: RangeQuery) -> Result<Rows> {
        let merged = self.run_read(|| self.cluster.read_quorum(query.get_key_range().as_slice())).await?;
        let is_limit_reached = |rows: &Rows| query.is_filled_by(rows);
        Ok(if query.reverse {
            collect_live_rows(merged.cells().rev(), is_limit_reached)
        } else {
            collect_live_rows(merged.cells(), is_limit_reached)
        })
    }

    async fn get(&self, keys: Vec<Key>) -> Result<Rows> {
        let ranges: Vec<_> = keys.into_iter().filter_map(|key| RangeQuery::new(key).get_key_range()).collect();
        let merged = self.run_read(|| self.cluster.read_quorum(&ranges)).await?;
        // Reversed, to detect a caller that depends on the order.
        Ok(collect_live_rows(merged.cells().rev(), |_| false))
    }

    async fn scan(&self, scan: TableScan) -> Result<ScanPage> {
        match scan.start {
            ScanStart::Tokens(tokens) => self.scan_tokens(scan, tokens).await,
            ScanStart::AfterPartition(_) => self.scan_after_partition(scan).await,
        }
    }

    async fn write(&self, write: Arc<WriteBatch>, timestamp: u64) -> Result<()> {
        let send = |faults: &NetworkFaults| {
            self.cluster.send_rows(&write, timestamp, faults, self.trigger_failpoint(MutatingCall::Write(&write)))
        };
        self.run_call(send, || ()).await
    }

    async fn read_register(&self, name: &str) -> Result<Register> {
        self.run_read(|| self.cluster.lock_state().registers.get(name).cloned().unwrap_or_default()).await
    }

    async fn compare_and_swap(&self, name: &str, expected: &Register, value: &str) -> Result<bool> {
        self.compare_and_set(name, expected, Some(expected.next(value.into()))).await
    }

    async fn list_registers(&self, limit: usize) -> Result<Vec<(String, Register)>> {
        self.run_read(|| self.cluster.lock_state().registers.clone().into_iter().take(limit).collect()).await
    }

    async fn remove_register(&self, name: &str, expected: &Register) -> Result<bool> {
        self.compare_and_set(name, expected, None).await
    }

    async fn read_format_version(&self) -> Result<u32> {
        self.run_read(|| self.cluster.format_version.load(Ordering::Relaxed)).await
    }

    async fn raise_format_version(&self, version: u32) -> Result<()> {
        let raise = || _ = self.cluster.format_version.fetch_max(version, Ordering::Relaxed);
        self.run_call(|faults| self.cluster.sample_arrival_time(faults), raise).await
    }

    async fn read_clock(&self) -> Result<Option<i64>> {
        let Some(clock) = self.cluster.clock.lock().clone() else { return Ok(None) };
        self.run_read(|| Some(clock())).await
    }
}
