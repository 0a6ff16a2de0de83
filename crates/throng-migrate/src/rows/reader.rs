//! The prepared statements that read one table on one cluster.

use std::sync::Arc;

use scylla::deserialize::FrameSlice;
use scylla::deserialize::value::DeserializeValue;
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlValue;

use super::page_size::PageSize;
use super::{Page, TableLayout};
use crate::cluster::Cluster;
use crate::request_error::RequestError;
use crate::schema::{Schema, Table};
use crate::{Error, RateLimit};

/// The maximum number of characters displayed for one key column.
const MAX_DISPLAYED_CHARS: usize = 200;

pub(crate) struct TableReader {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) layout: TableLayout,
    pub(super) by_range: PreparedStatement,
    pub(super) page_size: PageSize,
    pub(super) rate_limit: Option<RateLimit>,
    by_partition: PreparedStatement,
    by_row: PreparedStatement,
}

impl TableReader {
    pub(crate) async fn prepare(
        cluster: Arc<Cluster>,
        table: &Table,
        schema: &Schema,
        max_page_rows: usize,
        rate_limit: Option<RateLimit>,
    ) -> Result<Self, Error> {
        let layout = TableLayout::discover(&cluster, table, schema).await?;
        let (select, token) =
            (layout.build_select(), format!("token({})", layout.key[..layout.partition_len].join(", ")));
        let prepare = async |statement: String| {
            let mut prepared = cluster.prepare(&statement).await?;
            prepared.set_is_idempotent(true);
            Ok::<_, Error>(prepared)
        };
        let by_range = prepare(format!("{select} {token} >= ? AND {token} <= ?")).await?;
        let by_partition =
            prepare(format!("{select} {} LIMIT 1", layout.build_key_condition(layout.partition_len))).await?;
        let by_row = prepare(format!("{select} {}", layout.build_key_condition(layout.key.len()))).await?;
        Ok(Self {
            cluster,
            layout,
            by_range,
            page_size: PageSize::new(max_page_rows),
            rate_limit,
            by_partition,
            by_row,
        })
    }

    /// Reads the current version of the record at `key`.
    pub(crate) async fn read_by_key(&self, key: &[&[u8]]) -> Result<Page, RequestError> {
        let statement = if key.len() == self.layout.key.len() { &self.by_row } else { &self.by_partition };
        let result =
            self.cluster.send_with_retries(|| self.cluster.session.execute_unpaged(statement, RawKey(key))).await?;
        Page::new(self.cluster.side, result)
    }

    /// Computed by the client, because selecting the token would cost the server a hash and a column for every row.
    pub(crate) fn compute_token(&self, key: &[&[u8]]) -> Result<i64, RequestError> {
        match self.by_partition.calculate_token(&RawKey(&key[..self.layout.partition_len])) {
            Ok(Some(token)) => Ok(token.value()),
            Ok(None) => Err(RequestError::malformed(
                self.cluster.side,
                format_args!("the prepared statement for {} marks no partition key", self.layout.table),
            )),
            Err(error) => Err(RequestError::malformed(self.cluster.side, error)),
        }
    }

    /// Formats `key` as a CQL condition on one line, with control characters escaped.
    pub(crate) fn format_key(&self, key: &[&[u8]]) -> String {
        let columns = self.by_row.get_variable_col_specs().iter().zip(key).map(|(spec, bytes)| {
            let value = CqlValue::deserialize(spec.typ(), Some(FrameSlice::new_borrowed(bytes)));
            let text = value.unwrap_or_else(|_| CqlValue::Blob(bytes.to_vec())).to_string();
            let mut condition = format!("{} = ", spec.name());
            for character in text.chars().take(MAX_DISPLAYED_CHARS) {
                if character.is_control() {
                    condition.extend(character.escape_default())
                } else {
                    condition.push(character)
                }
            }
            condition.extend(text.chars().nth(MAX_DISPLAYED_CHARS).map(|_| '…'));
            condition
        });
        columns.collect::<Vec<_>>().join(" AND ")
    }
}

struct RawKey<'a>(&'a [&'a [u8]]);

impl SerializeRow for RawKey<'_> {
    fn serialize(&self, _: &RowSerializationContext<'_>, writer: &mut RowWriter) -> Result<(), SerializationError> {
        self.0
            .iter()
            .try_for_each(|bytes| writer.make_cell_writer().set_value(bytes).map(drop))
            .map_err(SerializationError::new)
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
