//! Checks that the target's existing schema is compatible with the source's rows.

use super::metadata::{Column, ColumnRole, Schema, Table, TablePair, UserType};

/// With a shorter `gc_grace_seconds`, a tombstone could be purged before the row that it deletes is copied.
const SAFE_GRACE_SECONDS: i32 = 86_400;

/// Lists the incompatibilities between the schemas. An object that the target lacks is not one: it can be created.
pub(crate) fn find_mismatches(source: &Schema, target: &Schema, pairs: &[TablePair], is_writing: bool) -> Vec<String> {
    let mut messages = Vec::new();
    for in_source in source.list_used_types(pairs.iter().map(|pair| &pair.source)) {
        // Values are copied as bytes, in which fields are identified only by position.
        if let Some(in_target) = target.types.iter().find(|in_target| in_target.name == in_source.name)
            && !format_fields(in_target).starts_with(&format_fields(in_source))
        {
            let (name, in_source, in_target) =
                (&in_source.name, format_fields(in_source).join(", "), format_fields(in_target).join(", "));
            messages.push(format!("type {name} is ({in_target}) on the target, and must begin with ({in_source})"));
        }
    }
    for TablePair { source: in_source, target: renamed_source } in pairs {
        let Some(in_target) = target.find_table(&renamed_source.name) else { continue };
        let table = in_target.qualified_name();
        if format_primary_key(in_source) != format_primary_key(in_target) {
            messages.push(format!(
                "{table} has the key {}, and the source has {}",
                format_primary_key(in_target),
                format_primary_key(in_source)
            ));
        }
        for column in in_source.columns.iter().filter(|column| column.role >= ColumnRole::Static) {
            let (name, expected) = (&column.name, format_column_type(column));
            match in_target.columns.iter().find(|in_target| in_target.name == *name).map(format_column_type) {
                None => messages.push(format!("{table} lacks the column {name} {expected}: add it with ALTER TABLE")),
                Some(actual) if actual != expected => {
                    messages.push(format!("{table}.{name} is {actual}, and the source's is {expected}"))
                }
                Some(_) => {}
            }
        }
        // A grace period that is equally short on both sides is intentional, and causes only a warning.
        if is_writing && get_grace_seconds(in_target) < get_grace_seconds(in_source).min(SAFE_GRACE_SECONDS) {
            messages.push(format_short_grace_warning(in_target));
        }
    }
    messages
}

/// Lists the warnings to show before the copy starts.
pub(crate) fn list_warnings(target: &Schema, pairs: &[TablePair]) -> Vec<String> {
    let mut messages = Vec::new();
    for table in pairs.iter().map(|pair| target.find_table(&pair.target.name).unwrap_or(&pair.target)) {
        if get_grace_seconds(table) < SAFE_GRACE_SECONDS {
            messages.push(format_short_grace_warning(table));
        } else if has_tombstone_gc_mode(table, "repair") {
            let table = table.qualified_name();
            messages.push(format!(
                "{table} drops tombstones at each repair: set tombstone_gc to timeout while it is copied"
            ));
        }
        if table.columns.iter().any(|column| column.cql_type == "counter") {
            let table = table.qualified_name();
            messages.push(format!(
                "{table} has counters, which are set to the source's values even where the target's are newer"
            ));
        }
    }
    messages
}

fn format_short_grace_warning(table: &Table) -> String {
    format!(
        "{} keeps tombstones for only {} s, so a row deleted during the copy could reappear: raise its \
         gc_grace_seconds to {SAFE_GRACE_SECONDS} (on ScyllaDB, with the tombstone_gc mode timeout)",
        table.qualified_name(),
        get_grace_seconds(table)
    )
}

fn get_grace_seconds(table: &Table) -> i32 {
    if has_tombstone_gc_mode(table, "immediate") { 0 } else { table.get_seconds_option("gc_grace_seconds") }
}

/// ScyllaDB keeps `tombstone_gc` as a serialized map among the table's extensions, which JSON shows in hex.
fn has_tombstone_gc_mode(table: &Table, mode: &str) -> bool {
    let mode: String = mode.bytes().map(|byte| format!("{byte:02x}")).collect();
    let setting = table.options.get("extensions").and_then(|extensions| extensions["tombstone_gc"].as_str());
    setting.is_some_and(|setting| setting.contains(&mode))
}

fn format_fields(user_type: &UserType) -> Vec<String> {
    user_type.field_names.iter().zip(&user_type.field_types).map(|(name, kind)| format!("{name} {kind}")).collect()
}

fn format_column_type(column: &Column) -> String {
    let suffix = match column.role {
        ColumnRole::PartitionKey => " partition key",
        ColumnRole::Clustering => &format!(" {}", column.clustering_order.to_lowercase()),
        ColumnRole::Static => " static",
        ColumnRole::Regular => "",
    };
    format!("{}{suffix}", column.cql_type)
}

fn format_primary_key(table: &Table) -> String {
    let key = table.columns.iter().filter(|column| column.role < ColumnRole::Static);
    format!(
        "({})",
        key.map(|column| format!("{} {}", column.name, format_column_type(column))).collect::<Vec<_>>().join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn immediate_tombstone_gc_overrides_grace_period() {
        let table = |mode: &str| -> Table {
            let extensions = serde_json::json!({"tombstone_gc": format!("0x01000000040000006d6f6465{mode}")});
            let row = serde_json::json!({
                "keyspace_name": "k", "table_name": "t", "id": "", "gc_grace_seconds": 864_000, "extensions": extensions
            });
            serde_json::from_value(row).unwrap()
        };
        assert_eq!(get_grace_seconds(&table("09000000696d6d656469617465")), 0);
        assert_eq!(get_grace_seconds(&table("0700000074696d656f7574")), 864_000);
    }
}
