//! Direct CQL access to a test's keyspace.

use scylla::client::session::Session;
use serde_json::Value;
use throng_cql::{CqlUrl, Settings, connect, create_keyspace_if_missing};

use super::store::Store;

pub(crate) struct Keyspace {
    session: Session,
    url: CqlUrl,
}

impl Keyspace {
    /// Connects to the keyspace of `store`, and creates it if it is missing.
    pub(crate) async fn open(store: &Store) -> Self {
        let url: CqlUrl = store.location().parse().unwrap();
        let session = connect(&url, &Settings::default()).await.unwrap();
        create_keyspace_if_missing(&session, url.keyspace()).await.unwrap();
        session.use_keyspace(url.keyspace(), true).await.unwrap();
        Self { session, url }
    }

    pub(crate) fn name(&self) -> &str {
        self.url.keyspace()
    }

    pub(crate) async fn execute(&self, statement: &str) {
        self.session.query_unpaged(statement, ()).await.unwrap_or_else(|error| panic!("{statement}: {error}"));
    }

    /// Returns the rows of `SELECT JSON {query}`.
    pub(crate) async fn select(&self, query: &str) -> Vec<Value> {
        let result = self.session.query_unpaged(format!("SELECT JSON {query}"), ()).await.unwrap();
        let result = result.into_rows_result().unwrap();
        result.rows::<(&str,)>().unwrap().map(|row| serde_json::from_str(row.unwrap().0).unwrap()).collect()
    }
}
