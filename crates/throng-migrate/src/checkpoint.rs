//! The persisted state of a job. The file is replaced atomically, so it is never partially written.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::rows::Cursor;
use crate::{CopyCounts, Error};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    #[serde(rename = "format")]
    format_version: u32,
    /// Identifies the job by cluster names, because node addresses may change between runs.
    #[serde(rename = "job")]
    job_name: String,
    /// The tables whose copy has started, by source table name.
    #[serde(rename = "tables")]
    pub(crate) tables: BTreeMap<String, TableState>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TableState {
    /// The ids of the source and target tables. They change if a table is dropped and recreated.
    #[serde(rename = "ids")]
    pub(crate) table_ids: [String; 2],
    #[serde(rename = "copied")]
    pub(crate) copied: CopyCounts,
    #[serde(rename = "pending")]
    pub(crate) pending_cursors: Vec<Cursor>,
}

impl Checkpoint {
    /// Loads the checkpoint at `path`, or returns an empty one if there is no file. `get_table_ids` returns the current
    /// ids of a table.
    pub(crate) fn load(
        path: Option<&Path>,
        job_name: &str,
        get_table_ids: impl Fn(&str) -> Option<[String; 2]>,
    ) -> Result<Self, Error> {
        let empty = Self { format_version: FORMAT_VERSION, job_name: job_name.to_owned(), tables: BTreeMap::new() };
        let Some(path) = path else { return Ok(empty) };
        let bytes = match fs::read(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(new_io_error_mapper(path)(error)),
            result => result.unwrap_or_default(),
        };
        if bytes.is_empty() {
            return Ok(empty);
        }
        let reason = match serde_json::from_slice::<Self>(&bytes) {
            Err(error) => format!("the file is not a valid checkpoint ({error})"),
            Ok(saved) if saved.format_version != FORMAT_VERSION => {
                format!("the checkpoint has format version {}, expected {FORMAT_VERSION}", saved.format_version)
            }
            Ok(saved) if saved.job_name != job_name => {
                format!("the checkpoint belongs to job `{}`, not `{job_name}`", saved.job_name)
            }
            Ok(saved) => {
                match saved.tables.iter().find(|(name, table)| get_table_ids(name).as_ref() != Some(&table.table_ids)) {
                    Some((name, _)) => {
                        format!("the ids of table {name} differ: it was dropped on one side, or this is another job")
                    }
                    None => return Ok(saved),
                }
            }
        };
        Err(Error::ForeignCheckpoint { path: path.to_owned(), reason })
    }
}

/// An exclusive lock on one checkpoint. Two processes on one job would both increment its counters.
pub(crate) struct CheckpointFile {
    path: PathBuf,
    _lock: File,
}

impl CheckpointFile {
    pub(crate) fn lock(path: &Path) -> Result<Self, Error> {
        let lock = File::create(path.with_added_extension("lock")).map_err(new_io_error_mapper(path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Error::CheckpointInUse { path: path.to_owned() }),
            Err(TryLockError::Error(cause)) => Err(new_io_error_mapper(path)(cause)),
        }
    }

    /// The directory is not synced: if a crash undoes the rename, the job resumes from an older, valid checkpoint.
    pub(crate) async fn save(&self, checkpoint: &Checkpoint) -> Result<(), Error> {
        let (path, bytes) = (self.path.clone(), serde_json::to_vec(checkpoint));
        let save = tokio::task::spawn_blocking(move || {
            let temporary_path = path.with_added_extension("new");
            let mut file = File::create(&temporary_path)?;
            file.write_all(&bytes?)?;
            file.sync_all()?;
            fs::rename(temporary_path, path)
        });
        save.await.map_err(io::Error::from).flatten().map_err(new_io_error_mapper(&self.path))
    }

    /// Deletes the checkpoint, so that the same command starts a new job.
    pub(crate) fn remove(self) -> Result<(), Error> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(new_io_error_mapper(&self.path)(error)),
            _ => Ok(()),
        }
    }
}

impl Drop for CheckpointFile {
    fn drop(&mut self) {
        // A leftover file is harmless: only the lock on it excludes other processes.
        let _ = fs::remove_file(self.path.with_added_extension("lock"));
    }
}

fn new_io_error_mapper(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::CheckpointIo { path: path.to_owned(), cause }
}
