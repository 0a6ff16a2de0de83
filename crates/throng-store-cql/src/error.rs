//! The errors of opening a keyspace.

use throng_store::FormatMismatch;

/// The reason why a [`CqlStore`](crate::CqlStore) cannot be opened. No message contains a password.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message is its variant's description")]
pub enum OpenError {
    #[error(transparent)]
    Connect(#[from] throng_cql::ConnectError),
    #[error(transparent)]
    Keyspace(#[from] throng_cql::KeyspaceError),
    #[error(transparent)]
    Format(#[from] FormatMismatch),
    #[error(
        "cannot set up the tables in {location} ({cause}): check that a quorum of nodes is up, that this role may \
         create, alter, read and write tables there, that only Throng uses the keyspace, and that it has no tablets on \
         a ScyllaDB before 2025.4"
    )]
    Tables { location: String, cause: String },
}
