//! The [`Store`] in a local data directory: a write-ahead log (WAL) and a log-structured merge tree.
//!
//! - `data_directory` locks the directory and stores its format version.
//! - `writer` commits queued writes as a group, with one `wal` record and one sync, and then applies them to the
//!   `tree`.
//! - `compaction` flushes memtables to table files and compacts levels. `manifest` validates the list of table files,
//!   and `disk` classifies I/O errors.
//!
//! The tree is `lsm-tree`, the engine of fjall. fjall's own WAL is not used, because it is silently truncated at a
//! corrupt record, keeps deleted rows until 64 MB more are written, and cannot recover from a full disk.

mod compaction;
mod data_directory;
mod disk;
mod error;
mod manifest;
mod tree;
mod wal;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use async_trait::async_trait;
use parking_lot::Mutex;
use throng_patterns::{BlockingPool, PoolError, Ticket};
use throng_store::{
    Capabilities, Codec, DiskUsage, Error, Key, RangeQuery, RawRow, Register, Result, Rows, ScanPage, ScanStart,
    Schema, Store, TableScan, Text, U64, WriteBatch,
};

use self::compaction::CompactionScheduler;
use self::data_directory::DataDirectory;
pub use self::error::OpenError;
use self::tree::Tree;
use self::wal::WriteAheadLog;
use self::writer::WriteQueue;

/// The first byte of a register's key.
const REGISTER_KEY_PREFIX: u8 = 0x81;
const MAX_QUEUED_READS: usize = 8192;

/// The store in a data directory, for one process. Dropping it closes it, and blocks until its threads have exited.
pub struct EmbeddedStore {
    readers: BlockingPool<Arc<Tree>>,
    queue: WriteQueue,
    scheduler: Arc<CompactionScheduler>,
    /// Held from a swap's read until its write completes, even if the caller is cancelled.
    swap_lock: Arc<tokio::sync::Mutex<()>>,
    /// A copy of the version in the data directory, whose mutex is held during I/O.
    format_version: AtomicU32,
    background: Arc<Mutex<Option<BackgroundThreads>>>,
}

/// The threads that modify the data directory, and the lock that must outlive them.
struct BackgroundThreads {
    threads: Vec<JoinHandle<()>>,
    data_directory: DataDirectory,
}

impl EmbeddedStore {
    /// Opens the store in `path`, and creates it if the directory is missing or empty. This blocks.
    ///
    /// The block cache, memtables and indexes share `memory_bytes`, which should be at least 12 MiB.
    pub fn open(path: impl AsRef<Path>, schema: &'static Schema, memory_bytes: usize) -> Result<Self, OpenError> {
        Self::open_with_delay(path.as_ref(), schema, memory_bytes, Duration::from_secs(60))
    }

    /// Like [`Self::open`], with `delay` instead of one minute as the base delay between a write and a full compaction.
    #[cfg(feature = "testing")]
    pub fn open_with_compaction_delay(
        path: impl AsRef<Path>,
        schema: &'static Schema,
        memory_bytes: usize,
        delay: Duration,
    ) -> Result<Self, OpenError> {
        Self::open_with_delay(path.as_ref(), schema, memory_bytes, delay)
    }

    fn open_with_delay(
        path: &Path,
        schema: &'static Schema,
        memory_bytes: usize,
        full_compaction_delay: Duration,
    ) -> Result<Self, OpenError> {
        let mut data_directory = DataDirectory::lock(path, schema)?;
        let tree = Arc::new(Tree::open(&data_directory, schema, memory_bytes as u64)?);
        let wal = WriteAheadLog::replay(&data_directory, tree.last_group(), |group, write| {
            tree.apply_group(group, &WriteBatch::deduplicate_mutations([write]));
        })?;
        data_directory.mark_as_created()?;

        let convert_io_error = |cause: io::Error| OpenError::Io { path: path.into(), cause };
        let scheduler = Arc::new(CompactionScheduler::new(tree.clone(), data_directory.wal_path()));
        let (queue, writer) = writer::create_writer(wal, tree.clone(), scheduler.clone(), full_compaction_delay);
        let worker_count = thread::available_parallelism().map_or(4, |cores| cores.get().clamp(4, 32));
        let readers =
            BlockingPool::builder(worker_count, move || tree.clone()).name("store-read").queue(MAX_QUEUED_READS);
        let readers = readers.build().map_err(convert_io_error)?;

        let format_version = data_directory.format_version().into();
        // The store is created before its threads, so that if a spawn fails, dropping it stops those already started.
        let background = Arc::new(Mutex::new(Some(BackgroundThreads { threads: Vec::new(), data_directory })));
        let store = Self { readers, queue, scheduler, swap_lock: Arc::default(), format_version, background };
        store.spawn_thread("store-write", move |_| writer.run()).map_err(convert_io_error)?;
        store.spawn_thread("store-flush", CompactionScheduler::flush_until_closed).map_err(convert_io_error)?;
        store
            .spawn_thread("compact-upper", CompactionScheduler::compact_upper_until_closed)
            .map_err(convert_io_error)?;
        store
            .spawn_thread("compact-lower", CompactionScheduler::compact_lower_until_closed)
            .map_err(convert_io_error)?;
        store.spawn_thread("store-sync", CompactionScheduler::sync_until_closed).map_err(convert_io_error)?;
        Ok(store)
    }

