//! Free disk space, and the classification of I/O errors.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::io::Errno;
use throng_store::Error;

/// Free space that writes and compactions do not use, so that a flush can still complete and free a WAL segment.
const RESERVE_BYTES: u64 = 4 << 20;

/// Returns the bytes available for writes on the disk of `file`. If that is unknown, it is treated as unlimited.
pub(crate) fn get_free_bytes(file: &File) -> u64 {
    let free = rustix::fs::fstatvfs(file).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    free.saturating_sub(RESERVE_BYTES)
}

/// Makes the entries of `directory` durable.
pub(crate) fn sync_directory(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

/// Classifies a failed write or sync. Anything but resource exhaustion is fatal: memory may no longer match the disk.
pub(crate) fn convert_write_error(error: &io::Error) -> Error {
    match (error.kind(), Errno::from_io_error(error)) {
        (ErrorKind::StorageFull | ErrorKind::QuotaExceeded, _) => Error::DiskFull,
        (_, Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => Error::Unavailable(error.to_string()),
        _ => Error::Stopped(format!("a write to the disk failed ({error}); check the disk, then restart")),
    }
}

/// Returns the operating system's error inside a tree `error`, or else a description of the corruption.
pub(crate) fn extract_io_error(error: lsm_tree::Error) -> Result<io::Error, String> {
    match error {
        lsm_tree::Error::Io(error) if error.kind() == ErrorKind::NotFound => {
            Err("a file under tree/ is missing".into())
        }
        lsm_tree::Error::Io(error) if error.raw_os_error().is_some() => Ok(error),
        other => Err(format!("a file under tree/ is corrupt: {other:?}")),
    }
}
