//! A server's health, metrics and OpenAPI document.

use reqwest::Method;

use crate::{Client, Result, retry::RetryPolicy};

impl Client {
    /// Succeeds if the server is running. It is not retried.
    pub async fn health(&self) -> Result<()> {
        self.request(Method::GET, "/healthz").retry_policy(RetryPolicy::Never).execute().await
    }

    /// Succeeds if the server is ready for requests. It is not retried.
    pub async fn ready(&self) -> Result<()> {
        self.request(Method::GET, "/readyz").retry_policy(RetryPolicy::Never).execute().await
    }

    /// Reads this node's metrics, as Prometheus does.
    pub async fn metrics(&self) -> Result<String> {
        self.request(Method::GET, "/metrics").fetch_text().await
    }

    /// Reads the server's OpenAPI document.
    pub async fn openapi(&self) -> Result<serde_json::Value> {
        self.request(Method::GET, "/openapi.json").fetch_json().await
    }
}
