//! Decides whether a store needs a migration, and runs it or waits for the node that does.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use throng_cluster::{Cluster, Versioned, convert_store_error};
use throng_model::{Code, Error, Result};
use throng_store::{FormatMismatch, Store};
use tokio::time::{Instant, sleep, timeout};

use super::{
    catalog::MIGRATIONS,
    lock::{HEARTBEAT_INTERVAL, LOCK_EXPIRY, MigrationLock},
    progress::Progress,
    retry::{retry_call, retry_store_call},
    scan::run_step,
    step::Step,
};
use crate::schema::{hash_key::HashKey, tables::SCHEMA};

const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Brings a node's store to the current format.
pub(crate) struct FormatMigrator {
    cluster: Arc<Cluster>,
    store: Arc<dyn Store>,
    is_finished: AtomicBool,
}

impl FormatMigrator {
    pub(crate) fn new(cluster: Arc<Cluster>, store: Arc<dyn Store>) -> Self {
        Self { cluster, store, is_finished: AtomicBool::new(false) }
    }

    /// Fails until [`Self::migrate_store`] has succeeded.
    pub(crate) fn check_finished(&self) -> Result<()> {
        if self.is_finished.load(SeqCst) {
            return Ok(());
        }
        Err(Error::new(Code::Unavailable, "this node is still starting, or is migrating the store's format"))
    }

    /// Returns once every row has the current format. The node must not have joined the cluster.
    pub(crate) async fn migrate_store(&self) -> Result<()> {
        let mut observed = self.read_progress().await?;
        let mut unchanged_since = Instant::now();
        let mut logger = ProgressLogger::new();
        while observed.value.completed_version < SCHEMA.version {
            let is_locked = observed.value.holder_id.is_some() && self.store.capabilities().multi_process;
            let previous = observed.register.clone();
            if is_locked && unchanged_since.elapsed() < LOCK_EXPIRY {
                logger.log_if_due(&observed.value, "waiting for another node to migrate the store's format");
                sleep(HEARTBEAT_INTERVAL / 4).await;
            } else {
                retry_call(|| self.cluster.check_store_servable()).await?;
                self.try_migrate(MigrationLock::new(self.store.clone(), observed)).await?;
            }
            observed = retry_call(|| self.read_progress()).await?;
            if observed.register != previous {
                unchanged_since = Instant::now();
            }
        }
        self.is_finished.store(true, SeqCst);
        Ok(())
    }

    /// Reads or creates the store's hash key, whose table exists once [`Self::migrate_store`] has succeeded.
    pub(crate) async fn load_hash_key(&self) -> Result<HashKey> {
        retry_store_call(|| HashKey::load_or_create(&*self.store)).await
    }

    async fn read_progress(&self) -> Result<Versioned<Progress>> {
        // The version is read first, because it is raised only after the register is written.
        let version = self.store.read_format_version().await.map_err(convert_store_error)?;
        if !SCHEMA.supports_version(version) {
            let (found, expected) = (version.to_string(), SCHEMA.version.to_string());
            let mismatch = FormatMismatch { location: "the store".into(), found, expected };
            return Err(Error::new(Code::Conflict, mismatch.to_string()));
        }
        let register = self.store.read_register(Progress::REGISTER).await.map_err(convert_store_error)?;
        let mut progress = Versioned::<Progress>::decode(Progress::REGISTER, register)?;
        if progress.register.version == 0 {
            progress.value.completed_version = version;
        }
        Ok(progress)
    }

    /// Runs the migrations under `lock`. It also succeeds if it loses the lock, so the caller must read the progress.
    async fn try_migrate(&self, lock: MigrationLock) -> Result<()> {
        let mut logger = ProgressLogger::new();
        let log_progress = |progress: &Progress| logger.log_if_due(progress, "migrating the store's format");
        let result = tokio::select! {
            biased;
            result = self.run_migrations(&lock) => result,
            error = lock.run_heartbeat(log_progress) => Err(error),
        };
        // The release spares the next start a wait. It also detects a lost lock, after which a live lease is no error.
        _ = timeout(LOCK_EXPIRY, lock.update_progress(|progress| progress.holder_id = None)).await;
        if lock.is_lost().await { Ok(()) } else { result }
    }

    async fn run_migrations(&self, lock: &MigrationLock) -> Result<()> {
        let from_version = lock.renew_lock().await?.completed_version;
        tracing::info!(from_version, to_version = SCHEMA.version, "starting the migration of the store's format");
        let floor = self.exclude_earlier_releases(lock).await?;
        let mut progress = lock.update_progress(|progress| progress.timestamp = progress.timestamp.max(floor)).await?;
        while progress.completed_version < SCHEMA.version {
            if let Some(step) = get_current_step(&progress) {
                tracing::info!(step = step.name(), "running a step of the format migration");
                progress = run_step(&*self.store, lock, step, progress).await?;
            } else {
                retry_call(|| self.cluster.raise_timestamp_floor(progress.timestamp)).await?;
                let update = lock.update_progress(|progress| {
                    progress.completed_version += 1;
                    progress.step_index = 0;
                });
                progress = update.await?;
            }
        }
        tracing::info!(version = SCHEMA.version, "migrated the store's format");
        Ok(())
    }

    /// Fences the stopped nodes and raises the stored version. Returns an upper bound of those nodes' timestamps.
    async fn exclude_earlier_releases(&self, lock: &MigrationLock) -> Result<u64> {
        loop {
            let fenced = retry_call(|| self.cluster.fence_all_members()).await?;
            lock.renew_lock().await?;
            retry_store_call(|| self.store.raise_format_version(SCHEMA.version)).await?;
            // This fails if a node that opened the store before the raise has joined meanwhile.
            if retry_call(|| self.cluster.store_fenced_map(&fenced)).await? {
                return Ok(fenced.value.timestamp_floor);
            }
        }
    }
}

/// `None` after the last step of a migration.
fn get_current_step(progress: &Progress) -> Option<&'static dyn Step> {
    let migration = MIGRATIONS.get(progress.completed_version.checked_sub(1)? as usize)?;
    migration.get(progress.step_index).copied()
}

/// Logs the progress at most once per `LOG_INTERVAL`.
struct ProgressLogger {
    last_log_time: Instant,
}

impl ProgressLogger {
    fn new() -> Self {
        Self { last_log_time: Instant::now() }
    }

    fn log_if_due(&mut self, progress: &Progress, message: &str) {
        if self.last_log_time.elapsed() < LOG_INTERVAL || progress.pending_ranges.is_empty() {
            return;
        }
        self.last_log_time = Instant::now();
        // The scan of an unpartitioned store is one range, so it has no percentage.
        let percent = Some(progress.estimate_percent()).filter(|&percent| percent > 0);
        let step = get_current_step(progress).map(Step::name);
        tracing::info!(step, row_count = progress.row_count, percent, "{message}");
    }
}
