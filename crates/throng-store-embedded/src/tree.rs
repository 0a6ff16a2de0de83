//! The LSM tree that stores the rows of every table: the newest in a memtable, the rest in levels of sorted files.
//!
//! A row's sequence number is its group's number, and a read sees only complete groups. The value of a row with a TTL
//! is prefixed with its expiry time in seconds.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use lsm_tree::compaction::filter::{CompactionFilter, Context, Factory, ItemAccessor, Verdict};
use lsm_tree::compaction::{MoveDown, PullDown};
use lsm_tree::config::{BlockSizePolicy, CompressionPolicy, PinningPolicy};
use lsm_tree::{AbstractTree, AnyTree, Cache, CompressionType, Guard, InternalValue, SeqNo, SequenceNumberCounter};
use lsm_tree::{Config, ValueType};
use parking_lot::RwLock;
use rustix::io::Errno;
use throng_store::{Error, Mutation, RangeQuery, RawRow, Result, Rows, Schema};

use crate::data_directory::DataDirectory;
use crate::disk;
use crate::error::OpenError;
use crate::manifest::ManifestFiles;

/// The key whose value is the last flushed group.
const FLUSHED_GROUP_KEY: [u8; 1] = [0x80];
/// Group numbers start above this and the tree's version numbers stay below it, so a read always uses the newest
/// version.
const NO_GROUP: u64 = 16;
/// The garbage collection watermark. A read references its version, so the tree need not retain old versions or
/// overwritten rows.
const GC_WATERMARK: SeqNo = SeqNo::MAX;
/// The memory of a memtable row that `lsm-tree` does not count: skip-list links and allocator overhead.
const ROW_OVERHEAD_BYTES: u64 = 64;
const BLOCK_BYTES: u32 = 16 << 10;

pub(crate) struct Tree {
    lsm: AnyTree,
    manifest: ManifestFiles,
    filter: TtlCompactionFilter,
    versions: SequenceNumberCounter,
    last_group: AtomicU64,
    /// A read holds this from choosing its group until it references a version. Otherwise a newer group could be
    /// flushed in between, which would drop the rows that it overwrote.
    seal_lock: RwLock<()>,
    /// The size at which a memtable is sealed. There are up to two, and a compaction retains those that existed at its
    /// start.
    pub(crate) memtable_limit: u64,
}

/// Totals over the files of one level.
#[derive(Clone, Copy, Default)]
pub(crate) struct LevelStats {
    pub(crate) bytes: u64,
    pub(crate) entries: u64,
    pub(crate) deletions: u64,
}

impl Tree {
    pub(crate) fn open(
        data_directory: &DataDirectory,
        schema: &'static Schema,
        memory_bytes: u64,
    ) -> Result<Self, OpenError> {
        let manifest = ManifestFiles::verify(data_directory)?;
        let convert_error = |error| {
            disk::extract_io_error(error)
                .map_or_else(|it| data_directory.new_corruption_error(it), |it| data_directory.new_io_error(it))
        };
        let disk = File::open(data_directory.wal_path().with_file_name(""))
            .map_err(|cause| data_directory.new_io_error(cause))?;
        let filter =
            TtlCompactionFilter { schema, disk: Arc::new(disk), is_closing: Arc::default(), bytes_unchecked: 0 };

        // The upper limit keeps WAL replay short. The remaining memory is for compactions, top-level indexes and the
        // allocator.
        let memtable_limit = (memory_bytes / 6).clamp(1 << 20, 48 << 20);
        let cache_bytes = (memory_bytes / 5 * 3).saturating_sub(2 * memtable_limit).max(1 << 20);
        let versions = SequenceNumberCounter::default();
        let below_level_0 = || PinningPolicy::new([false, true]);
        let lsm = Config::new(data_directory.tree_path(), versions.clone(), SequenceNumberCounter::default())
            .use_cache(Arc::new(Cache::with_capacity_bytes(cache_bytes)))
            .data_block_size_policy(BlockSizePolicy::new([BLOCK_BYTES / 4, BLOCK_BYTES]))
            .data_block_compression_policy(CompressionPolicy::all(CompressionType::Lz4))
            .index_block_partitioning_policy(below_level_0())
            .filter_block_partitioning_policy(below_level_0())
            .index_block_pinning_policy(PinningPolicy::new([true, false]))
            .filter_block_pinning_policy(PinningPolicy::new([true, false]))
            .with_compaction_filter_factory(Some(Arc::new(filter.clone())))
            .open()
            .map_err(convert_error)?;
        let flushed = lsm.get(FLUSHED_GROUP_KEY, SeqNo::MAX).map_err(convert_error)?;
        let last_group = flushed.and_then(|value| value.first_chunk().copied()).map_or(NO_GROUP, u64::from_le_bytes);
        Ok(Self {
            lsm,
            manifest,
            filter,
            versions,
            last_group: last_group.into(),
            seal_lock: RwLock::new(()),
            memtable_limit,
        })
    }

