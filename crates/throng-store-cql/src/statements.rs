//! The text of a table's statements.

use throng_cql::quote_identifier;
use throng_store::{Column, ColumnType, Order, Table};

/// The servers' default hint window. An expired row needs no tombstone to stay deleted.
const EXPIRING_GC_GRACE_SECONDS: u64 = 3 * 60 * 60;
/// The number of compaction windows per TTL. Rows that expire together share files, which are then dropped entirely.
const WINDOWS_PER_TTL: u64 = 24;

pub(crate) struct Statements {
    table: &'static Table,
    /// The quoted name, qualified with the keyspace.
    name: String,
}

/// One bound of a range of rows, in ascending order of their clustering values.
#[derive(Clone, Copy)]
pub(crate) struct ClusteringBound {
    /// The number of clustering columns in the bound. Zero means unbounded.
    pub(crate) column_count: usize,
    pub(crate) inclusive: bool,
}

impl ClusteringBound {
    pub(crate) const NONE: Self = Self { column_count: 0, inclusive: true };
}

impl Statements {
    pub(crate) fn new(keyspace: &str, table: &'static Table) -> Self {
        Self { table, name: format!("{}.{}", quote_identifier(keyspace), quote_identifier(table.name)) }
    }

    pub(crate) fn create(&self, is_scylla: bool) -> String {
        let Table { partition, clustering, ttl, .. } = self.table;
        let columns = format_list(self.columns(), ", ", |name, kind| format!("{name} {}", get_cql_type(kind)));
        let key = format_list(*clustering, "", |name, _| format!(", {name}"));
        let mut options = Vec::new();
        if !clustering.is_empty() {
            options.push(format!("CLUSTERING ORDER BY ({})", self.format_order(false)));
        }
        if let Some(ttl) = ttl {
            // The server measures the TTL from the start of the second.
            let seconds = ttl.as_secs_f64().ceil() as u64 + 1;
            let minutes = (seconds / 60).div_ceil(WINDOWS_PER_TTL).max(1);
            options.push(format!(
                "default_time_to_live = {seconds} AND gc_grace_seconds = {EXPIRING_GC_GRACE_SECONDS} AND compaction = \
                 {{'class': 'TimeWindowCompactionStrategy', 'compaction_window_unit': 'MINUTES', \
                 'compaction_window_size': '{minutes}'}}"
            ));
        }
        if is_scylla {
            // ScyllaDB's default drops a tombstone immediately on a single replica, so a delayed write would resurrect
            // the row.
            options.push("tombstone_gc = {'mode': 'timeout'}".to_owned());
        }
        let options = if options.is_empty() { String::new() } else { format!(" WITH {}", options.join(" AND ")) };
        format!(
            "CREATE TABLE IF NOT EXISTS {} ({columns}, PRIMARY KEY (({}){key})){options}",
            self.name,
            format_names(*partition)
        )
    }

    pub(crate) fn add_columns(&self, columns: &[&Column]) -> String {
        let columns = format_list(columns.iter().copied(), ", ", |name, kind| format!("{name} {}", get_cql_type(kind)));
        format!("ALTER TABLE {} ADD ({columns})", self.name)
    }

    /// Binds every column, then the timestamp.
    pub(crate) fn insert(&self) -> String {
        let names = format_names(self.columns());
        let placeholders = format_placeholders(self.columns());
        format!("INSERT INTO {} ({names}) VALUES ({placeholders}) USING TIMESTAMP ?", self.name)
    }

    /// Binds the timestamp, then the key.
    pub(crate) fn delete(&self) -> String {
        let key = format_equalities(self.table.partition.iter().chain(self.table.clustering));
        format!("DELETE FROM {} USING TIMESTAMP ? WHERE {key}", self.name)
    }

    /// Binds the partition key, the low bound, the high bound and the limit.
    pub(crate) fn select_range(&self, low: ClusteringBound, high: ClusteringBound, reverse: bool) -> String {
        let mut text = self.select(&format_equalities(self.table.partition)) + &self.format_bounds(low, high);
        if reverse && !self.table.clustering.is_empty() {
            text += &format!(" ORDER BY {}", self.format_order(true));
        }
        text + " LIMIT ?"
    }

    /// Binds the partition, a list of clustering keys (tuples, if they have several columns), and the limit.
    pub(crate) fn select_keys(&self) -> String {
        let partition = format_equalities(self.table.partition);
        let names = format_names(self.table.clustering);
        let key = if self.table.clustering.len() > 1 { format!("({names})") } else { names };
        self.select(&format!("{partition} AND {key} IN ? LIMIT ?"))
    }

    /// Binds the lowest token, the highest, the low bound and the high bound.
    pub(crate) fn select_token_range(&self, low: ClusteringBound, high: ClusteringBound) -> String {
        let key = format_names(self.table.partition);
        let bounds = self.format_bounds(low, high);
        let filtering = if bounds.is_empty() { "" } else { " ALLOW FILTERING" };
        self.select(&format!("token({key}) >= ? AND token({key}) <= ?{bounds}{filtering}"))
    }

    fn format_bounds(&self, low: ClusteringBound, high: ClusteringBound) -> String {
        let mut text = String::new();
        for (bound, sign) in [(low, '>'), (high, '<')].into_iter().filter(|(bound, _)| bound.column_count > 0) {
            let columns = &self.table.clustering[..bound.column_count];
            let or_equal = if bound.inclusive { "=" } else { "" };
            text += &format!(" AND ({}) {sign}{or_equal} ({})", format_names(columns), format_placeholders(columns));
        }
        text
    }

    fn select(&self, condition: &str) -> String {
        format!("SELECT {} FROM {} WHERE {condition}", format_names(self.columns()), self.name)
    }

    fn format_order(&self, reverse: bool) -> String {
        let direction = if (self.table.order == Order::Descending) != reverse { "DESC" } else { "ASC" };
        format_list(self.table.clustering, ", ", |name, _| format!("{name} {direction}"))
    }

    fn columns(&self) -> impl Iterator<Item = &'static Column> {
        self.table.partition.iter().chain(self.table.clustering).chain(self.table.values)
    }
}

fn get_cql_type(kind: ColumnType) -> &'static str {
    match kind {
        ColumnType::Text => "text",
        ColumnType::U64 => "bigint",
        ColumnType::Bool => "boolean",
        ColumnType::TimestampMillis => "timestamp",
        ColumnType::Blob => "blob",
        ColumnType::TextList => "frozen<list<text>>",
        ColumnType::LabeledCountList => "frozen<list<frozen<tuple<text, bigint, bigint>>>>",
    }
}

fn format_list<'a>(
    columns: impl IntoIterator<Item = &'a Column>,
    separator: &str,
    item: impl Fn(&str, ColumnType) -> String,
) -> String {
    columns
        .into_iter()
        .map(|column| item(&quote_identifier(column.name), column.kind))
        .collect::<Vec<_>>()
        .join(separator)
}

fn format_names<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    format_list(columns, ", ", |name, _| name.to_owned())
}

fn format_placeholders<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    format_list(columns, ", ", |_, _| "?".to_owned())
}

fn format_equalities<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    format_list(columns, " AND ", |name, _| format!("{name} = ?"))
}
