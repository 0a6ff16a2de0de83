//! Plain HTTP and JSON, with no retries, so that a test sees exactly what any caller would.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, header::HeaderMap};
use serde_json::Value;

use super::wait::TIMEOUT;

/// Returns a random name that starts with `kind`.
pub(crate) fn generate_name(kind: &str) -> String {
    format!("{kind}-{:016x}", fastrand::u64(..))
}

/// Percent-encodes `text` as one path segment.
pub(crate) fn encode_segment(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// Returns the string field `name` of each object in `list`.
#[track_caller]
pub(crate) fn collect_field(list: &Value, name: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[name].as_str().unwrap().to_owned()).collect()
}

#[derive(Clone)]
pub(crate) struct Api {
    url: String,
    client: Client,
    headers: HeaderMap,
}

impl Api {
    pub(crate) fn new(url: &str) -> Self {
        Self::with_client(url, Client::builder().tls_certs_only([]))
    }

    pub(crate) fn with_client(url: &str, client: ClientBuilder) -> Self {
        let client = client.no_proxy().retry(reqwest::retry::never()).read_timeout(TIMEOUT).build().unwrap();
        Self { url: url.into(), client, headers: HeaderMap::new() }
    }

    /// The same server, with this header on every request.
    pub(crate) fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.insert(name, value.parse().unwrap());
        api
    }

    pub(crate) fn with_key(&self, key: &str) -> Self {
        self.with_header("authorization", &format!("Bearer {key}"))
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).headers(self.headers.clone())
    }

    pub(crate) async fn get(&self, path: &str) -> Response {
        Response::fetch(self.request(Method::GET, path)).await
    }

    pub(crate) async fn put(&self, path: &str) -> Response {
        Response::fetch(self.request(Method::PUT, path)).await
    }

    pub(crate) async fn delete(&self, path: &str) -> Response {
        Response::fetch(self.request(Method::DELETE, path)).await
    }

    pub(crate) async fn post(&self, path: &str, body: impl ToString) -> Response {
        Response::fetch(self.request(Method::POST, path).body(body.to_string())).await
    }

    pub(crate) async fn patch(&self, path: &str, body: impl ToString) -> Response {
        Response::fetch(self.request(Method::PATCH, path).body(body.to_string())).await
    }

    pub(crate) async fn import(&self, records: impl IntoIterator<Item = Value>) -> Response {
        self.post("/v1/import", records.into_iter().map(|record| format!("{record}\n")).collect::<String>()).await
    }

    /// Follows `next_cursor`, and returns the items under `name` in every page. `path` must have a query string.
    pub(crate) async fn list_all(&self, path: &str, name: &str) -> Value {
        let mut items = Vec::new();
        let mut next = path.to_owned();
        loop {
            let part = self.get(&next).await.expect_status(200);
            items.extend_from_slice(part[name].as_array().unwrap());
            let Some(cursor) = part["next_cursor"].as_str() else { return items.into() };
            next = format!("{path}&cursor={cursor}");
        }
    }

    /// The sum of the series in `/metrics` that begin with `series`.
    pub(crate) async fn get_metric(&self, series: &str) -> f64 {
        let page = self.get("/metrics").await;
        let lines = page.expect_text().lines().filter(|line| line.starts_with(series));
        let values = lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap());
        values.reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("no series {series}"))
    }
}

pub(crate) struct Response {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
}

impl Response {
    pub(crate) async fn fetch(request: RequestBuilder) -> Self {
        Self::try_fetch(request).await.unwrap()
    }

    pub(crate) async fn try_fetch(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        Ok(Self { status, headers, body: response.bytes().await?.into() })
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// Asserts status 200 and returns the body, so that no assertion about it can pass on an error body.
    #[track_caller]
    pub(crate) fn expect_text(&self) -> &str {
        assert_eq!(self.status, 200, "{:.500}", self.text());
        self.text()
    }

    #[track_caller]
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("no {name} in {:?}", self.headers)).to_str().unwrap()
    }

    /// Asserts `status`, and returns the JSON body, or null if there is none.
    #[track_caller]
    pub(crate) fn expect_status(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{:.500}", self.text());
        if self.body.is_empty() { Value::Null } else { serde_json::from_slice(&self.body).unwrap() }
    }

    /// Asserts a problem response whose detail contains `expected_text`, and returns its code.
    #[track_caller]
    pub(crate) fn expect_problem(&self, status: u16, expected_text: &str) -> String {
        let problem = self.expect_status(status);
        assert_eq!(self.header("content-type"), "application/problem+json");
        assert_eq!(problem["status"], status);
        assert!(problem["detail"].as_str().unwrap().contains(expected_text), "{expected_text} is not in {problem}");
        problem["code"].as_str().unwrap().into()
    }
}