    pub(crate) fn last_group(&self) -> u64 {
        self.last_group.load(Ordering::Acquire)
    }

    pub(crate) fn read(&self, query: &RangeQuery) -> Result<Rows> {
        let Some(range) = query.get_key_range() else { return Ok(Rows::default()) };
        let mut entries = {
            let _seal_guard = self.seal_lock.read();
            self.lsm.range(range, self.last_group() + 1, None)
        };
        let mut rows = Rows::with_capacity(query.limit.min(128));
        let has_ttl = query.within.table().ttl.is_some();
        while !query.is_filled_by(&rows) {
            let Some(entry) = (if query.reverse { entries.next_back() } else { entries.next() }) else { break };
            let (key, stored) = entry.into_inner().map_err(convert_read_error)?;
            if let Some(value) = if has_ttl { strip_expiry_if_live(&stored) } else { Some(&*stored) } {
                rows.push(RawRow { key: &key, value });
            }
        }
        Ok(rows)
    }

    pub(crate) fn get(&self, mut keys: Vec<&[u8]>) -> Result<Rows> {
        keys.sort_unstable();
        keys.dedup();
        let _seal_guard = self.seal_lock.read();
        let mut rows = Rows::default();
        let sequence_limit = self.last_group() + 1;
        for key in keys {
            let Some(stored) = self.lsm.get(key, sequence_limit).map_err(convert_read_error)? else { continue };
            if let Some(value) =
                if self.filter.get_ttl(key).is_some() { strip_expiry_if_live(&stored) } else { Some(&*stored) }
            {
                rows.push(RawRow { key, value });
            }
        }
        Ok(rows)
    }

    /// Makes `group` visible to readers atomically. Only one thread may apply groups and seal memtables.
    pub(crate) fn apply_group(&self, group: u64, mutations: &[Mutation]) {
        let memtable = self.lsm.active_memtable();
        let now = get_unix_time();
        for &Mutation { key, value, .. } in mutations {
            memtable.insert(match (value, self.filter.get_ttl(key)) {
                (None, _) => InternalValue::new_tombstone(key, group),
                (Some(value), None) => InternalValue::from_components(key, value, group, ValueType::Value),
                (Some(value), Some(ttl)) => {
                    let expiry = u32::try_from((now + ttl).as_secs() + 1).unwrap_or(u32::MAX);
                    let value = [&expiry.to_be_bytes(), value].concat();
                    InternalValue::from_components(key, value, group, ValueType::Value)
                }
            });
        }
        self.last_group.store(group, Ordering::Release);
    }

    pub(crate) fn memtable_bytes(&self) -> u64 {
        let memtable = self.lsm.active_memtable();
        memtable.size() + memtable.len() as u64 * ROW_OVERHEAD_BYTES
    }

    /// Makes the memtable immutable for [`Self::flush`], and returns its last group.
    pub(crate) fn seal_memtable(&self) -> u64 {
        let group = self.last_group();
        self.lsm.insert(FLUSHED_GROUP_KEY, group.to_le_bytes(), group);
        let _seal_guard = self.seal_lock.write();
        self.lsm.rotate_memtable();
        group
    }

    /// Writes the sealed memtable as a new run of level 0.
    pub(crate) fn flush(&self) -> Result<()> {
        self.modify_levels(|lsm| lsm.flush(&lsm.get_flush_lock(), GC_WATERMARK).map(drop))
    }

    /// Compacts all of level `from` into level `into`. The levels between must be empty.
    pub(crate) fn compact_level(&self, from: u8, into: u8) -> Result<()> {
        // Each tombstone probably removes one row. If the estimate is too low, the compaction filter aborts the
        // compaction.
        let upper = self.get_level_stats(from);
        let lower = self.get_level_stats(into);
        let deleted_fraction = 2.0 * upper.deletions as f64 / (upper.entries + lower.entries).max(1) as f64;
        if ((upper.bytes + lower.bytes) as f64 * (1.0 - deleted_fraction)) as u64
            > disk::get_free_bytes(&self.filter.disk)
        {
            return Err(Error::DiskFull);
        }
        self.modify_levels(|lsm| lsm.compact(Arc::new(PullDown(from, into)), GC_WATERMARK))
    }

    /// Moves the files of level `from` to the empty level below it.
    pub(crate) fn move_level_down(&self, from: u8) -> Result<()> {
        self.modify_levels(|lsm| lsm.compact(Arc::new(MoveDown(from, from + 1)), GC_WATERMARK))
    }

