//! Connects to the target of a move, and verifies that it holds no other data.
//!
//! A URL with credentials is kept in memory and sent between nodes. Only its name, which has none, is stored or shown.

use std::sync::Arc;

use parking_lot::Mutex;
use throng_cluster::{Cluster, MigrationState, SlotMap, Versioned, convert_store_error, new_shutdown_error};
use throng_model::{Code, Error, Result};
use throng_store::{Schema, Store, TokenRange};
use tokio_util::sync::CancellationToken;

use crate::{
    error::new_conflict_error,
    factory::StoreFactory,
    registers::{read_slot_map, swap_slot_map},
    scan::{RangeScanner, TableRange},
};

/// This node's connection to the target, and its credentials.
pub(crate) struct TargetConnection {
    factory: Option<Arc<dyn StoreFactory>>,
    cluster: Arc<Cluster>,
    shutdown: CancellationToken,
    /// The URL of the latest request to start a move.
    url: Mutex<Option<String>>,
    opened: tokio::sync::Mutex<Option<OpenedTarget>>,
}

struct OpenedTarget {
    name: String,
    store: Arc<dyn Store>,
}

impl TargetConnection {
    pub(crate) fn new(
        factory: Option<Arc<dyn StoreFactory>>,
        cluster: Arc<Cluster>,
        shutdown: CancellationToken,
    ) -> Self {
        Self { factory, cluster, shutdown, url: Mutex::default(), opened: tokio::sync::Mutex::default() }
    }

    fn get_factory(&self) -> Result<&dyn StoreFactory> {
        let create_error = || Error::new(Code::Unavailable, "this node has no `store_factory` to open a move's target");
        self.factory.as_deref().ok_or_else(create_error)
    }

    /// The canonical form of `url`, without credentials.
    pub(crate) fn get_name(&self, url: &str) -> Result<String> {
        self.get_factory()?.get_name(url)
    }

    pub(crate) fn set_url(&self, url: &str) {
        *self.url.lock() = Some(url.into());
    }

    /// The URL of the target `name`, with its credentials if this node has received them.
    pub(crate) fn get_url(&self, name: &str) -> String {
        let url = self.url.lock().clone();
        url.filter(|url| self.get_name(url).is_ok_and(|url_name| url_name == name)).unwrap_or_else(|| name.into())
    }

    /// Opens the target, unless it is open. That can outlast the caller's timeout, so it runs in its own task.
    pub(crate) async fn connect(self: &Arc<Self>, url: &str) -> Result<Arc<dyn Store>> {
        let name = self.get_name(url)?;
        let url = url.to_owned();
        let connection = self.clone();
        let task = tokio::spawn(self.shutdown.clone().run_until_cancelled_owned(async move {
            let mut opened = connection.opened.lock().await;
            if let Some(target) = opened.as_ref().filter(|target| target.name == name) {
                return Ok(target.store.clone());
            }
            let result = connection.get_factory()?.open(&url).await;
            let store =
                result.map_err(|error| new_conflict_error(format!("cannot open the target: {}", error.detail)))?;
            let store = connection.cluster.detect_rollbacks(store);
            Ok(opened.insert(OpenedTarget { name, store }).store.clone())
        }));
        task.await.ok().flatten().unwrap_or_else(|| Err(new_shutdown_error()))
    }

    /// Drops the credentials and the connection.
    pub(crate) async fn disconnect(&self) {
        *self.url.lock() = None;
        *self.opened.lock().await = None;
    }
}

/// Marks `target` as the incomplete target of the cluster that has `secret`. It must be empty, or already so marked.
pub(crate) async fn claim_target(target: &dyn Store, schema: &Schema, secret: &str) -> Result<()> {
    let version = target.read_format_version().await.map_err(convert_store_error)?;
    if version != schema.version {
        return Err(new_conflict_error(format!(
            "the target has format {version}, expected {}: drop it, or name a keyspace that does not exist yet",
            schema.version
        )));
    }
    // A cutover with an unknown outcome may still commit, and its nodes then need the map that it stored here.
    let current = read_slot_map(target).await?.value;
    if current.migration == Some(MigrationState::CutoverPending) && current.secret == secret {
        return Ok(());
    }
    let map = SlotMap { secret: secret.into(), migration: Some(MigrationState::Backfilling), ..SlotMap::default() };
    write_target_slot_map(target, schema, &map).await
}

/// Stores `map` as the slot map of `target`, unless `target` holds other data.
pub(crate) async fn write_target_slot_map(target: &dyn Store, schema: &Schema, map: &SlotMap) -> Result<()> {
    loop {
        let Versioned { register, value: current } = read_slot_map(target).await?;
        let is_available = match current.migration {
            Some(MigrationState::Backfilling | MigrationState::CutoverPending) => current.secret == map.secret,
            Some(MigrationState::Source(_) | MigrationState::Decommissioned(_)) => false,
            None => current.nodes.is_empty() && is_empty(target, schema).await?,
        };
        if !is_available {
            let detail = "the target holds other data, or is in use: name a keyspace that does not exist yet";
            return Err(new_conflict_error(detail));
        }
        // The swap runs even if `map` is unchanged, so that an earlier swap with an unknown outcome cannot apply later.
        if swap_slot_map(target, &register, map).await? {
            return Ok(());
        }
    }
}

async fn is_empty(store: &dyn Store, schema: &Schema) -> Result<bool> {
    for &table in schema.tables {
        let mut scanner = RangeScanner::new(store, TableRange { table, tokens: TokenRange::RING });
        if scanner.read_page().await.map_err(convert_store_error)?.is_some() {
            return Ok(false);
        }
    }
    Ok(true)
}
