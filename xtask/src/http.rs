//! A blocking HTTP/1.1 client of one server, for setting up and for timing single requests.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ureq::Agent;
use ureq::http::{HeaderMap, Request};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Reuses its connection between requests. A status other than 2xx is an error.
pub(crate) struct Connection {
    agent: Agent,
    address: SocketAddr,
    last_headers: HeaderMap,
}

impl Connection {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self::with_timeout(address, DEFAULT_TIMEOUT)
    }

    /// `timeout` limits each request, from connecting to the end of the response body.
    pub(crate) fn with_timeout(address: SocketAddr, timeout: Duration) -> Self {
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        Self { agent: config.timeout_global(Some(timeout)).build().into(), address, last_headers: HeaderMap::new() }
    }

    pub(crate) fn get(&mut self, path: &str) -> Result<String> {
        self.send_request("GET", path, "")
    }

    pub(crate) fn post(&mut self, path: &str, body: &str) -> Result<String> {
        self.send_request("POST", path, body)
    }

    /// A header of the last response.
    pub(crate) fn get_response_header(&self, name: &str) -> Option<&str> {
        self.last_headers.get(name)?.to_str().ok()
    }

    pub(crate) fn send_request(&mut self, method: &str, path: &str, body: &str) -> Result<String> {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let response = match body {
            "" => self.agent.run(request.body(())?),
            body => self.agent.run(request.body(body)?),
        };
        let (head, body) = response.with_context(|| format!("{method} {path}"))?.into_parts();
        let text = body.into_with_config().read_to_string()?;
        ensure!(head.status.is_success(), "{method} {path}: {}: {text}", head.status);
        self.last_headers = head.headers;
        Ok(text)
    }
}
