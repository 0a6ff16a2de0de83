//! Creates the schema objects that the target lacks.

use serde_json::Value;
use throng_cql::{quote_identifier, quote_literal};

use super::metadata::{Column, ColumnRole, Index, Schema, Table, TablePair, View};
use crate::Error;
use crate::cluster::Cluster;

/// Columns of `system_schema.tables` and `.views` that are not options, or that no current server accepts.
const NON_OPTION_COLUMNS: &[&str] =
    &["base_table_id", "dclocal_read_repair_chance", "extensions", "flags", "read_repair_chance"];
/// Options that determine data retention. A table is never created without them.
const REQUIRED_OPTIONS: &[&str] = &["default_time_to_live", "gc_grace_seconds"];

/// The DDL that creates one schema object.
pub(crate) struct CreateStatement {
    /// Such as "index by_author".
    pub(crate) description: String,
    prefix: String,
    required: Vec<String>,
    /// The `ALTER` prefix that sets an option after creation, and the options that the target may reject.
    optional: Option<(String, Vec<String>)>,
}

/// Lists the missing types and tables, in creation order.
pub(crate) fn list_missing_objects(
    source: &Schema,
    target: &Schema,
    pairs: &[TablePair],
    include_unused_types: bool,
) -> Vec<CreateStatement> {
    let mut types = source.list_used_types(pairs.iter().map(|pair| &pair.source));
    if include_unused_types {
        source.types.iter().for_each(|user_type| source.collect_types(&quote_identifier(&user_type.name), &mut types));
    }
    types.retain(|in_source| !target.types.iter().any(|in_target| in_target.name == in_source.name));
    let types = types.into_iter().map(|user_type| {
        let fields = user_type.field_names.iter().zip(&user_type.field_types);
        let fields = join_with_commas(fields.map(|(name, cql_type)| format!("{} {cql_type}", quote_identifier(name))));
        let prefix = format!(
            "CREATE TYPE IF NOT EXISTS {}.{} ({fields})",
            quote_identifier(&target.keyspace),
            quote_identifier(&user_type.name)
        );
        CreateStatement::new(format!("type {}", user_type.name), prefix)
    });
    let tables = pairs.iter().map(|pair| &pair.target).filter(|table| target.find_table(&table.name).is_none());
    types.chain(tables.map(CreateStatement::for_table)).collect()
}

/// Lists the missing indexes and views. They are built after the rows are copied, so that they do not slow each write.
pub(crate) fn list_derived_objects(source: &Schema, target: &Schema, pairs: &[TablePair]) -> Vec<CreateStatement> {
    let mut statements = Vec::new();
    for TablePair { source: in_source, target: in_target } in pairs {
        // Names are unique in a keyspace, and a renamed table may be in the same keyspace as its source.
        let rename = |name: &str| {
            if in_source.name == in_target.name { name.to_owned() } else { format!("{}_{name}", in_target.name) }
        };
        for index in source.indexes.iter().filter(|index| index.table_name == in_source.name) {
            if !target.indexes.iter().any(|other| other.table_name == in_target.name && other.options == index.options)
            {
                statements.push(CreateStatement::for_index(index, &rename(&index.name), in_target));
            }
        }
        for view in source.views.iter().filter(|view| view.base_table_name == in_source.name) {
            let storage = view.table.renamed(&in_target.keyspace, &rename(&view.table.name));
            if !target.views.iter().any(|other| other.table.name == storage.name) {
                statements.push(CreateStatement::for_view(view, &storage, in_target));
            }
        }
    }
    statements
}

impl CreateStatement {
    fn new(description: String, prefix: String) -> Self {
        Self { description, prefix, required: Vec::new(), optional: None }
    }

    fn for_table(table: &Table) -> Self {
        let columns = join_with_commas(table.columns.iter().map(|column| {
            let suffix = if column.role == ColumnRole::Static { " STATIC" } else { "" };
            format!("{} {}{suffix}", quote_identifier(&column.name), column.cql_type)
        }));
        let prefix =
            format!("CREATE TABLE IF NOT EXISTS {} ({columns}, {})", table.quoted_name(), format_primary_key(table));
        let required_options = format_options(table, |name| REQUIRED_OPTIONS.contains(&name));
        Self {
            description: format!("table {}", table.name),
            prefix,
            required: format_clustering_order(table).into_iter().chain(required_options).collect(),
            optional: Some((
                format!("ALTER TABLE {}", table.quoted_name()),
                format_options(table, |name| !REQUIRED_OPTIONS.contains(&name)),
            )),
        }
    }

