//! One node's view of its cluster. Higher modules add the behaviour, in further `impl Cluster` blocks.

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use arc_swap::{ArcSwap, ArcSwapOption};
use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use subtle::ConstantTimeEq;
use throng_model::{Code, Error, Result};
use throng_store::Schema;
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use crate::{
    clock::HybridClock,
    control_state::{FencingState, LeaseRenewer, NodeState, SlotRebalancer},
    lease::Lease,
    listener::ClusterListener,
    log_state::{AppendQueue, LogRing},
    memory::MemoryLimiters,
    ownership::{OwnershipEpoch, new_not_owner_error},
    register::Versioned,
    slot::{SLOT_COUNT, Slot},
    slot_map::{NodeId, SlotMap},
    storage::Storage,
    tasks::Tasks,
    transport::PeerConfig,
};

/// The settings of a [`Cluster`].
#[derive(Clone)]
pub struct ClusterConfig {
    /// The timeout of one request.
    pub timeout: Duration,
    /// The tables of the store, which must include [`LOG_TABLE`](crate::LOG_TABLE).
    pub schema: &'static Schema,
    /// The memory for rows that are in the commit log and not yet in their own tables.
    pub max_unapplied_bytes: usize,
    /// Allows a start on a store whose state is `MigrationState::CutoverPending`.
    pub is_cutover_confirmed: bool,
    /// Required on a multi-process store. A standalone node uses it only after it has moved to one.
    pub peer_config: Option<PeerConfig>,
}

/// Counts since the node started.
#[derive(Clone, Copy, Debug)]
pub struct ClusterCounters {
    /// Requests forwarded to a peer.
    pub forwarded_requests: u64,
    /// Requests that timed out.
    pub timeouts: u64,
    /// Lease renewals that failed.
    pub failed_renewals: u64,
}

/// Handles the body of one kind of RPC frame, and returns the encoded response.
pub(crate) type RpcFunction = Box<dyn Fn(Arc<Cluster>, Bytes) -> BoxFuture<'static, Bytes> + Send + Sync>;

/// This node's membership, lease and slots.
pub struct Cluster {
    pub(crate) config: ClusterConfig,
    pub(crate) clock: Arc<HybridClock>,
    pub(crate) storage: Storage,
    pub(crate) memory: MemoryLimiters,
    pub(crate) tasks: Tasks,
    /// Unset while the node is standalone.
    pub(crate) peer_config: OnceLock<PeerConfig>,
    pub(crate) lease: Lease,
    pub(crate) node_id: AtomicU64,
    pub(crate) fencing: Mutex<FencingState>,
    /// The log of the current `node_id`.
    pub(crate) log_ring: ArcSwap<LogRing>,
    pub(crate) append_queue: AppendQueue,
    /// The logs whose rows this node has deleted, and which the slot map still lists.
    pub(crate) deleted_logs: Mutex<Vec<NodeId>>,
    slot_map: ArcSwap<SlotMap>,
    slot_map_version: Mutex<u64>,
    ownerships: Box<[ArcSwapOption<OwnershipEpoch>]>,
    /// Locked for one iteration of its control loop, as is `renewer`.
    pub(crate) rebalancer: tokio::sync::Mutex<SlotRebalancer>,
    pub(crate) renewer: tokio::sync::Mutex<LeaseRenewer>,
    pub(crate) node_state: watch::Sender<NodeState>,
    /// Wakes the rebalancer before its next interval.
    pub(crate) rebalance_requested: Notify,
    /// Whether every slot has had an owner that is known to be alive.
    pub(crate) has_converged: AtomicBool,
    listeners: Mutex<Vec<Weak<dyn ClusterListener>>>,
    pub(crate) rpc_functions: RwLock<HashMap<&'static str, RpcFunction>>,
    pub(crate) forwarded_count: AtomicU64,
    timeout_count: AtomicU64,
    pub(crate) failed_renewal_count: AtomicU64,
}

