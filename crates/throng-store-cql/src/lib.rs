//! The [`Store`] in a keyspace of Cassandra or ScyllaDB. It uses only the CQL that both support.
//!
//! - `statements` derives every statement from a [`Table`], and `values` converts rows to and from CQL values.
//! - `client` sends requests with a timeout and a concurrency limit, and `setup` creates the schema.
//! - `reads`, `scans`, `writes`, `registers`, `format_version` and `clock` implement the methods of the trait. The
//!   first two fetch pages with `table_reader`.
//! - A range with too many tombstones for one request is read in parts: `key_space` chooses the split points, and
//!   `split_cache` remembers them.

mod client;
mod clock;
mod concurrency;
mod error;
mod format_version;
mod key_space;
mod reads;
mod registers;
mod scans;
mod setup;
mod split_cache;
mod statements;
mod table;
mod table_reader;
mod values;
mod writes;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use throng_cql::{CqlUrl, Settings};
use throng_store::{
    Capabilities, Key, RangeQuery, Register, Result, Rows, ScanPage, Schema, Store, Table, TableScan, WriteBatch,
};

use self::client::Client;
pub use self::error::OpenError;
use self::split_cache::SplitCache;
use self::table::CqlTables;
use self::table_reader::TableReader;

/// The store in a CQL keyspace, which any number of processes may share.
pub struct CqlStore {
    client: Client,
    tables: CqlTables,
    /// The ids of the retired tables that the keyspace does not have.
    missing_table_ids: Vec<u8>,
    splits: SplitCache,
}

impl CqlStore {
    /// Connects, and creates the keyspace and any missing tables and columns. Several processes may do so concurrently.
    ///
    /// The guarantees of [`Store`] require the default `settings.consistency`, which is a quorum.
    pub async fn open(url: &CqlUrl, schema: &'static Schema, settings: &Settings) -> Result<Self, OpenError> {
        let client = Client::connect(url, settings).await?;
        let tables = setup::set_up_schema(&client, url, schema).await?;
        let tables = CqlTables::new(tables);
        let retired_ids = schema.retired_tables.iter().map(|table| table.id);
        let missing_table_ids = retired_ids.filter(|&id| tables.get(id).is_err()).collect();
        Ok(Self { client, tables, missing_table_ids, splits: SplitCache::new() })
    }

    fn create_reader(&self, table: &Table) -> Result<TableReader<'_>> {
        Ok(TableReader::new(&self.client, &self.splits, self.tables.get(table.id)?))
    }

    fn is_missing(&self, table: &Table) -> bool {
        self.missing_table_ids.contains(&table.id)
    }
}

#[async_trait]
impl Store for CqlStore {
    fn capabilities(&self) -> Capabilities {
        Capabilities::DISTRIBUTED
    }

    async fn read(&self, query: RangeQuery) -> Result<Rows> {
        if self.is_missing(query.within.table()) {
            return Ok(Rows::default());
        }
        self.create_reader(query.within.table())?.read(query).await
    }

    async fn get(&self, keys: Vec<Key>) -> Result<Rows> {
        let Some(first) = keys.first().filter(|key| !self.is_missing(key.table())) else { return Ok(Rows::default()) };
        self.create_reader(first.table())?.get(keys).await
    }

    async fn scan(&self, scan: TableScan) -> Result<ScanPage> {
        if self.is_missing(scan.table) {
            return Ok(ScanPage::default());
        }
        self.create_reader(scan.table)?.scan(scan).await
    }

    async fn write(&self, write: Arc<WriteBatch>, timestamp: u64) -> Result<()> {
        writes::apply_write(&self.client, &self.tables, &write, timestamp).await
    }

    async fn read_register(&self, name: &str) -> Result<Register> {
        registers::read_register(&self.client, name).await
    }

    async fn compare_and_swap(&self, name: &str, expected: &Register, value: &str) -> Result<bool> {
        registers::compare_and_swap(&self.client, name, expected, value).await
    }

    async fn list_registers(&self, limit: usize) -> Result<Vec<(String, Register)>> {
        registers::list_registers(&self.client, limit).await
    }

    async fn remove_register(&self, name: &str, expected: &Register) -> Result<bool> {
        registers::remove_register(&self.client, name, expected).await
    }

    async fn read_format_version(&self) -> Result<u32> {
        format_version::read_version(&self.client).await
    }

    async fn raise_format_version(&self, version: u32) -> Result<()> {
        format_version::raise_version(&self.client, version).await
    }

    async fn read_clock(&self) -> Result<Option<i64>> {
        clock::read_clock(&self.client).await.map(Some)
    }

    async fn close(&self) {
        self.client.close();
    }
}

impl fmt::Debug for CqlStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CqlStore").field("keyspace", &self.client.keyspace).finish_non_exhaustive()
    }
}