    fn for_view(view: &View, storage: &Table, base: &Table) -> Self {
        let columns = if view.include_all_columns { "*".to_owned() } else { join_column_names(storage.columns.iter()) };
        let (name, base, filter, key) =
            (storage.quoted_name(), base.quoted_name(), &view.where_clause, format_primary_key(storage));
        Self {
            description: format!("view {}", storage.name),
            prefix: format!(
                "CREATE MATERIALIZED VIEW IF NOT EXISTS {name} AS SELECT {columns} FROM {base} WHERE {filter} {key}"
            ),
            required: format_clustering_order(storage).into_iter().collect(),
            optional: Some((
                format!("ALTER MATERIALIZED VIEW {name}"),
                format_options(storage, |name| name != "default_time_to_live"),
            )),
        }
    }

    fn for_index(index: &Index, name: &str, table: &Table) -> Self {
        let mut options = index.options.clone();
        let on = format!(
            "{} ON {} ({})",
            quote_identifier(name),
            table.quoted_name(),
            options.remove("target").unwrap_or_default()
        );
        // Without IF NOT EXISTS, so that a name collision with another index is reported.
        let prefix = match options.remove("class_name") {
            Some(class) => format!("CREATE CUSTOM INDEX {on} USING {}", quote_literal(&class)),
            None => format!("CREATE INDEX {on}"),
        };
        let mut create_statement = Self::new(format!("index {name}"), prefix);
        if !options.is_empty() {
            create_statement.required.push(format!("OPTIONS = {}", format_constant(&Value::from_iter(options))));
        }
        create_statement
    }

    /// The statement that is tried first.
    pub(crate) fn statement(&self) -> String {
        self.format_with_options(self.optional.as_ref().map_or(&[], |(_, options)| options))
    }

    fn format_with_options(&self, options: &[String]) -> String {
        let clauses = [&self.required, options].concat();
        if clauses.is_empty() { self.prefix.clone() } else { format!("{} WITH {}", self.prefix, clauses.join(" AND ")) }
    }

    /// Creates the object, and returns a notice for each option that the target rejected.
    pub(crate) async fn execute(&self, target: &Cluster) -> Result<Vec<String>, Error> {
        let mut notices = Vec::new();
        let Some((alter, options)) = &self.optional else {
            return target.execute(&self.statement()).await.map(|()| notices);
        };
        if target.execute_if_valid(&self.statement()).await?.is_err() {
            target.execute(&self.format_with_options(&[])).await?;
            for option in options {
                if let Err(cause) = target.execute_if_valid(&format!("{alter} WITH {option}")).await? {
                    notices.push(format!("{} was created without {option}: {cause}", self.description));
                }
            }
        }
        Ok(notices)
    }
}

fn format_primary_key(table: &Table) -> String {
    let clustering: String = table
        .columns_with_role(ColumnRole::Clustering)
        .map(|column| format!(", {}", quote_identifier(&column.name)))
        .collect();
    format!("PRIMARY KEY (({}){clustering})", join_column_names(table.columns_with_role(ColumnRole::PartitionKey)))
}

fn format_clustering_order(table: &Table) -> Option<String> {
    let order = table
        .columns_with_role(ColumnRole::Clustering)
        .map(|column| format!("{} {}", quote_identifier(&column.name), column.clustering_order));
    Some(join_with_commas(order))
        .filter(|order| !order.is_empty())
        .map(|order| format!("CLUSTERING ORDER BY ({order})"))
}

fn format_options(table: &Table, is_included: impl Fn(&str) -> bool) -> Vec<String> {
    (table.options.iter())
        .filter(|(name, value)| !value.is_null() && !NON_OPTION_COLUMNS.contains(&name.as_str()) && is_included(name))
        .map(|(name, value)| format!("{name} = {}", format_constant(value)))
        .collect()
}

fn format_constant(value: &Value) -> String {
    match value {
        Value::String(text) => quote_literal(text),
        Value::Object(map) => {
            format!(
                "{{{}}}",
                join_with_commas(map.iter().map(|(key, value)| format!(
                    "{}: {}",
                    quote_literal(key),
                    format_constant(value)
                )))
            )
        }
        other => other.to_string(),
    }
}

fn join_column_names<'a>(columns: impl Iterator<Item = &'a Column>) -> String {
    join_with_commas(columns.map(|column| quote_identifier(&column.name)))
}

fn join_with_commas(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
