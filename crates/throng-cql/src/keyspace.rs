//! Creating a keyspace with a replication that suits the cluster.

use std::collections::BTreeMap;

use scylla::client::session::Session;
use scylla::errors::{DbError, ExecutionError, RequestAttemptError};

use crate::quoting::{quote_identifier, quote_literal};

const MAX_REPLICAS: usize = 3;

/// A keyspace could not be looked up or created.
#[derive(Debug, thiserror::Error)]
#[error("cannot set up keyspace {keyspace} ({cause}): create it yourself, or use a role with the CREATE permission")]
pub struct KeyspaceError {
    keyspace: String,
    cause: Box<ExecutionError>,
}

/// Returns whether `keyspace` exists. It queries the cluster, not the driver's cached schema.
pub async fn keyspace_exists(session: &Session, keyspace: &str) -> Result<bool, KeyspaceError> {
    let query =
        format!("SELECT keyspace_name FROM system_schema.keyspaces WHERE keyspace_name = {}", quote_literal(keyspace));
    let result = session.query_unpaged(query, ()).await.map_err(convert_error(keyspace))?;
    Ok(result.into_rows_result().is_ok_and(|rows| rows.rows_num() > 0))
}

/// Creates `keyspace` with one replica per node of each datacenter, up to three. Returns whether this call created it.
///
/// An existing keyspace is unchanged, and requires no CREATE permission. Several processes may call this concurrently:
/// their statements are identical, so it does not matter which succeeds.
pub async fn create_keyspace_if_missing(session: &Session, keyspace: &str) -> Result<bool, KeyspaceError> {
    if keyspace_exists(session, keyspace).await? {
        return Ok(false);
    }
    let mut nodes = BTreeMap::<String, usize>::new();
    for datacenter in session.get_cluster_state().get_nodes_info().iter().filter_map(|node| node.datacenter.clone()) {
        *nodes.entry(datacenter).or_default() += 1;
    }
    let replicas: String = nodes
        .iter()
        .map(|(datacenter, &nodes)| format!(", {}: {}", quote_literal(datacenter), nodes.min(MAX_REPLICAS)))
        .collect();
    let create = format!(
        "CREATE KEYSPACE {} WITH replication = {{'class': 'NetworkTopologyStrategy'{replicas}}}",
        quote_identifier(keyspace)
    );
    match session.query_unpaged(create, ()).await {
        Ok(_) => Ok(true),
        Err(ExecutionError::LastAttemptError(RequestAttemptError::DbError(DbError::AlreadyExists { .. }, _))) => {
            // The driver awaits schema agreement and refreshes its metadata only after its own schema changes.
            session.await_schema_agreement().await.map_err(convert_error(keyspace))?;
            session.refresh_metadata().await.map_err(convert_error(keyspace))?;
            Ok(false)
        }
        Err(error) => Err(convert_error(keyspace)(error)),
    }
}

fn convert_error<E: Into<ExecutionError>>(keyspace: &str) -> impl FnOnce(E) -> KeyspaceError {
    move |cause| KeyspaceError { keyspace: keyspace.to_owned(), cause: Box::new(cause.into()) }
}
