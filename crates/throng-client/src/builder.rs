//! A server's address, key and certificate.

use std::{fmt, net::IpAddr, sync::Arc, time::Duration};

use reqwest::{
    Certificate, Url,
    header::{AUTHORIZATION, HeaderMap, HeaderValue},
    redirect,
};

use crate::{Error, Result, limits};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The last attempt of a send must start well within `NONCE_WINDOW`.
const MAX_RETRY_PERIOD: Duration = Duration::from_secs(limits::NONCE_WINDOW.as_secs() / 2);

/// A pool of connections to one server, or to any node of a cluster. Clones share it.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) http: reqwest::Client,
    /// The base URL, without a trailing slash.
    pub(crate) server: Arc<str>,
    pub(crate) timeout: Duration,
    pub(crate) retry_for: Duration,
}

impl Client {
    /// A client of the server at a URL such as `http://127.0.0.1:7470`. It connects when it is first used.
    pub fn new(server: impl Into<String>) -> Result<Self> {
        Self::builder(server).build()
    }

    /// A builder, for a client with an API key, a CA certificate or other timeouts.
    pub fn builder(server: impl Into<String>) -> Builder {
        Builder {
            server: server.into(),
            api_key: None,
            ca_pem: None,
            timeout: Duration::from_secs(30),
            retry_for: Duration::from_secs(10),
        }
    }

    /// The server's URL, without a trailing slash.
    pub fn server(&self) -> &str {
        &self.server
    }
}

/// The settings of a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    server: String,
    api_key: Option<String>,
    ca_pem: Option<Vec<u8>>,
    timeout: Duration,
    retry_for: Duration,
}

impl Builder {
    /// The key to send with every request.
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self { api_key: Some(key.into()), ..self }
    }

    /// Trusts the certificate authorities in `pem` instead of the system's.
    pub fn ca_certificate(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { ca_pem: Some(pem.into()), ..self }
    }

    /// The timeout of one attempt; 30 seconds by default. For a stream, it covers only the response headers.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long after its start a call may be retried: 10 seconds by default, and at most 5 minutes. Zero disables
    /// retries.
    pub fn retry_for(self, period: Duration) -> Self {
        Self { retry_for: period.min(MAX_RETRY_PERIOD), ..self }
    }

    /// Validates the settings. It does not connect.
    pub fn build(self) -> Result<Client> {
        let url = parse_server_url(&self.server)?;
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("throng-client/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            // Following a redirect would turn a write into a read that looks like a success.
            .redirect(redirect::Policy::none());
        if is_loopback(&url) {
            http = http.no_proxy();
        }
        if let Some(key) = &self.api_key {
            let mut bearer = HeaderValue::try_from(format!("Bearer {key}"))
                .map_err(|_| Error::Setting("the API key must not contain control characters".into()))?;
            bearer.set_sensitive(true);
            http = http.default_headers(HeaderMap::from_iter([(AUTHORIZATION, bearer)]));
        }
        if let Some(pem) = &self.ca_pem {
            let authorities = Certificate::from_pem_bundle(pem).ok().filter(|certificates| !certificates.is_empty());
            http = http.tls_certs_only(authorities.ok_or(Error::Setting("the CA certificate is not PEM".into()))?);
        } else if url.scheme() == "http" {
            // The system's certificates are slow to load, and a small container has none.
            http = http.tls_certs_only([]);
        }
        let http = http.build().map_err(|error| Error::Setting(format!("cannot set up TLS: {error:?}")))?;
        let server = url.as_str().trim_end_matches('/').into();
        Ok(Client { http, server, timeout: self.timeout, retry_for: self.retry_for })
    }
}

/// Omits the API key.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Builder").field("server", &self.server).finish_non_exhaustive()
    }
}

fn parse_server_url(text: &str) -> Result<Url> {
    let problem = match Url::parse(text) {
        Ok(url) if !matches!(url.scheme(), "http" | "https") => "must begin with http:// or https://",
        Ok(url) if !url.username().is_empty() || url.password().is_some() => "must not contain a user or a password",
        Ok(url) if url.query().is_some() || url.fragment().is_some() => "must not contain a `?` or a `#`",
        Ok(url) => return Ok(url),
        Err(_) => "is not a URL",
    };
    Err(Error::Setting(format!("the server's address {problem}; expected a URL such as http://127.0.0.1:7470")))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}