    fn modify_levels(&self, operation: impl FnOnce(&AnyTree) -> lsm_tree::Result<()>) -> Result<()> {
        self.check_version()?;
        // Each operation allocates one version number, and at most three run concurrently, so the numbers stay below
        // `NO_GROUP`.
        self.versions.set(0);
        operation(&self.lsm).map_err(|error| {
            disk::extract_io_error(error).map_or_else(Error::Corruption, |it| disk::convert_write_error(&it))
        })
    }

    /// Aborts running and future compactions.
    pub(crate) fn abort_compactions(&self) {
        self.filter.is_closing.store(true, Ordering::Relaxed);
    }

    /// Removes the files left by failed flushes and compactions. None may be running.
    pub(crate) fn remove_orphan_files(&self) -> Result<()> {
        self.check_version()?;
        self.manifest
            .remove_tables_except(&self.get_live_table_ids())
            .map_err(|error| disk::convert_write_error(&error))
    }

    /// Syncs the files that flushes and compactions are writing. Errors are ignored here, because the writers report
    /// them.
    pub(crate) fn sync_unfinished_tables(&self) {
        _ = self.manifest.sync_newest_tables_except(&self.get_live_table_ids());
    }

    fn get_live_table_ids(&self) -> HashSet<u64> {
        self.lsm.current_version().iter_tables().map(lsm_tree::Table::id).collect()
    }

    /// Fails if an operation failed after it stored its version. The next one would overwrite that version's file.
    fn check_version(&self) -> Result<()> {
        let stored = self.manifest.read_version().map_err(|error| disk::convert_write_error(&error))?;
        if stored > self.lsm.current_version().id() {
            return Err(Error::Stopped(format!(
                "a flush or compaction failed after it stored manifest version {stored}; restart the server"
            )));
        }
        Ok(())
    }

    pub(crate) fn get_level_stats(&self, level: u8) -> LevelStats {
        let version = self.lsm.current_version();
        let runs = version.level(level.into()).into_iter().flat_map(|level| level.iter());
        runs.flat_map(|run| run.iter()).fold(LevelStats::default(), |sum, table| LevelStats {
            bytes: sum.bytes + table.metadata.file_size,
            entries: sum.entries + table.metadata.item_count,
            deletions: sum.deletions + table.metadata.tombstone_count,
        })
    }

    /// The number of runs in level 0. A read searches each of them.
    pub(crate) fn run_count(&self) -> usize {
        self.lsm.l0_run_count()
    }

    pub(crate) fn entry_count(&self) -> u64 {
        self.lsm.approximate_len() as u64
    }

    pub(crate) fn disk_bytes(&self) -> u64 {
        self.lsm.disk_space()
    }

    pub(crate) fn get_free_bytes(&self) -> u64 {
        disk::get_free_bytes(&self.filter.disk)
    }
}

fn convert_read_error(error: lsm_tree::Error) -> Error {
    disk::extract_io_error(error).map_or_else(
        |problem| Error::Corruption(format!("{problem}; check the disk, and restore a backup")),
        |cause| Error::Unavailable(format!("a read from the disk failed ({cause})")),
    )
}

fn get_unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn strip_expiry_if_live(stored: &[u8]) -> Option<&[u8]> {
    let (expiry, value) = stored.split_first_chunk()?;
    (get_unix_time().as_secs() < u32::from_be_bytes(*expiry).into()).then_some(value)
}

/// The compaction filter. It drops expired rows, and aborts the compaction if the store closes or the disk is full.
#[derive(Clone)]
struct TtlCompactionFilter {
    schema: &'static Schema,
    disk: Arc<File>,
    is_closing: Arc<AtomicBool>,
    bytes_unchecked: usize,
}

impl TtlCompactionFilter {
    fn get_ttl(&self, key: &[u8]) -> Option<Duration> {
        self.schema.find_table(key)?.ttl
    }
}

impl Factory for TtlCompactionFilter {
    fn name(&self) -> &str {
        "throng"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        Box::new(self.clone())
    }
}

impl CompactionFilter for TtlCompactionFilter {
    fn filter_item(&mut self, row: ItemAccessor<'_>, _: &Context) -> lsm_tree::Result<Verdict> {
        let key = row.key();
        let value = row.value()?;
        self.bytes_unchecked += key.len() + value.len();
        if self.bytes_unchecked >= 1 << 20 {
            self.bytes_unchecked = 0;
            if self.is_closing.load(Ordering::Relaxed) || disk::get_free_bytes(&self.disk) == 0 {
                return Err(io::Error::from(Errno::NOSPC).into());
            }
        }
        Ok(if self.get_ttl(key).is_some() && strip_expiry_if_live(&value).is_none() {
            Verdict::Remove
        } else {
            Verdict::Keep
        })
    }
}
