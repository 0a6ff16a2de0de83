//! Connect to Cassandra or ScyllaDB from a `cql://` URL.
//!
//! - [`CqlUrl`] locates the data, and [`Settings`] configures the connection.
//! - [`connect`] returns the driver's session, or a [`ConnectError`] that describes the fix.
//! - [`create_keyspace_if_missing`] chooses a replication that suits the cluster.
//! - [`quote_identifier`] and [`quote_literal`] escape names and strings for a statement.
//!
//! A password is a [`Password`], which no `Display` or `Debug` shows.

mod connect;
mod error;
mod keyspace;
mod quoting;
mod settings;
mod tls;
mod url;

pub use connect::{connect, connect_with};
pub use error::ConnectError;
pub use keyspace::{KeyspaceError, create_keyspace_if_missing, keyspace_exists};
pub use quoting::{quote_identifier, quote_literal};
pub use settings::{Consistency, Password, Settings, UnknownConsistency};
pub use url::{CqlUrl, UrlError};
