//! Store errors, classified by what the caller may assume afterwards.

/// The result of a call to a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call to a store. No message contains a password or a row's value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The store is down, slow or overloaded. Any part of a write may have been applied, or may be applied later.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// The database rejects the request until an operator fixes a permission, table or setting. Other parts of a write
    /// may have been applied.
    #[error("the database rejected a request: {0}")]
    Rejected(String),
    /// The disk is full. This attempt wrote nothing, and reads still work.
    #[error("the disk is full; writes resume automatically once space is freed")]
    DiskFull,
    /// Stored bytes differ from what was written.
    #[error("the store is corrupt: {0}")]
    Corruption(String),
    /// The store accepts no more calls, because it was closed or a sync failed. A retry cannot succeed.
    #[error("the store has stopped: {0}")]
    Stopped(String),
}

impl Error {
    /// Creates an [`Error::Corruption`].
    #[cold]
    pub fn corrupt(problem: impl Into<String>) -> Self {
        Self::Corruption(problem.into())
    }

    /// Adds the row's table, and its encoded `key` in hex if that is known, to a decoding error.
    #[cold]
    pub fn with_row_context(self, table_name: &str, key: Option<&[u8]>) -> Self {
        let Self::Corruption(problem) = self else { return self };
        let format_hex = |key: &[u8]| String::from_iter(key.iter().map(|byte| format!("{byte:02x}")));
        let key = key.map_or_else(String::new, |key| format!(", key={}", format_hex(key)));
        Self::corrupt(format!("a row cannot be decoded (table={table_name}{key}): {problem}"))
    }

    /// The error for a call to a closed store.
    pub fn closed() -> Self {
        Self::Stopped("it was closed".into())
    }
}

/// The stored data has a format version that this release cannot read.
#[derive(Debug, thiserror::Error)]
#[error(
    "{location} has format {found}, and this release reads formats up to {expected}: run the release that wrote it, \
     or move the data to a new store with `throng export` on that release and `throng import` on this one"
)]
pub struct FormatMismatch {
    /// The store's path, or its URL without credentials.
    pub location: String,
    /// The stored version.
    pub found: String,
    /// The latest version that this release reads.
    pub expected: String,
}
