//! The errors of opening a data directory.

use std::io;
use std::path::PathBuf;

use throng_store::FormatMismatch;

/// The reason why an [`EmbeddedStore`](crate::EmbeddedStore) cannot be opened.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message is its variant's description")]
pub enum OpenError {
    #[error(
        "cannot use {} ({cause}): specify a data directory that this user can write to, on a disk with free space",
        path.display()
    )]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is in use by another process: stop that process, or specify another data directory", path.display())]
    InUse { path: PathBuf },
    #[error("{} contains {file:?} and is not a Throng store: specify a new or empty data directory", path.display())]
    NotEmpty { path: PathBuf, file: PathBuf },
    #[error(transparent)]
    Format(#[from] FormatMismatch),
    #[error(
        "{} is corrupt ({problem}): keep a copy of the damaged data directory, check the disk, and restore a backup; \
         docs/storage.md describes what can be recovered without one",
        path.display()
    )]
    Corruption { path: PathBuf, problem: String },
}
