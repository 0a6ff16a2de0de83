//! The tables, types, views and indexes of a keyspace, read from `system_schema`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use throng_cql::{quote_identifier, quote_literal};

use crate::Error;
use crate::cluster::Cluster;

pub(crate) struct Schema {
    pub(crate) keyspace: String,
    /// Every keyspace of the cluster, which need not include this one.
    pub(crate) keyspaces: Vec<String>,
    pub(crate) tables: Vec<Table>,
    pub(super) types: Vec<UserType>,
    pub(super) views: Vec<View>,
    pub(super) indexes: Vec<Index>,
}

/// A table, or the storage of a view.
#[derive(Clone, Deserialize)]
pub(crate) struct Table {
    #[serde(rename = "keyspace_name")]
    pub(crate) keyspace: String,
    #[serde(rename = "table_name", alias = "view_name")]
    pub(crate) name: String,
    /// Changes when the table is dropped and recreated.
    pub(crate) id: String,
    /// The partition key, the clustering key, the static columns, and the rest.
    #[serde(skip)]
    pub(crate) columns: Vec<Column>,
    #[serde(flatten)]
    pub(super) options: BTreeMap<String, Value>,
}

/// A source table, and the same definition under the target's name.
pub(crate) struct TablePair {
    pub(crate) source: Table,
    pub(crate) target: Table,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Column {
    table_name: String,
    #[serde(rename = "column_name")]
    pub(crate) name: String,
    #[serde(rename = "kind")]
    pub(crate) role: ColumnRole,
    position: i32,
    #[serde(rename = "type")]
    pub(crate) cql_type: String,
    pub(super) clustering_order: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ColumnRole {
    PartitionKey,
    Clustering,
    Static,
    Regular,
}

#[derive(Deserialize)]
pub(crate) struct UserType {
    #[serde(rename = "type_name")]
    pub(super) name: String,
    pub(crate) field_names: Vec<String>,
    pub(super) field_types: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct View {
    pub(super) base_table_name: String,
    pub(super) where_clause: String,
    pub(super) include_all_columns: bool,
    #[serde(flatten)]
    pub(super) table: Table,
}

#[derive(Deserialize)]
pub(super) struct Index {
    pub(super) table_name: String,
    #[serde(rename = "index_name")]
    pub(super) name: String,
    pub(super) options: BTreeMap<String, String>,
}

impl Schema {
    pub(crate) async fn read(cluster: &Cluster) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Keyspace {
            keyspace_name: String,
        }
        async fn select_all<T: DeserializeOwned>(cluster: &Cluster, table: &str) -> Result<Vec<T>, Error> {
            let keyspace = quote_literal(&cluster.keyspace);
            cluster.select(&format!("SELECT JSON * FROM system_schema.{table} WHERE keyspace_name = {keyspace}")).await
        }
        let keyspaces: Vec<Keyspace> = cluster.select("SELECT JSON keyspace_name FROM system_schema.keyspaces").await?;
        let mut schema = Self {
            keyspace: cluster.keyspace.clone(),
            keyspaces: keyspaces.into_iter().map(|keyspace| keyspace.keyspace_name).collect(),
            tables: select_all(cluster, "tables").await?,
            types: select_all(cluster, "types").await?,
            views: select_all(cluster, "views").await?,
            indexes: select_all(cluster, "indexes").await?,
        };
        // ScyllaDB creates these itself, for change data capture and for each index.
        schema.tables.retain(|table| !table.name.ends_with("_scylla_cdc_log") && !table.name.contains('$'));
        schema
            .views
            .retain(|view| !schema.indexes.iter().any(|index| view.table.name == format!("{}_index", index.name)));

        let mut columns: Vec<Column> = select_all(cluster, "columns").await?;
        columns.sort_by_key(|column| (column.role, column.position));
        for table in schema.tables.iter_mut().chain(schema.views.iter_mut().map(|view| &mut view.table)) {
            table.columns = columns.iter().filter(|column| column.table_name == table.name).cloned().collect();
        }
        Ok(schema)
    }

    pub(crate) fn exists(&self) -> bool {
        self.keyspaces.contains(&self.keyspace)
    }

    pub(crate) fn find_table(&self, name: &str) -> Option<&Table> {
        self.tables.iter().find(|table| table.name == name)
    }

    /// Finds the user-defined type that `cql_type` names directly, neither frozen nor nested.
    pub(crate) fn find_user_type(&self, cql_type: &str) -> Option<&UserType> {
        self.types.iter().find(|user_type| cql_type == user_type.name || cql_type == quote_identifier(&user_type.name))
    }

    /// Lists the user-defined types that `tables` use, each after its dependencies.
    pub(super) fn list_used_types<'a>(&self, tables: impl Iterator<Item = &'a Table>) -> Vec<&UserType> {
        let mut used_types = Vec::new();
        tables
            .flat_map(|table| &table.columns)
            .for_each(|column| self.collect_types(&column.cql_type, &mut used_types));
        used_types
    }

    pub(super) fn collect_types<'a>(&'a self, cql_type: &str, used_types: &mut Vec<&'a UserType>) {
        let mut quoted = false;
        let type_names = cql_type.split(move |character| {
            quoted ^= character == '"';
            !quoted && matches!(character, '<' | '>' | ',' | ' ')
        });
        for user_type in type_names.filter_map(|type_name| self.find_user_type(type_name)) {
            if !used_types.iter().any(|seen| seen.name == user_type.name) {
                user_type.field_types.iter().for_each(|field| self.collect_types(field, used_types));
                used_types.push(user_type);
            }
        }
    }
}

impl Table {
    /// The same columns and options under another name.
    pub(crate) fn renamed(&self, keyspace: &str, name: &str) -> Self {
        Self { keyspace: keyspace.to_owned(), name: name.to_owned(), ..self.clone() }
    }

    /// The unquoted `keyspace.table`, for messages.
    pub(crate) fn qualified_name(&self) -> String {
        format!("{}.{}", self.keyspace, self.name)
    }

    /// The quoted `keyspace.table`, for statements.
    pub(crate) fn quoted_name(&self) -> String {
        format!("{}.{}", quote_identifier(&self.keyspace), quote_identifier(&self.name))
    }

    pub(crate) fn columns_with_role(&self, role: ColumnRole) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(move |column| column.role == role)
    }

    pub(crate) fn default_ttl(&self) -> i32 {
        self.get_seconds_option("default_time_to_live")
    }

    pub(super) fn get_seconds_option(&self, option: &str) -> i32 {
        self.options.get(option).and_then(|value| i32::deserialize(value).ok()).unwrap_or(0)
    }
}
