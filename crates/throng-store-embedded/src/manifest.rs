//! The tree's manifest and table files: the checks and cleanup that `lsm-tree` does not do.
//!
//! `current` contains the number and checksum of a version, `vN` lists that version's tables, and `tables/` contains
//! them.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_128;

use crate::data_directory::DataDirectory;
use crate::error::OpenError;

/// One flush and two compactions can write concurrently.
const MAX_CONCURRENT_WRITERS: usize = 3;

pub(crate) struct ManifestFiles(PathBuf);

impl ManifestFiles {
    /// Verifies the manifest's checksum. `lsm-tree` accepts any manifest that parses, starts empty if there is none,
    /// and deletes the table files that are not in it.
    pub(crate) fn verify(data_directory: &DataDirectory) -> Result<Self, OpenError> {
        let files = Self(data_directory.tree_path());
        let is_valid = files
            .read_current()
            .and_then(|(version, checksum)| Ok(xxh3_128(&fs::read(files.0.join(format!("v{version}")))?) == checksum));
        match is_valid {
            Ok(true) => Ok(files),
            _ if data_directory.is_new() => Ok(files),
            Err(cause) if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => {
                Err(data_directory.new_io_error(cause))
            }
            _ => Err(data_directory
                .new_corruption_error("tree/current, or the manifest that it names, is corrupt or missing")),
        }
    }

    /// Returns the version that a restart would open.
    pub(crate) fn read_version(&self) -> io::Result<u64> {
        self.read_current().map(|(version, _)| version)
    }

    fn read_current(&self) -> io::Result<(u64, u128)> {
        let bytes = fs::read(self.0.join("current"))?;
        let (version, rest) = bytes.split_first_chunk().ok_or(ErrorKind::UnexpectedEof)?;
        let checksum = rest.first_chunk().ok_or(ErrorKind::UnexpectedEof)?;
        Ok((u64::from_le_bytes(*version), u128::from_le_bytes(*checksum)))
    }

    pub(crate) fn remove_tables_except(&self, live: &HashSet<u64>) -> io::Result<()> {
        self.list_tables_except(live)?.into_iter().try_for_each(fs::remove_file)
    }

    /// Syncs the tables that are being written.
    pub(crate) fn sync_newest_tables_except(&self, live: &HashSet<u64>) -> io::Result<()> {
        self.list_tables_except(live)?
            .into_iter()
            .rev()
            .take(MAX_CONCURRENT_WRITERS)
            .try_for_each(|table| File::open(table)?.sync_data())
    }

    /// Returns the table files whose ids are not in `live`, oldest first.
    fn list_tables_except(&self, live: &HashSet<u64>) -> io::Result<Vec<PathBuf>> {
        let mut tables = Vec::new();
        for entry in fs::read_dir(self.0.join("tables"))? {
            let entry = entry?;
            let id = entry.file_name().to_str().and_then(|name| name.parse().ok());
            tables.extend(id.filter(|id| !live.contains(id)).map(|id| (id, entry.path())));
        }
        tables.sort();
        Ok(tables.into_iter().map(|(_, path)| path).collect())
    }
}
