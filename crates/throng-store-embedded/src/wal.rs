//! The write-ahead log (WAL). Each group of writes is synced before it is visible, and kept until it is flushed to a
//! table file. The WAL is in the subdirectory `wal/`.
//!
//! Groups are numbered consecutively. A segment is a file of records, named after its first group. A crash can leave
//! only the last record partial, so any other missing data is corruption. The file `synced` contains the number of the
//! last synced group, which detects a truncated WAL. It is never synced itself: after a power failure it may be behind,
//! but it is never ahead.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use throng_store::{Error, Result, WriteBatch};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::data_directory::DataDirectory;
use crate::disk;
use crate::error::OpenError;

/// A record begins with three u64s: a checksum of the rest, its group, and the length of its writes.
const HEADER_BYTES: usize = 24;
/// Small records overwrite this many preallocated zeros, because a sync that extends a file costs a second write.
const PREALLOCATION_BYTES: usize = 256 << 10;
const MAX_RETAINED_BUFFER_BYTES: usize = 1 << 20;

pub(crate) struct WriteAheadLog {
    path: PathBuf,
    synced: File,
    last_group: u64,
    /// `None` until the next record, so that opening a store needs no disk space.
    segment: Option<Segment>,
    buffer: Vec<u8>,
}

struct Segment {
    file: File,
    /// The end offset of the records.
    end: u64,
    /// The end offset of the preallocated zeros.
    length: u64,
    /// Whether a partial record may follow `end`.
    has_partial_record: bool,
}

impl WriteAheadLog {
    /// Calls `apply` for each group after `last_group`. If it finds corruption, it fails without modifying any segment.
    pub(crate) fn replay(
        data_directory: &DataDirectory,
        mut last_group: u64,
        mut apply: impl FnMut(u64, &WriteBatch),
    ) -> Result<Self, OpenError> {
        let path = data_directory.wal_path();
        let convert_io_error = |cause: io::Error| match cause.kind() {
            ErrorKind::NotFound => data_directory.new_corruption_error("the WAL directory journal/ is missing"),
            _ => data_directory.new_io_error(cause),
        };
        let flushed_group = last_group;
        for (first_group, segment) in list_segments(&path).map_err(convert_io_error)? {
            let bytes = fs::read(&segment).map_err(convert_io_error)?;
            let new_record_error = |offset, problem| {
                data_directory.new_corruption_error(format!("journal/{first_group:020}, at byte {offset}, {problem}"))
            };
            let mut offset = 0;
            while let Some((group, writes)) = parse_record(&bytes, offset) {
                if group > flushed_group {
                    if group != last_group + 1 {
                        return Err(new_record_error(offset, "follows acknowledged writes that are missing"));
                    }
                    apply(
                        group,
                        &WriteBatch::from_bytes(writes).map_err(|_| new_record_error(offset, "cannot be decoded"))?,
                    );
                    last_group = group;
                }
                offset += HEADER_BYTES + writes.len();
            }
            if (offset..bytes.len())
                .filter_map(|offset| parse_record(&bytes, offset))
                .any(|(group, _)| group > last_group)
            {
                return Err(new_record_error(offset, "has a corrupt record followed by acknowledged writes"));
            }
            // A killed process may have left a complete but unsynced record, which is about to become visible.
            File::open(&segment).and_then(|file| file.sync_data()).map_err(convert_io_error)?;
        }

        let synced = File::options().read(true).write(true).create(true).truncate(false).open(path.join("synced"));
        let synced = synced.map_err(convert_io_error)?;
        let mut sync_marker = [[0; 8]; 2];
        if synced.read_exact_at(sync_marker.as_flattened_mut(), 0).is_ok() {
            let group = u64::from_le_bytes(sync_marker[0]);
            if sync_marker == encode_sync_marker(group) && group > last_group {
                return Err(data_directory.new_corruption_error(format!(
                    "the WAL in journal/ ends at group {last_group}, before the acknowledged group {group}"
                )));
            }
        }
        // A crash may have occurred between a flush and the removal of its segments. If this fails, the next flush
        // retries.
        let _ = remove_segments_through(&path, flushed_group);
        Ok(Self { path, synced, last_group, segment: None, buffer: Vec::new() })
    }

