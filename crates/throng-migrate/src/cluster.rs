//! A connection to one cluster. It throttles and retries every request.

use std::time::Duration;

use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::errors::ExecutionError;
use scylla::statement::prepared::PreparedStatement;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use throng_cql::{CqlUrl, Settings};
use throng_patterns::{Backoff, Throttle};

use crate::request_error::{RequestError, RequestErrorKind};
use crate::{Error, Side};

const MAX_REQUESTS_PER_NODE: usize = 64;
const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(25);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

/// A keyspace or table, with its connection settings.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// The hosts, the keyspace and optionally a table.
    pub url: CqlUrl,
    /// Login, TLS, datacenter and consistency.
    pub settings: Settings,
}

impl Endpoint {
    /// An endpoint with the default settings.
    pub fn new(url: CqlUrl) -> Self {
        Self { url, settings: Settings::default() }
    }
}

pub(crate) struct Cluster {
    pub(crate) side: Side,
    pub(crate) session: Session,
    pub(crate) keyspace: String,
    /// Page reads have their own throttle, because their latency is much higher than that of small requests.
    pub(crate) page_throttle: Throttle,
    pub(crate) request_throttle: Throttle,
    retry_timeout: Duration,
}

impl Cluster {
    pub(crate) async fn connect(side: Side, endpoint: &Endpoint, retry_timeout: Duration) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct SystemLocalRow {
            partitioner: String,
        }
        // The driver needs only the replication, and cannot parse every type's name.
        let without_full_metadata = |builder: SessionBuilder| builder.fetch_full_schema_metadata(false);
        let session = throng_cql::connect_with(&endpoint.url, &endpoint.settings, without_full_metadata).await;
        let session = session.map_err(|cause| Error::Connect { side, cause })?;
        let max_concurrency = MAX_REQUESTS_PER_NODE * session.get_cluster_state().get_nodes_info().len();
        let cluster = Self {
            side,
            session,
            keyspace: endpoint.url.keyspace().to_owned(),
            page_throttle: Throttle::new(max_concurrency, Duration::from_millis(500)),
            request_throttle: Throttle::new(max_concurrency, Duration::from_millis(50)),
            retry_timeout,
        };
        let local: Vec<SystemLocalRow> = cluster.select("SELECT JSON partitioner FROM system.local").await?;
        match local.into_iter().find(|local| !local.partitioner.ends_with("Murmur3Partitioner")) {
            Some(SystemLocalRow { partitioner }) => Err(Error::Partitioner { side, partitioner }),
            None => Ok(cluster),
        }
    }

    pub(crate) fn get_cluster_name(&self) -> String {
        self.session.get_cluster_state().cluster_name().to_owned()
    }

    pub(crate) fn node_count(&self) -> usize {
        self.session.get_cluster_state().get_nodes_info().len()
    }

    /// Compares host ids: two clusters may share a name, and one cluster may have many addresses.
    pub(crate) fn is_same_cluster(&self, other: &Self) -> bool {
        let (own_state, other_state) = (self.session.get_cluster_state(), other.session.get_cluster_state());
        own_state.get_nodes_info().iter().any(|node| other_state.get_node_by_host_id(node.host_id).is_some())
    }

    pub(crate) fn create_backoff(&self) -> Backoff {
        Backoff::new(INITIAL_RETRY_DELAY, MAX_RETRY_DELAY).with_timeout(self.retry_timeout)
    }

    /// Sends `request` once, after `throttle` admits it.
    pub(crate) async fn send_once<T, F>(
        &self,
        throttle: &Throttle,
        request: impl FnOnce() -> F,
    ) -> Result<T, RequestError>
    where
        F: Future<Output = Result<T, ExecutionError>>,
    {
        let permit = throttle.admit().await;
        let result = request().await.map_err(|error| RequestError::from_execution_error(self.side, &error));
        match &result {
            Ok(_) => permit.record_success(),
            Err(RequestError { kind: RequestErrorKind::Transient | RequestErrorKind::TooExpensive, .. }) => {
                permit.record_overload()
            }
            Err(_) => {}
        }
        result
    }

    /// Sends a small, idempotent `request`, and retries it until it succeeds or `retry_timeout` elapses.
    pub(crate) async fn send_with_retries<T, F>(&self, request: impl Fn() -> F) -> Result<T, RequestError>
    where
        F: Future<Output = Result<T, ExecutionError>>,
    {
        let mut backoff = self.create_backoff();
        loop {
            match self.send_once(&self.request_throttle, &request).await {
                Err(RequestError { kind: RequestErrorKind::Transient | RequestErrorKind::TooExpensive, .. })
                    if backoff.wait().await => {}
                result => return result,
            }
        }
    }

    pub(crate) async fn prepare(&self, statement: &str) -> Result<PreparedStatement, Error> {
        self.prepare_if_valid(statement).await?.map_err(|cause| self.new_statement_error(statement, cause))
    }

    /// The inner error is the server's reason for rejecting `statement` as invalid.
    pub(crate) async fn prepare_if_valid(&self, statement: &str) -> Result<Result<PreparedStatement, String>, Error> {
        self.separate_rejection(
            statement,
            self.send_with_retries(|| async { Ok(self.session.prepare(statement).await?) }).await,
        )
    }

    pub(crate) async fn execute(&self, statement: &str) -> Result<(), Error> {
        self.execute_if_valid(statement).await?.map_err(|cause| self.new_statement_error(statement, cause))
    }

    /// The inner error is the server's reason for rejecting `statement` as invalid.
    pub(crate) async fn execute_if_valid(&self, statement: &str) -> Result<Result<(), String>, Error> {
        self.separate_rejection(
            statement,
            self.send_with_retries(|| self.session.query_unpaged(statement, ())).await.map(drop),
        )
    }

    /// Runs a `SELECT JSON` statement. JSON tolerates system tables whose columns differ between server versions.
    pub(crate) async fn select<T: DeserializeOwned>(&self, statement: &str) -> Result<Vec<T>, Error> {
        let result = self.send_with_retries(|| self.session.query_unpaged(statement, ())).await;
        let result = result.map_err(|error| self.new_statement_error(statement, error.cause))?;
        let parse = || -> Result<_, Box<dyn std::error::Error>> {
            result.into_rows_result()?.rows::<(&str,)>()?.map(|row| Ok(serde_json::from_str(row?.0)?)).collect()
        };
        parse().map_err(|cause| self.new_statement_error(statement, cause.to_string()))
    }

    fn separate_rejection<T>(
        &self,
        statement: &str,
        result: Result<T, RequestError>,
    ) -> Result<Result<T, String>, Error> {
        match result {
            Err(error) if error.kind != RequestErrorKind::Rejected => {
                Err(self.new_statement_error(statement, error.cause))
            }
            result => Ok(result.map_err(|error| error.cause)),
        }
    }

    fn new_statement_error(&self, statement: &str, cause: String) -> Error {
        Error::Statement { side: self.side, statement: statement.to_owned(), cause }
    }
}
