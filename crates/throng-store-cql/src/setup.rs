//! Creates the keyspace and its missing tables and columns. Other processes may be doing the same concurrently.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use scylla::cluster::Node;
use scylla::policies::load_balancing::{LoadBalancingPolicy, NodeIdentifier, SingleTargetLoadBalancingPolicy};
use scylla::statement::Statement;
use throng_cql::{CqlUrl, quote_literal};
use throng_store::{FormatMismatch, Register, Schema, Table};
use tokio::time::{sleep, timeout};

use crate::client::Client;
use crate::error::OpenError;
use crate::format_version::FORMAT_REGISTER;
use crate::registers;
use crate::statements::Statements;
use crate::table::CqlTable;

/// Another process's new table may not have reached every node yet, and its swap may contend with this process's.
const MAX_ATTEMPTS: u32 = 4;
const RETRY_DELAY: Duration = Duration::from_millis(300);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(120);

type BoxError = Box<dyn std::error::Error + Send + Sync>;
/// The column names of each table in the keyspace.
type ExistingTables = HashMap<String, HashSet<String>>;

pub(crate) async fn set_up_schema(client: &Client, url: &CqlUrl, schema: &Schema) -> Result<Vec<CqlTable>, OpenError> {
    let location = url.to_string();
    let mut attempt_count = 0;
    loop {
        attempt_count += 1;
        let attempt = timeout(ATTEMPT_TIMEOUT, try_set_up_schema(client, &location, schema)).await;
        let cause = match attempt {
            Ok(Ok(outcome)) => return outcome,
            Ok(Err(_)) if attempt_count < MAX_ATTEMPTS => {
                sleep(RETRY_DELAY * attempt_count).await;
                continue;
            }
            Ok(Err(cause)) => match cause.downcast::<throng_cql::KeyspaceError>() {
                Ok(keyspace) => return Err((*keyspace).into()),
                Err(cause) => cause.to_string(),
            },
            Err(_) => format!("timed out after {ATTEMPT_TIMEOUT:?}"),
        };
        return Err(OpenError::Tables { location, cause });
    }
}

/// The outer error is transient, and the inner one is permanent.
async fn try_set_up_schema(
    client: &Client,
    location: &str,
    schema: &Schema,
) -> Result<Result<Vec<CqlTable>, OpenError>, BoxError> {
    throng_cql::create_keyspace_if_missing(&client.session, &client.keyspace).await?;
    let existing = list_tables(client).await?;

    // The format is recorded first, so that no table is added to a keyspace with an unsupported format.
    create_missing_tables(client, &[&registers::TABLE], &existing).await?;
    let expected = schema.version.to_string();
    let mut format = registers::read_register(client, FORMAT_REGISTER).await?;
    if format == Register::default() {
        registers::compare_and_swap(client, FORMAT_REGISTER, &format, &expected).await?;
        format = registers::read_register(client, FORMAT_REGISTER).await?;
    }
    if format == Register::default() {
        return Err(format!("cannot write the register {FORMAT_REGISTER}").into());
    } else if !format.value.parse().is_ok_and(|version| schema.supports_version(version)) {
        return Ok(Err(FormatMismatch { location: location.into(), found: format.value, expected }.into()));
    }
    create_missing_tables(client, schema.tables, &existing).await?;
    for &table in schema.tables {
        add_missing_columns(client, table, &existing).await?;
    }

    let retired_tables = schema.retired_tables.iter().filter(|table| existing.contains_key(table.name));
    let mut tables = Vec::new();
    for table in Vec::from_iter(schema.tables.iter().chain(retired_tables).copied()) {
        let statements = Statements::new(&client.keyspace, table);
        let (insert, delete) =
            tokio::try_join!(client.prepare(statements.insert()), client.prepare(statements.delete()))?;
        tables.push(CqlTable { table, statements, insert, delete, row_size: Default::default() });
    }
    Ok(Ok(tables))
}

async fn list_tables(client: &Client) -> Result<ExistingTables, BoxError> {
    let query = format!(
        "SELECT table_name, column_name FROM system_schema.columns WHERE keyspace_name = {}",
        quote_literal(&client.keyspace)
    );
    let mut tables = ExistingTables::new();
    for row in client.session.query_unpaged(query, ()).await?.into_rows_result()?.rows::<(String, String)>()? {
        let (table_name, column_name) = row?;
        tables.entry(table_name).or_default().insert(column_name);
    }
    Ok(tables)
}

/// Returns the node that every process sends its schema changes to, and the policy that does so. If two Cassandra nodes
/// create one table concurrently, they assign it different ids.
fn select_schema_coordinator(client: &Client) -> Result<(Arc<Node>, Arc<dyn LoadBalancingPolicy>), BoxError> {
    let cluster = client.session.get_cluster_state();
    let nodes = cluster.get_nodes_info().iter().filter(|node| node.is_connected());
    let node = nodes.min_by_key(|node| node.host_id).ok_or("no node is connected")?;
    Ok((node.clone(), SingleTargetLoadBalancingPolicy::new(NodeIdentifier::HostId(node.host_id), None)))
}

async fn create_missing_tables(
    client: &Client,
    tables: &[&'static Table],
    existing: &ExistingTables,
) -> Result<(), BoxError> {
    let missing: Vec<_> = tables.iter().copied().filter(|table| !existing.contains_key(table.name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let (node, single_node_policy) = select_schema_coordinator(client)?;

    let create = |table: &&'static Table| {
        let mut create = Statement::new(Statements::new(&client.keyspace, table).create(node.sharder().is_some()));
        create.set_load_balancing_policy(Some(single_node_policy.clone()));
        client.session.query_unpaged(create, ())
    };
    // Cassandra drops schema changes that queue up between its nodes, and takes a minute to detect that.
    let concurrency = if client.session.get_cluster_state().get_nodes_info().len() > 1 { 1 } else { missing.len() };
    for tables in missing.chunks(concurrency) {
        tracing::info!(tables = ?Vec::from_iter(tables.iter().map(|table| table.name)), "creating tables");
        try_join_all(tables.iter().map(create)).await?;
    }
    wait_for_schema_agreement(client).await
}

async fn add_missing_columns(
    client: &Client,
    table: &'static Table,
    existing: &ExistingTables,
) -> Result<(), BoxError> {
    let list_missing = |existing: &ExistingTables| {
        let Some(names) = existing.get(table.name) else { return Vec::new() };
        table.values.iter().filter(|column| !names.contains(column.name)).collect()
    };
    let missing = list_missing(existing);
    if missing.is_empty() {
        return Ok(());
    }
    let column_names = Vec::from_iter(missing.iter().map(|column| column.name));
    tracing::info!(table = table.name, columns = ?column_names, "adding columns");
    let mut alter = Statement::new(Statements::new(&client.keyspace, table).add_columns(&missing));
    alter.set_load_balancing_policy(Some(select_schema_coordinator(client)?.1));
    let result = client.session.query_unpaged(alter, ()).await;
    wait_for_schema_agreement(client).await?;
    match result {
        // The statement also fails if another process has added the columns. Not every server has `IF NOT EXISTS`.
        Err(error) if !list_missing(&list_tables(client).await?).is_empty() => Err(error.into()),
        _ => Ok(()),
    }
}

/// The driver awaits schema agreement and refreshes its metadata only after its own schema changes.
async fn wait_for_schema_agreement(client: &Client) -> Result<(), BoxError> {
    client.session.await_schema_agreement().await?;
    Ok(client.session.refresh_metadata().await?)
}