    /// Makes `writes` durable as one group, and returns its number. After [`Error::DiskFull`], nothing of it is stored.
    pub(crate) fn append<'a>(&mut self, writes: impl Iterator<Item = &'a WriteBatch>) -> Result<u64> {
        let convert_error = |error| disk::convert_write_error(&error);
        let group = self.last_group + 1;
        self.buffer.clear();
        self.buffer.resize(HEADER_BYTES, 0);
        writes.for_each(|write| self.buffer.extend_from_slice(write.as_bytes()));
        if self.get_free_bytes() < self.buffer.len() as u64 {
            return Err(Error::DiskFull);
        }
        let segment = match &mut self.segment {
            Some(segment) => segment,
            None => self.segment.insert(Segment::create(&self.path, group).map_err(convert_error)?),
        };
        segment.truncate_partial_record().map_err(convert_error)?;
        let appended = segment.append(group, &mut self.buffer).map_err(convert_error);
        self.buffer.clear();
        self.buffer.shrink_to(MAX_RETAINED_BUFFER_BYTES);
        match appended {
            Ok(()) => self.last_group = group,
            Err(Error::DiskFull) if segment.truncate_partial_record().is_err() => {
                return Err(Error::Unavailable(format!("the disk filled up while writing WAL group {group}")));
            }
            Err(error) => return Err(error),
        }
        // If this fails, `synced` is behind, which is allowed.
        let _ = self.synced.write_all_at(encode_sync_marker(group).as_flattened(), 0);
        Ok(group)
    }

    /// Closes the current segment, so that all groups so far can be removed together.
    pub(crate) fn close_segment(&mut self) -> Result<()> {
        self.segment
            .as_mut()
            .map_or(Ok(()), Segment::truncate_partial_record)
            .map_err(|error| disk::convert_write_error(&error))?;
        self.segment = None;
        Ok(())
    }

    pub(crate) fn segment_bytes(&self) -> u64 {
        self.segment.as_ref().map_or(0, |segment| segment.end)
    }

    pub(crate) fn get_free_bytes(&self) -> u64 {
        disk::get_free_bytes(&self.synced)
    }
}

impl Segment {
    /// An existing file with this name can contain only a partial record, so it is truncated.
    fn create(wal_directory: &Path, first_group: u64) -> io::Result<Self> {
        let file = File::create(wal_directory.join(format!("{first_group:020}")))?;
        disk::sync_directory(wal_directory)?;
        Ok(Self { file, end: 0, length: 0, has_partial_record: false })
    }

    /// `record` contains `HEADER_BYTES` of space for the header, followed by the writes.
    fn append(&mut self, group: u64, record: &mut Vec<u8>) -> io::Result<()> {
        let length = record.len();
        record[8..16].copy_from_slice(&group.to_le_bytes());
        record[16..24].copy_from_slice(&((length - HEADER_BYTES) as u64).to_le_bytes());
        let checksum = xxh3_64_with_seed(&record[8..], self.end);
        record[..8].copy_from_slice(&checksum.to_le_bytes());
        if self.end + length as u64 > self.length && length < PREALLOCATION_BYTES / 4 {
            record.resize(PREALLOCATION_BYTES, 0);
        }
        self.has_partial_record = true;
        self.file.write_all_at(record, self.end)?;
        self.file.sync_data()?;
        self.has_partial_record = false;
        self.length = self.length.max(self.end + record.len() as u64);
        self.end += length as u64;
        Ok(())
    }

    /// Removes a partially written record, because the next record reuses its group number.
    fn truncate_partial_record(&mut self) -> io::Result<()> {
        if self.has_partial_record {
            self.file.set_len(self.end)?;
            self.file.sync_data()?;
            (self.length, self.has_partial_record) = (self.end, false);
        }
        Ok(())
    }
}

/// Parses the record at `offset`. The checksum is seeded with the offset, so a copy of a record inside a row is
/// invalid.
fn parse_record(segment: &[u8], offset: usize) -> Option<(u64, &[u8])> {
    let record = &segment[offset..];
    let [checksum, group, length] = record.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
    let writes = record[HEADER_BYTES..].get(..usize::try_from(length).ok()?)?;
    let is_valid = group != 0 && checksum == xxh3_64_with_seed(&record[8..HEADER_BYTES + writes.len()], offset as u64);
    is_valid.then_some((group, writes))
}

fn encode_sync_marker(group: u64) -> [[u8; 8]; 2] {
    [group, xxh3_64(&group.to_le_bytes())].map(u64::to_le_bytes)
}

/// Returns each segment's first group and path, oldest first.
fn list_segments(wal_directory: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut segments = Vec::new();
    for entry in fs::read_dir(wal_directory)? {
        let entry = entry?;
        segments.extend(entry.file_name().to_str().and_then(|name| Some((name.parse().ok()?, entry.path()))));
    }
    segments.sort();
    Ok(segments)
}

/// Removes the segments up to the one that ends with `group`. Their rows must have been flushed.
pub(crate) fn remove_segments_through(wal_directory: &Path, group: u64) -> io::Result<()> {
    list_segments(wal_directory)?
        .into_iter()
        .filter(|&(first_group, _)| first_group <= group)
        .try_for_each(|(_, path)| fs::remove_file(path))
}