impl Cluster {
    pub(crate) fn new(
        config: ClusterConfig,
        clock: Arc<HybridClock>,
        storage: Storage,
        memory: MemoryLimiters,
        tasks: Tasks,
    ) -> Self {
        let peer_config = config.peer_config.clone().filter(|_| storage.capabilities().multi_process);
        let node_id = NodeId::random();
        Self {
            log_ring: LogRing::new(node_id).into(),
            append_queue: AppendQueue::new(tasks.clone()),
            deleted_logs: Mutex::default(),
            config,
            clock,
            storage,
            memory,
            tasks,
            lease: Lease::new(peer_config.is_none()),
            peer_config: peer_config.map_or_else(OnceLock::new, OnceLock::from),
            node_id: AtomicU64::new(node_id.0),
            fencing: Mutex::default(),
            slot_map: ArcSwap::default(),
            slot_map_version: Mutex::new(0),
            ownerships: (0..SLOT_COUNT).map(|_| ArcSwapOption::empty()).collect(),
            rebalancer: tokio::sync::Mutex::default(),
            renewer: tokio::sync::Mutex::default(),
            node_state: watch::Sender::new(NodeState::Serving),
            rebalance_requested: Notify::new(),
            has_converged: AtomicBool::new(false),
            listeners: Mutex::default(),
            rpc_functions: RwLock::default(),
            forwarded_count: AtomicU64::new(0),
            timeout_count: AtomicU64::new(0),
            failed_renewal_count: AtomicU64::new(0),
        }
    }

    /// This node's id in the slot map. It changes whenever the node is fenced.
    pub fn node_id(&self) -> NodeId {
        NodeId(self.node_id.load(SeqCst))
    }

    pub(crate) fn log_ring(&self) -> Arc<LogRing> {
        self.log_ring.load_full()
    }

    /// Whether this node's lease is valid and belongs to the node id of `ring`. A writer checks that after it has chosen
    /// its rows and its timestamp: fencing unpins rows that are not applied, and a lease bounds only earlier timestamps.
    pub(crate) fn can_write_log(&self, ring: &LogRing) -> bool {
        self.check_lease().is_ok() && ring.node_id == self.node_id()
    }

    /// Whether no other process can open this node's store.
    pub fn is_standalone(&self) -> bool {
        self.peer_config.get().is_none()
    }

    /// The address at which the peers reach this node. `None` while it is standalone.
    pub fn address(&self) -> Option<&str> {
        self.peer_config.get().map(|config| config.address.as_str())
    }

    /// The address that this node has, or would have, on a multi-process store.
    pub fn configured_address(&self) -> Option<&str> {
        self.config.peer_config.as_ref().map(|config| config.address.as_str())
    }

    /// The addresses of the other nodes in the cached slot map.
    pub fn list_peer_addresses(&self) -> Vec<String> {
        self.slot_map().list_peer_addresses(self.address())
    }

    /// The addresses of the other nodes in the stored slot map, which can be newer than the cached one.
    pub async fn read_peer_addresses(&self) -> Result<Vec<String>> {
        if self.is_standalone() {
            return Ok(Vec::new());
        }
        Ok(self.read_slot_map().await?.value.list_peer_addresses(self.address()))
    }

    /// Whether `secret` authenticates its sender as a node of this cluster. The comparison takes constant time.
    pub fn verify_secret(&self, secret: &str) -> bool {
        !secret.is_empty() && secret.as_bytes().ct_eq(self.slot_map().secret.as_bytes()).into()
    }

    /// The cached slot map.
    pub fn slot_map(&self) -> Arc<SlotMap> {
        self.slot_map.load_full()
    }

    pub(crate) fn slot_map_version(&self) -> u64 {
        *self.slot_map_version.lock()
    }

    pub(crate) async fn read_slot_map(&self) -> Result<Versioned<SlotMap>> {
        self.storage.read_register(SlotMap::REGISTER).await
    }

    /// Caches `map`, unless the cached map has the same or a later `version`.
    pub fn update_slot_map(&self, version: u64, map: &SlotMap) {
        let mut cached_version = self.slot_map_version.lock();
        if version > *cached_version {
            *cached_version = version;
            self.slot_map.store(Arc::new(map.clone()));
        }
    }

    /// [`Self::update_slot_map`] for a read that began when `version_before_read` was cached. Unless another map was
    /// cached during that read, `map` is current even if a rollback has lowered its `version`.
    pub(crate) fn update_slot_map_after_read(&self, version_before_read: u64, version: u64, map: &SlotMap) {
        let mut cached_version = self.slot_map_version.lock();
        if version > *cached_version || (version > 0 && *cached_version == version_before_read) {
            *cached_version = version;
            self.slot_map.store(Arc::new(map.clone()));
        }
    }

    /// Caches the `map` of a new store, whose versions are unrelated to the previous store's.
    pub(crate) fn reset_slot_map(&self, map: SlotMap) {
        *self.slot_map_version.lock() = 0;
        self.slot_map.store(Arc::new(map));
    }

