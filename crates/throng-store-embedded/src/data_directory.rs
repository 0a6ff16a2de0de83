//! The data directory: its lock, its format version, and the check that it belongs to Throng.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use throng_store::{FormatMismatch, Schema};

use crate::disk::sync_directory;
use crate::error::OpenError;

/// The lock file, which also contains the format version. It is created first and written last.
const MARKER_FILE: &str = "throng-store";
/// The next marker file, until it is renamed. A crash can leave it behind.
const TEMPORARY_MARKER_FILE: &str = "throng-store.new";
/// The version of the file layout. The schema has the version of the row format.
const LAYOUT_VERSION: u32 = 1;

/// A data directory that is locked against other processes until this is dropped.
pub(crate) struct DataDirectory {
    path: PathBuf,
    marker: File,
    /// Replaced marker files stay locked, because another process may have opened one before the rename.
    replaced_markers: Vec<File>,
    format_version: u32,
    /// Whether `format_version` has yet to be written to the marker file.
    is_new: bool,
}

impl DataDirectory {
    pub(crate) fn lock(path: &Path, schema: &Schema) -> Result<Self, OpenError> {
        let convert_io_error = |cause| OpenError::Io { path: path.into(), cause };
        // Other users of the machine must not be able to read messages.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(convert_io_error)?;
        if let Some(file) = find_foreign_file(path).map_err(convert_io_error)? {
            return Err(OpenError::NotEmpty { path: path.into(), file });
        }
        let marker = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(path.join(MARKER_FILE))
            .map_err(convert_io_error)?;
        marker.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse { path: path.into() },
            TryLockError::Error(cause) => convert_io_error(cause),
        })?;

        let mut data_directory = Self {
            path: path.into(),
            marker,
            replaced_markers: Vec::new(),
            format_version: schema.version,
            is_new: false,
        };
        // Another process may have replaced the marker file between the open and the lock.
        let locked_inode = data_directory.marker.metadata().map_err(convert_io_error)?.ino();
        if fs::metadata(path.join(MARKER_FILE)).map_err(convert_io_error)?.ino() != locked_inode {
            return Err(OpenError::InUse { path: path.into() });
        }
        let mut text = Vec::new();
        data_directory.marker.read_to_end(&mut text).map_err(convert_io_error)?;
        match String::from_utf8_lossy(&text).trim().strip_prefix("format ") {
            Some(found) => {
                let version = found.strip_prefix(&format!("{LAYOUT_VERSION}.")).and_then(|text| text.parse().ok());
                data_directory.format_version =
                    version.filter(|&version| schema.supports_version(version)).ok_or_else(|| FormatMismatch {
                        location: path.display().to_string(),
                        found: found.into(),
                        expected: format!("{LAYOUT_VERSION}.{}", schema.version),
                    })?;
            }
            None if text.is_empty() => {
                sync_directory(path)
                    .and_then(|()| fs::create_dir_all(data_directory.wal_path()))
                    .map_err(convert_io_error)?;
                data_directory.is_new = true;
            }
            None => {
                return Err(
                    data_directory.new_corruption_error(format!("the file {MARKER_FILE} contains no format version"))
                );
            }
        }
        Ok(data_directory)
    }

    /// Whether the store has yet to be created, so that its files may be missing.
    pub(crate) fn is_new(&self) -> bool {
        self.is_new
    }

    pub(crate) fn mark_as_created(&mut self) -> Result<(), OpenError> {
        if !std::mem::take(&mut self.is_new) {
            return Ok(());
        }
        let write_marker = || {
            sync_directory(&self.path)?;
            write_format_version(&self.marker, self.format_version)?;
            // Syncs the directory's own entry. If the parent is unreadable, this process did not modify it.
            File::open(self.path.join("..")).map_or(Ok(()), |parent| parent.sync_all())
        };
        write_marker().map_err(|cause| self.new_io_error(cause))
    }

    pub(crate) fn format_version(&self) -> u32 {
        self.format_version
    }

    /// Atomically replaces the marker file with one that has `version`, and that is locked before it is renamed.
    pub(crate) fn raise_format_version(&mut self, version: u32) -> io::Result<()> {
        if version > self.format_version {
            let temporary_path = self.path.join(TEMPORARY_MARKER_FILE);
            let marker = File::create(&temporary_path)?;
            write_format_version(&marker, version)?;
            marker.try_lock()?;
            fs::rename(temporary_path, self.path.join(MARKER_FILE))?;
            self.replaced_markers.push(std::mem::replace(&mut self.marker, marker));
            self.format_version = version;
        }
        // An earlier call may have failed after its rename.
        sync_directory(&self.path)
    }

    pub(crate) fn tree_path(&self) -> PathBuf {
        self.path.join("tree")
    }

    pub(crate) fn wal_path(&self) -> PathBuf {
        self.path.join("journal")
    }

    pub(crate) fn new_io_error(&self, cause: io::Error) -> OpenError {
        OpenError::Io { path: self.path.clone(), cause }
    }

    pub(crate) fn new_corruption_error(&self, problem: impl Into<String>) -> OpenError {
        OpenError::Corruption { path: self.path.clone(), problem: problem.into() }
    }
}

impl Drop for DataDirectory {
    fn drop(&mut self) {
        // Closing the file is not enough: a child process between fork and exec has a copy of every descriptor.
        let _ = self.marker.unlock();
    }
}

fn write_format_version(mut marker: &File, version: u32) -> io::Result<()> {
    marker.write_all(format!("format {LAYOUT_VERSION}.{version}\n").as_bytes())?;
    marker.sync_all()
}

/// Returns a file that shows that `path` is in use for something else. It ignores the usual contents of an empty
/// volume.
fn find_foreign_file(path: &Path) -> io::Result<Option<PathBuf>> {
    let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    if names.iter().any(|name| name == MARKER_FILE) {
        return Ok(None);
    }
    let ignored = ["lost+found", ".DS_Store", ".gitignore", ".gitkeep", ".keep", ".snapshot", ".zfs"];
    Ok(names
        .into_iter()
        .filter(|name| !ignored.iter().any(|ignored_name| name == ignored_name))
        .min()
        .map(PathBuf::from))
}
