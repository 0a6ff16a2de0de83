//! Sends requests to the cluster, with a timeout and a concurrency limit.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use scylla::client::session::Session;
use scylla::errors::{DbError, ExecutionError, RequestAttemptError};
use scylla::policies::retry::{RequestInfo, RetryDecision, RetryPolicy, RetrySession};
use scylla::statement::prepared::PreparedStatement;
use throng_cql::{CqlUrl, Settings};
use throng_store::{Error, Result};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use crate::concurrency::ConcurrencyLimiter;
use crate::error::OpenError;

/// The timeout of a request, including its wait for a permit.
const TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
/// A node that does not respond within this gets no requests until it reconnects. With `KEEPALIVE_INTERVAL` it is below
/// `TIMEOUT`, because preparing a statement waits for every node that is not known to be down.
const KEEPALIVE_TIMEOUT: Duration = Duration::from_millis(3500);

pub(crate) struct Client {
    pub(crate) session: Session,
    pub(crate) keyspace: String,
    /// Keyed by statement text. A schema has a bounded number of statements.
    prepared: Mutex<HashMap<String, Arc<OnceCell<PreparedStatement>>>>,
    limiter: ConcurrencyLimiter,
}

impl Client {
    pub(crate) async fn connect(url: &CqlUrl, settings: &Settings) -> Result<Self, OpenError> {
        let session = throng_cql::connect_with(url, settings, |builder| {
            let builder = builder.keepalive_interval(KEEPALIVE_INTERVAL).keepalive_timeout(KEEPALIVE_TIMEOUT);
            builder.schema_agreement_interval(Duration::from_millis(50))
        });
        let session = session.await?;
        let mut profile = session.get_default_execution_profile_handle().clone();
        let retry = Arc::new(RetryOnce::default());
        profile.map_to_another_profile(profile.pointee_to_builder().request_timeout(None).retry_policy(retry).build());
        let keyspace = url.keyspace().to_owned();
        let prepared = Mutex::default();
        Ok(Self { session, keyspace, prepared, limiter: ConcurrencyLimiter::new() })
    }

    /// Prepares `text` once, even for concurrent callers, and marks the statement as idempotent.
    pub(crate) async fn prepare(&self, text: String) -> Result<PreparedStatement> {
        let cell = self.prepared.lock().entry(text.clone()).or_default().clone();
        let prepare = cell.get_or_try_init(async || {
            self.session.prepare(text).await.map(|mut statement| {
                statement.set_is_idempotent(true);
                statement
            })
        });
        self.send_unlimited(prepare).await.cloned()
    }

    /// Sends `request` once a permit is free.
    pub(crate) async fn send<T>(&self, request: impl Future<Output = Result<T, ExecutionError>>) -> Result<T> {
        self.run_with_timeout(async {
            let response = self.limiter.run_request(request).await;
            response.ok_or_else(|| Error::Unavailable(Error::closed().to_string()))?.map_err(convert_execution_error)
        })
        .await
    }

    /// Sends `request` without a permit, so that a lease can be renewed under any load.
    pub(crate) async fn send_unlimited<T>(
        &self,
        request: impl Future<Output = Result<T, impl Into<ExecutionError>>>,
    ) -> Result<T> {
        self.run_with_timeout(async { request.await.map_err(|error| convert_execution_error(error.into())) }).await
    }

    async fn run_with_timeout<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        if self.limiter.is_closed() {
            return Err(Error::closed());
        }
        let response = timeout(TIMEOUT, request).await;
        response.map_err(|_| Error::Unavailable(format!("the cluster did not respond within {TIMEOUT:?}")))?
    }

    pub(crate) fn close(&self) {
        self.limiter.close();
    }
}

fn convert_execution_error(error: ExecutionError) -> Error {
    use DbError::{ConfigError, Invalid, SyntaxError, Unauthorized};
    match &error {
        ExecutionError::LastAttemptError(RequestAttemptError::DbError(
            ConfigError | Invalid | SyntaxError | Unauthorized,
            _,
        )) => Error::Rejected(error.to_string()),
        _ => Error::Unavailable(error.to_string()),
    }
}

/// Returns a function that converts the driver's error for an undecodable response from `table_name`.
pub(crate) fn convert_response_error<E: Display>(table_name: &str) -> impl FnOnce(E) -> Error {
    move |error| Error::corrupt(format!("a response cannot be decoded (table={table_name}): {error}"))
}

/// Retries on one other node if the first is unreachable. It never retries after a timeout or overload.
#[derive(Debug, Default)]
struct RetryOnce {
    retried: bool,
}

impl RetryPolicy for RetryOnce {
    fn new_session(&self) -> Box<dyn RetrySession> {
        Box::new(Self::default())
    }
}

impl RetrySession for RetryOnce {
    fn decide_should_retry(&mut self, request: RequestInfo) -> RetryDecision {
        let is_node_failure = match request.error {
            RequestAttemptError::BrokenConnectionError(_) => request.is_idempotent,
            RequestAttemptError::DbError(DbError::IsBootstrapping, _) => true,
            _ => false,
        };
        if is_node_failure && !std::mem::replace(&mut self.retried, true) {
            RetryDecision::RetryNextTarget(None)
        } else {
            RetryDecision::DontRetry
        }
    }

    fn reset(&mut self) {
        self.retried = false;
    }
}