    /// Records a lease ceiling or a timestamp floor that was read, and returns the highest so far.
    pub(crate) fn record_ceiling(&self, ceiling: u64) -> u64 {
        let mut state = self.fencing.lock();
        state.max_ceiling = state.max_ceiling.max(ceiling);
        state.max_ceiling
    }

    /// The current ownership epoch of `slot`, if this node owns it.
    pub fn get_ownership(&self, slot: Slot) -> Option<Arc<OwnershipEpoch>> {
        self.ownerships[slot.index()].load_full()
    }

    /// Whether this node owns `slot`.
    pub fn owns_slot(&self, slot: Slot) -> bool {
        self.ownerships[slot.index()].load().is_some()
    }

    /// The number of slots that this node owns.
    pub fn count_owned_slots(&self) -> usize {
        Slot::all().filter(|&slot| self.owns_slot(slot)).count()
    }

    pub(crate) fn begin_ownerships(&self, slots: &[Slot]) {
        let start_timestamp = self.clock.next_timestamp();
        for &slot in slots {
            self.ownerships[slot.index()].store(Some(Arc::new(OwnershipEpoch::new(start_timestamp))));
        }
    }

    pub(crate) fn end_ownerships(&self, slots: impl IntoIterator<Item = Slot>) {
        for ownership in slots.into_iter().filter_map(|slot| self.ownerships[slot.index()].swap(None)) {
            ownership.end();
        }
    }

    /// Fails unless this node's lease is valid now.
    pub fn check_lease(&self) -> Result<()> {
        self.lease.check(&self.clock)
    }

    /// Fails unless this node's lease is valid and `ownership` has not ended.
    pub(crate) fn check_ownership(&self, ownership: &OwnershipEpoch) -> Result<()> {
        self.check_lease()?;
        if ownership.has_ended() { Err(new_not_owner_error()) } else { Ok(()) }
    }

    /// Fails unless a load balancer should send requests to this node.
    pub fn check_ready(&self) -> Result<()> {
        if *self.node_state.borrow() != NodeState::Serving {
            return Err(Error::new(Code::Unavailable, "this node is shutting down"));
        }
        if !self.has_converged.load(SeqCst) {
            return Err(Error::new(Code::Unavailable, "this node is still starting, or is rejoining the cluster"));
        }
        self.check_lease()
    }

    /// The timeout of one request.
    pub fn timeout(&self) -> Duration {
        self.config.timeout
    }

    /// Cancels `future` after `multiplier` times the request timeout.
    pub async fn run_with_timeout<T>(&self, multiplier: u32, future: impl Future<Output = T>) -> Result<T> {
        timeout(self.timeout() * multiplier, future).await.map_err(|_| self.report_timeout())
    }

    /// Counts a timeout, and returns its error.
    pub fn report_timeout(&self) -> Error {
        self.timeout_count.fetch_add(1, Relaxed);
        let detail = format!(
            "the request timed out (--timeout is {:?}); a write may have been committed, so retry a send only with the \
             same `nonce`",
            self.timeout()
        );
        Error::new(Code::Timeout, detail)
    }

    /// The current values of the counters.
    pub fn counters(&self) -> ClusterCounters {
        ClusterCounters {
            forwarded_requests: self.forwarded_count.load(Relaxed),
            timeouts: self.timeout_count.load(Relaxed),
            failed_renewals: self.failed_renewal_count.load(Relaxed),
        }
    }

    /// Adds `listener`, by a weak reference.
    pub fn add_listener<L: ClusterListener>(&self, listener: &Arc<L>) {
        self.listeners.lock().push(Arc::<L>::downgrade(listener));
    }

    /// The listeners that have not been dropped.
    pub(crate) fn list_listeners(&self) -> Vec<Arc<dyn ClusterListener>> {
        self.listeners.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) async fn notify_slots_acquired(&self, slots: &[Slot]) {
        for listener in self.list_listeners() {
            listener.on_slots_acquired(slots).await;
        }
    }

    /// Calls [`ClusterListener::on_peers_enabled`] on every listener.
    pub async fn notify_peers_enabled(&self) {
        for listener in self.list_listeners() {
            listener.on_peers_enabled().await;
        }
    }

    /// Calls [`ClusterListener::evict_ended_ownerships`] on every listener, in a background task.
    pub(crate) fn spawn_eviction(&self) {
        let listeners = self.list_listeners();
        self.tasks.spawn_background(async move {
            listeners.iter().for_each(|listener| listener.evict_ended_ownerships());
        });
    }
}
