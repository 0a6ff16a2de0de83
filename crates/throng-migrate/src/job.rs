//! The setup that a migration and a verification share: two clusters, their schemas, and the table pairs.

use std::num::{NonZeroU16, NonZeroU64};
use std::sync::Arc;
use std::time::Duration;

use crate::cluster::Cluster;
use crate::rows::TableReader;
use crate::schema::{Schema, TablePair};
use crate::{Endpoint, Error, JobShard, RateLimit, Side, TokenRange};

/// High enough that few workers are idle while the last ranges of a table finish.
const RANGES_PER_WORKER: usize = 8;

/// The token range, concurrency, rate limit and retry timeout of a job.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The shard of the token ring that this process handles.
    pub shard: JobShard,
    /// The number of ranges processed concurrently. The default is two for each source node, from 8 to 32.
    pub workers: Option<NonZeroU16>,
    /// The maximum rate of rows read from the source.
    pub max_rows_per_second: Option<NonZeroU64>,
    /// How long a failing request is retried.
    pub retry_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            shard: JobShard::WHOLE,
            workers: None,
            max_rows_per_second: None,
            retry_timeout: Duration::from_secs(120),
        }
    }
}

pub(crate) struct Job {
    pub(crate) source: Arc<Cluster>,
    pub(crate) target: Arc<Cluster>,
    pub(crate) source_schema: Schema,
    pub(crate) target_schema: Schema,
    pub(crate) pairs: Vec<TablePair>,
    pub(crate) limits: Limits,
}

impl Job {
    /// Connects and reads both schemas. It writes nothing.
    pub(crate) async fn open(from: &Endpoint, to: &Endpoint, limits: Limits) -> Result<Self, Error> {
        if let (None, Some(table)) = (from.url.table(), to.url.table()) {
            return Err(Error::KeyspaceIntoTable { keyspace: from.url.keyspace().to_owned(), table: table.to_owned() });
        }
        let (source, target) = tokio::try_join!(
            Cluster::connect(Side::Source, from, limits.retry_timeout),
            Cluster::connect(Side::Target, to, limits.retry_timeout)
        )?;
        let (source_schema, target_schema) = tokio::try_join!(Schema::read(&source), Schema::read(&target))?;
        if !source_schema.exists() {
            return Err(Error::NotFound {
                object: format!("keyspace {}", source.keyspace),
                available: source_schema.keyspaces,
            });
        }
        let pairs: Vec<_> = (source_schema.tables.iter())
            .filter(|table| from.url.table().is_none_or(|name| name == table.name))
            .map(|table| TablePair {
                source: table.clone(),
                target: table.renamed(&target.keyspace, to.url.table().unwrap_or(&table.name)),
            })
            .collect();
        match (pairs.first(), from.url.table()) {
            (None, Some(name)) => {
                let available = source_schema.tables.into_iter().map(|table| table.name).collect();
                Err(Error::NotFound { object: format!("table {name} in {}", source.keyspace), available })
            }
            (Some(pair), _)
                if source.is_same_cluster(&target) && pair.source.qualified_name() == pair.target.qualified_name() =>
            {
                Err(Error::SameTable(pair.source.qualified_name()))
            }
            _ => Ok(Self { source: source.into(), target: target.into(), source_schema, target_schema, pairs, limits }),
        }
    }

    pub(crate) fn worker_count(&self) -> usize {
        self.limits.workers.map_or_else(|| (2 * self.source.node_count()).clamp(8, 32), |workers| workers.get().into())
    }

    /// Ranges of equal width. They are independent of the nodes' tokens, so a topology change does not affect them.
    pub(crate) fn split_token_range(&self) -> impl Iterator<Item = TokenRange> + use<> {
        self.limits.shard.range().split((self.worker_count() * RANGES_PER_WORKER) as u32)
    }

    /// Prepares readers of the source table's columns: one on the source and one on the target.
    pub(crate) async fn prepare_readers(&self, pair: &TablePair) -> Result<(TableReader, TableReader), Error> {
        // With a rate limit, one page for each worker totals about one second of rows, which keeps the load even.
        let max_rate = self.limits.max_rows_per_second;
        let page_rows = max_rate.map_or(usize::MAX, |max_rate| max_rate.get() as usize / self.worker_count());
        tokio::try_join!(
            TableReader::prepare(
                self.source.clone(),
                &pair.source,
                &self.source_schema,
                page_rows,
                max_rate.map(RateLimit::new)
            ),
            TableReader::prepare(self.target.clone(), &pair.target, &self.source_schema, page_rows, None)
        )
    }
}
