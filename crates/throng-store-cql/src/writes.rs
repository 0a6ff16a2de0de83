//! Sends a write as unlogged batches, each within one partition.

use futures_util::{StreamExt, TryStreamExt, stream};
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use throng_store::{Error, Mutation, Result, WriteBatch};

use crate::client::Client;
use crate::table::{CqlTable, CqlTables};
use crate::values::{BoundValues, decode_key};

/// A batch is closed once it reaches either limit.
const MAX_BATCH_MUTATIONS: usize = 256;
const MAX_BATCH_BYTES: usize = 128 << 10;
/// The batches of one write that may be in flight, so that a large write leaves permits for others.
const MAX_CONCURRENT_BATCHES: usize = 128;

/// Stops at the first failure, so that the remaining batches are not sent to an unavailable cluster.
pub(crate) async fn apply_write(client: &Client, tables: &CqlTables, write: &WriteBatch, timestamp: u64) -> Result<()> {
    let mutations = WriteBatch::deduplicate_mutations([write]);
    let mut batches = Vec::new();
    let mut rest = mutations.as_slice();
    while let Some(first) = rest.first() {
        let table = tables.get(*first.key.first().ok_or_else(|| Error::corrupt("a write batch has an empty key"))?)?;
        let partition = table.table.get_partition_prefix(first.key);
        let mut bytes = 0;
        let fits = |mutation: &&Mutation| {
            let fits = bytes < MAX_BATCH_BYTES && mutation.key.starts_with(partition);
            bytes += mutation.key.len() + mutation.value.map_or(0, <[u8]>::len);
            fits
        };
        let (batch, others) = rest.split_at(rest.iter().take(MAX_BATCH_MUTATIONS).take_while(fits).count());
        batches.push((table, batch));
        rest = others;
    }
    let indexes = stream::iter(0..batches.len()).map(Ok);
    indexes
        .try_for_each_concurrent(MAX_CONCURRENT_BATCHES, |index| {
            send_batch(client, batches[index].0, batches[index].1, timestamp)
        })
        .await
}

async fn send_batch(client: &Client, table: &CqlTable, mutations: &[Mutation<'_>], timestamp: u64) -> Result<()> {
    let session = &client.session;
    if let [mutation] = mutations {
        let (statement, bound_values) = table.bind_mutation(mutation, timestamp)?;
        return client.send(session.execute_unpaged(statement, bound_values)).await.map(drop);
    }
    let mut batch = Batch::new(BatchType::Unlogged);
    let mut values = Vec::with_capacity(mutations.len());
    batch.set_is_idempotent(true);
    for mutation in mutations {
        let (statement, bound_values) = table.bind_mutation(mutation, timestamp)?;
        batch.append_statement(statement.clone());
        values.push(bound_values);
    }
    client.send(session.batch(&batch, values)).await.map(drop)
}

impl CqlTable {
    fn bind_mutation(&self, mutation: &Mutation, timestamp: u64) -> Result<(&PreparedStatement, BoundValues)> {
        let timestamp = mutation.timestamp.unwrap_or(timestamp);
        let key = decode_key(self.table, mutation.key)?;
        let mut bound_values = BoundValues::default();
        let Some(value) = mutation.value else {
            bound_values.push_bigint(timestamp).push_key_values(&key);
            return Ok((&self.delete, bound_values));
        };
        bound_values
            .push_key_values(&key)
            .push_row_value(self.table, value, mutation.is_new)
            .map_err(|error| error.with_row_context(self.table.name, Some(mutation.key)))?
            .push_bigint(timestamp);
        Ok((&self.insert, bound_values))
    }
}
