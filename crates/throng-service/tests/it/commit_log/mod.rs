//! The commit log: its cost, crashes at each of its steps, late appends and unavailable partitions.

mod cost;
mod crashes;
mod late_appends;
mod partitions;
mod rollback;

use throng_model::PageQuery;
use throng_service::{SCHEMA, Service};
use throng_store::{Key, RangeQuery, Rows, Store, WriteBatch, testing::SimulatedCluster};

use crate::harness::{read_page, retry_transient_errors};

async fn read_table(store: &SimulatedCluster, table_name: &str) -> Rows {
    let table = SCHEMA.tables.iter().find(|table| table.name == table_name).unwrap();
    store.connect().read(RangeQuery::new(Key::new(table))).await.unwrap()
}

fn contains_text(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

/// The number of rows of the table `table_name` whose values contain `text`.
async fn count_rows_with_text(store: &SimulatedCluster, table_name: &str, text: &str) -> usize {
    read_table(store, table_name).await.raw().filter(|row| contains_text(row.value, text)).count()
}

fn get_table_name(batch: &WriteBatch) -> &'static str {
    SCHEMA.find_table(batch.changes().next().unwrap().key).unwrap().name
}

/// The contents of a channel, newest first.
async fn list_contents(service: &Service, channel: &str) -> Vec<String> {
    let query = PageQuery { limit: Some(100), ..PageQuery::default() };
    let page = retry_transient_errors(|| read_page(service, channel, query.clone())).await.unwrap();
    page.messages.into_iter().map(|message| message.content).collect()
}
