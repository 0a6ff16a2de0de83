//! Registers: rows that only lightweight transactions change.

use scylla::serialize::row::SerializeRow;
use scylla::value::Row;
use throng_cql::quote_identifier;
use throng_store::{Column, ColumnType, Error, Order, Register, Result, Table};

use crate::client::{Client, convert_response_error};

pub(crate) static TABLE: Table = Table {
    name: "registers",
    id: 0,
    partition: &[Column { name: "name", kind: ColumnType::Text }],
    clustering: &[],
    order: Order::Ascending,
    values: &[Column { name: "version", kind: ColumnType::U64 }, Column { name: "value", kind: ColumnType::Text }],
    ttl: None,
};

fn format_table_name(client: &Client) -> String {
    format!("{}.{}", quote_identifier(&client.keyspace), TABLE.name)
}

/// A swap succeeds only after a quorum has committed it, so a plain quorum read sees it without contending with swaps.
pub(crate) async fn read_register(client: &Client, name: &str) -> Result<Register> {
    let select =
        client.prepare(format!("SELECT version, value FROM {} WHERE name = ?", format_table_name(client))).await?;
    let response = client.send_unlimited(client.session.execute_unpaged(&select, (name,))).await?;
    let rows = response.into_rows_result().map_err(convert_response_error(TABLE.name))?;
    let row = rows.maybe_first_row::<(i64, String)>().map_err(convert_response_error(TABLE.name))?;
    Ok(row.map(|(version, value)| Register { version: version as u64, value }).unwrap_or_default())
}

pub(crate) async fn list_registers(client: &Client, limit: usize) -> Result<Vec<(String, Register)>> {
    let select =
        client.prepare(format!("SELECT name, version, value FROM {} LIMIT ?", format_table_name(client))).await?;
    let limit = i32::try_from(limit).unwrap_or(i32::MAX);
    let response = client.send(client.session.execute_unpaged(&select, (limit,))).await?;
    let rows = response.into_rows_result().map_err(convert_response_error(TABLE.name))?;
    let rows = rows.rows::<(String, i64, String)>().map_err(convert_response_error(TABLE.name))?;
    rows.map(|row| {
        let (name, version, value) = row.map_err(convert_response_error(TABLE.name))?;
        Ok((name, Register { version: version as u64, value }))
    })
    .collect()
}

pub(crate) async fn compare_and_swap(client: &Client, name: &str, expected: &Register, value: &str) -> Result<bool> {
    let table = format_table_name(client);
    let version = expected.version as i64;
    if version == 0 {
        let insert = format!("INSERT INTO {table} (name, version, value) VALUES (?, 1, ?) IF NOT EXISTS");
        return execute_conditional(client, insert, (name, value)).await;
    }
    let update = format!("UPDATE {table} SET version = ?, value = ? WHERE name = ? IF version = ? AND value = ?");
    execute_conditional(client, update, (version + 1, value, name, version, &expected.value)).await
}

pub(crate) async fn remove_register(client: &Client, name: &str, expected: &Register) -> Result<bool> {
    let delete = format!("DELETE FROM {} WHERE name = ? IF version = ? AND value = ?", format_table_name(client));
    execute_conditional(client, delete, (name, expected.version as i64, &expected.value)).await
}

/// Executes a lightweight transaction, and returns its `[applied]` column.
async fn execute_conditional(client: &Client, text: String, values: impl SerializeRow) -> Result<bool> {
    let mut statement = client.prepare(text).await?;
    // A retry of a statement that was applied would report that it was not.
    statement.set_is_idempotent(false);
    let response = client.send_unlimited(client.session.execute_unpaged(&statement, values)).await?;
    // Servers differ in the columns that follow `[applied]`.
    let row = response.into_rows_result().ok().and_then(|rows| rows.first_row::<Row>().ok());
    row.and_then(|row| row.columns.first()?.as_ref()?.as_boolean()).ok_or_else(|| {
        Error::corrupt("the response to a conditional write to table `registers` has no `[applied]` column")
    })
}
