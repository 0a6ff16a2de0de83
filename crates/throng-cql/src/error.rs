//! The errors of opening a session.

use std::collections::BTreeSet;
use std::path::PathBuf;

/// The reason why a session cannot be opened. No message contains a password.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message is its variant's description")]
pub enum ConnectError {
    #[error("{0}")]
    Incomplete(&'static str),
    #[error("cannot use {} for TLS ({cause}): specify a readable PEM file, with any key unencrypted", path.display())]
    TlsFile { path: PathBuf, cause: String },
    #[error("cannot reach {hosts} ({cause}): check that the database is up, and that this is its CQL host and port")]
    Unreachable { hosts: String, cause: String },
    #[error("{hosts} requires authentication: specify a user and a password")]
    CredentialsRequired { hosts: String },
    #[error("{hosts} rejected the credentials of user {user:?}: check the user and the password")]
    CredentialsRejected { hosts: String, user: String },
    #[error(
        "the TLS handshake with {hosts} failed ({cause}): check that the port uses TLS, that the CA file signed the \
         node's certificate, that this names the node's IP address, and whether the node requires a client certificate"
    )]
    Handshake { hosts: String, cause: String },
    #[error(
        "{hosts} closed the connection ({cause}): check that this is its CQL port, and specify a CA file if it \
         requires TLS"
    )]
    ClosedByPeer { hosts: String, cause: String },
    #[error("the cluster has no datacenter {given:?}: use one of {known:?}")]
    UnknownDatacenter { given: String, known: BTreeSet<String> },
    #[error("cannot open a session with {hosts}: {cause}")]
    Other { hosts: String, cause: String },
}
