//! A table's columns, by how their cells are stored.

use scylla::frame::response::result::ColumnType;
use throng_cql::quote_identifier;

use crate::Error;
use crate::cluster::Cluster;
use crate::schema::{ColumnRole, Schema, Table};

pub(crate) struct TableLayout {
    /// The table's quoted name.
    pub(crate) table: String,
    /// The quoted names of the primary key, of which the first `partition_len` are the partition key.
    pub(crate) key: Vec<String>,
    pub(crate) partition_len: usize,
    /// The other columns, of which the first `static_len` are static.
    pub(crate) columns: Vec<ValueColumn>,
    pub(crate) static_len: usize,
    pub(crate) default_ttl: i32,
}

pub(crate) struct ValueColumn {
    pub(crate) name: String,
    pub(crate) quoted: String,
    pub(crate) kind: ColumnKind,
    /// Whether this server reports the write time and TTL of each of the column's cells.
    pub(crate) has_timestamps: bool,
}

#[derive(PartialEq, Eq)]
pub(crate) enum ColumnKind {
    /// One cell: any simple or frozen type.
    Scalar,
    Counter,
    Set,
    Map,
    List,
    /// A cell for each of these fields.
    UserType(Vec<String>),
}

impl TableLayout {
    pub(super) async fn discover(cluster: &Cluster, table: &Table, schema: &Schema) -> Result<Self, Error> {
        let (key, value_columns): (Vec<_>, Vec<_>) =
            table.columns.iter().partition(|column| column.role < ColumnRole::Static);
        let mut columns = Vec::new();
        for column in value_columns {
            let kind = match column.cql_type.split_once('<') {
                Some(("set", _)) => ColumnKind::Set,
                Some(("map", _)) => ColumnKind::Map,
                Some(("list", _)) => ColumnKind::List,
                None if column.cql_type == "counter" => ColumnKind::Counter,
                _ => (schema.find_user_type(&column.cql_type))
                    .map_or(ColumnKind::Scalar, |user_type| ColumnKind::UserType(user_type.field_names.clone())),
            };
            let quoted = quote_identifier(&column.name);
            let has_timestamps = match kind {
                ColumnKind::Scalar => true,
                ColumnKind::Counter => false,
                _ => supports_element_timestamps(cluster, table, &quoted).await?,
            };
            columns.push(ValueColumn { name: column.name.clone(), quoted, kind, has_timestamps });
        }
        Ok(Self {
            table: table.quoted_name(),
            key: key.iter().map(|column| quote_identifier(&column.name)).collect(),
            partition_len: table.columns_with_role(ColumnRole::PartitionKey).count(),
            columns,
            static_len: table.columns_with_role(ColumnRole::Static).count(),
            default_ttl: table.default_ttl(),
        })
    }

    /// The `SELECT` statement of a [`Page`](super::Page), up to and including `WHERE`.
    pub(super) fn build_select(&self) -> String {
        let columns = self.columns.iter().map(|ValueColumn { quoted, has_timestamps, .. }| {
            if *has_timestamps { format!("{quoted}, WRITETIME({quoted}), TTL({quoted})") } else { quoted.clone() }
        });
        let selection: Vec<_> = self.key.iter().cloned().chain(columns).collect();
        format!("SELECT {} FROM {} WHERE", selection.join(", "), self.table)
    }

    /// The condition on the first `len` columns of the key.
    pub(crate) fn build_key_condition(&self, len: usize) -> String {
        self.key[..len].iter().map(|name| format!("{name} = ?")).collect::<Vec<_>>().join(" AND ")
    }

    pub(crate) fn has_counters(&self) -> bool {
        self.columns.first().is_some_and(|column| column.kind == ColumnKind::Counter)
    }
}

/// Cassandra 5 returns a list of write times for `column`. Older versions and ScyllaDB reject the query.
async fn supports_element_timestamps(cluster: &Cluster, table: &Table, column: &str) -> Result<bool, Error> {
    let probe = cluster.prepare_if_valid(&format!("SELECT WRITETIME({column}) FROM {}", table.quoted_name())).await?;
    Ok(probe.is_ok_and(|probe| {
        probe
            .get_current_result_set_col_specs()
            .get()
            .iter()
            .all(|spec| matches!(spec.typ(), ColumnType::Collection { .. }))
    }))
}
