//! The prepared statements that write one table. Their number is independent of the rows' nulls and timestamps.

use scylla::statement::prepared::PreparedStatement;
use throng_cql::quote_identifier;

use crate::Error;
use crate::cluster::Cluster;
use crate::rows::{ColumnKind, TableLayout};

pub(super) struct Statement {
    pub(super) prepared: PreparedStatement,
    pub(super) markers: &'static [Marker],
}

/// The values that a group of consecutive bind markers receives.
#[derive(Clone, Copy)]
pub(super) enum Marker {
    Key,
    Values,
    Time,
    Ttl,
}

const INSERT: &[Marker] = &[Marker::Key, Marker::Values, Marker::Time, Marker::Ttl];
const UPDATE: &[Marker] = &[Marker::Time, Marker::Ttl, Marker::Values, Marker::Key];
const DELETE: &[Marker] = &[Marker::Values, Marker::Time, Marker::Key];
const COUNTER_UPDATE: &[Marker] = &[Marker::Values, Marker::Key];

pub(super) struct Statements {
    /// A counter table has none.
    pub(super) insert: Option<Statement>,
    pub(super) rows: ScalarStatement,
    pub(super) statics: ScalarStatement,
    /// One for each of the layout's columns.
    pub(super) columns: Vec<ColumnStatements>,
}

/// The scalar columns of a row or of a partition. They are bound together, with those that have no cell left unset.
pub(super) struct ScalarStatement {
    pub(super) columns: Vec<usize>,
    pub(super) update: Option<Statement>,
}

/// Elements are added and never assigned, since assigning a whole collection writes a tombstone too.
#[expect(clippy::large_enum_variant, reason = "there is one for each column, not for each row")]
pub(super) enum ColumnStatements {
    Scalar,
    Counter {
        add: Statement,
    },
    SetOrMap {
        add: Statement,
    },
    List {
        append: Statement,
        prepend: Statement,
        remove: Statement,
    },
    /// One for each field: Cassandra mishandles a field that is left unset.
    UserType {
        fields: Vec<Statement>,
    },
}

impl Statements {
    pub(super) async fn prepare(target: &Cluster, layout: &TableLayout) -> Result<Self, Error> {
        let (table, key_len) = (&layout.table, layout.key.len());
        let mut columns = Vec::new();
        for (index, column) in layout.columns.iter().enumerate() {
            let (name, key_len) =
                (&column.quoted, if index < layout.static_len { layout.partition_len } else { key_len });
            let (update, key) = (|set| update(target, layout, key_len, set), layout.build_key_condition(key_len));
            let add = format!("{name} = {name} + ?");
            columns.push(match &column.kind {
                ColumnKind::Scalar => ColumnStatements::Scalar,
                ColumnKind::Counter => ColumnStatements::Counter {
                    add: prepare(target, format!("UPDATE {table} SET {add} WHERE {key}"), COUNTER_UPDATE).await?,
                },
                ColumnKind::Set | ColumnKind::Map => ColumnStatements::SetOrMap { add: update(add).await? },
                ColumnKind::List => ColumnStatements::List {
                    append: update(add).await?,
                    prepend: update(format!("{name} = ? + {name}")).await?,
                    remove: prepare(
                        target,
                        format!("DELETE {name}[?] FROM {table} USING TIMESTAMP ? WHERE {key}"),
                        DELETE,
                    )
                    .await?,
                },
                ColumnKind::UserType(names) => {
                    let mut fields = Vec::new();
                    for field in names {
                        fields.push(update(format!("{name}.{} = ?", quote_identifier(field))).await?);
                    }
                    ColumnStatements::UserType { fields }
                }
            });
        }
        let statics = ScalarStatement::prepare(target, layout, 0..layout.static_len, layout.partition_len).await?;
        let rows = ScalarStatement::prepare(target, layout, layout.static_len..layout.columns.len(), key_len).await?;

        let mut names = layout.key.clone();
        names.extend(rows.columns.iter().map(|&column| layout.columns[column].quoted.clone()));
        let (markers, names) = (vec!["?"; names.len()].join(", "), names.join(", "));
        let insert = format!("INSERT INTO {table} ({names}) VALUES ({markers}) USING TIMESTAMP ? AND TTL ?");
        let insert = if layout.has_counters() { None } else { Some(prepare(target, insert, INSERT).await?) };
        Ok(Self { insert, rows, statics, columns })
    }
}

impl ScalarStatement {
    async fn prepare(
        target: &Cluster,
        layout: &TableLayout,
        column_range: std::ops::Range<usize>,
        key_len: usize,
    ) -> Result<Self, Error> {
        let columns: Vec<_> =
            column_range.filter(|&column| layout.columns[column].kind == ColumnKind::Scalar).collect();
        let set: Vec<_> = columns.iter().map(|&column| format!("{} = ?", layout.columns[column].quoted)).collect();
        let update = if set.is_empty() { None } else { Some(update(target, layout, key_len, set.join(", ")).await?) };
        Ok(Self { columns, update })
    }
}

async fn update(target: &Cluster, layout: &TableLayout, key_len: usize, set: String) -> Result<Statement, Error> {
    let (table, key) = (&layout.table, layout.build_key_condition(key_len));
    prepare(target, format!("UPDATE {table} USING TIMESTAMP ? AND TTL ? SET {set} WHERE {key}"), UPDATE).await
}

async fn prepare(target: &Cluster, statement: String, markers: &'static [Marker]) -> Result<Statement, Error> {
    Ok(Statement { prepared: target.prepare(&statement).await?, markers })
}