    fn spawn_thread(
        &self,
        name: &'static str,
        work: impl FnOnce(&CompactionScheduler) + Send + 'static,
    ) -> io::Result<()> {
        let scheduler = self.scheduler.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&scheduler))).is_err() {
                scheduler.stop(Error::Stopped(format!("its thread {name} panicked")));
            }
        })?;
        self.background.lock().as_mut().expect("the store is open").threads.push(thread);
        Ok(())
    }

    async fn run_read<T: Send + 'static>(
        &self,
        ticket: Ticket,
        read: impl FnOnce(&Tree) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.scheduler.check_running()?;
        self.readers.run(ticket, |tree| read(tree)).await.map_err(|error| match error {
            PoolError::Closed => Error::closed(),
            PoolError::Full => Error::Unavailable(format!("the queue of {MAX_QUEUED_READS} disk reads is full")),
            other => Error::Unavailable(other.to_string()),
        })?
    }
}

fn join_threads(background: &Mutex<Option<BackgroundThreads>>) {
    // A second caller blocks here until the first has unlocked the data directory.
    let mut background = background.lock();
    if let Some(BackgroundThreads { threads, data_directory: _data_directory }) = background.take() {
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

fn build_register_key(name: &str) -> Vec<u8> {
    [&[REGISTER_KEY_PREFIX], name.as_bytes()].concat()
}

#[async_trait]
impl Store for EmbeddedStore {
    fn capabilities(&self) -> Capabilities {
        Capabilities::LOCAL
    }

    async fn read(&self, query: RangeQuery) -> Result<Rows> {
        self.run_read(Ticket::new(query.within.partition()), move |tree| tree.read(&query)).await
    }

    async fn get(&self, keys: Vec<Key>) -> Result<Rows> {
        let ticket = Ticket::new(keys.first().map_or(&[][..], Key::partition));
        self.run_read(ticket, move |tree| tree.get(keys.iter().map(Key::as_bytes).collect())).await
    }

    async fn scan(&self, scan: TableScan) -> Result<ScanPage> {
        if matches!(scan.start, ScanStart::Tokens(tokens) if tokens.first() != i64::MIN) {
            return Ok(ScanPage::default());
        }
        let query = scan.to_range_query();
        let rows = self.read(query.clone()).await?;
        Ok(scan.into_page(query.is_filled_by(&rows), rows))
    }

    async fn write(&self, write: Arc<WriteBatch>, _timestamp: u64) -> Result<()> {
        self.queue.commit(write, None).await
    }

    async fn read_register(&self, name: &str) -> Result<Register> {
        let key = build_register_key(name);
        let rows = self.run_read(Ticket::new(name), move |tree| tree.get(vec![&key])).await?;
        let mut value = rows.raw().next().map_or(&[][..], |row| row.value);
        let mut decode_register =
            || Ok(Register { version: U64::take(&mut value)?, value: Text::take(&mut value)?.to_owned() });
        decode_register().map_err(|error: Error| error.with_row_context("registers", Some(&build_register_key(name))))
    }

    async fn compare_and_swap(&self, name: &str, expected: &Register, value: &str) -> Result<bool> {
        let swap_guard = self.swap_lock.clone().lock_owned().await;
        if self.read_register(name).await? != *expected {
            return Ok(false);
        }
        let next = expected.next(value.into());
        let mut value = Vec::new();
        let mut write = WriteBatch::default();
        U64::put(&next.version, &mut value);
        Text::put(&next.value.as_str(), &mut value);
        write.put_raw(RawRow { key: &build_register_key(name), value: &value });
        self.queue.commit(Arc::new(write), Some(swap_guard)).await.map(|()| true)
    }

    async fn read_format_version(&self) -> Result<u32> {
        self.scheduler.check_running().map(|()| self.format_version.load(SeqCst))
    }

    async fn raise_format_version(&self, version: u32) -> Result<()> {
        let background = self.background.clone();
        let task = tokio::task::spawn_blocking(move || {
            let mut background = background.lock();
            let data_directory = &mut background.as_mut().ok_or_else(Error::closed)?.data_directory;
            data_directory.raise_format_version(version).map_err(|error| disk::convert_write_error(&error))
        });
        task.await.map_err(|_| Error::closed())??;
        self.format_version.fetch_max(version, SeqCst);
        Ok(())
    }

    fn disk_usage(&self) -> Option<DiskUsage> {
        Some(self.scheduler.disk_usage())
    }

    async fn close(&self) {
        self.readers.shutdown().await;
        self.queue.close();
        let background = self.background.clone();
        // This fails only if the runtime is shutting down, and then `drop` joins the threads.
        let _ = tokio::task::spawn_blocking(move || join_threads(&background)).await;
    }
}

impl Drop for EmbeddedStore {
    fn drop(&mut self) {
        self.queue.close();
        join_threads(&self.background);
    }
}

impl fmt::Debug for EmbeddedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EmbeddedStore").finish_non_exhaustive()
    }
}
