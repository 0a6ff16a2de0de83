//! Raw HTTP/1.1 for the requests that are measured. `Client` would retry them, which hides errors, and would spend
//! longer parsing a page than the server spends serving it.

use std::{cell::Cell, env, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use http_body_util::BodyExt;
use hyper::{
    Method, Request, Uri,
    body::{Bytes, Incoming},
    client::conn::http1::{self, SendRequest},
    header::{AUTHORIZATION, HOST, HeaderMap},
};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use rustls_platform_verifier::ConfigVerifierExt;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

/// How long a connection attempt, a response or an event may take before it counts as an error.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Opens connections to one server.
pub(super) struct Connector {
    host: String,
    port: u16,
    /// The path prefix in the server's URL, as a reverse proxy may require.
    prefix: String,
    headers: HeaderMap,
    tls: Option<TlsConnector>,
    request_count: Cell<u64>,
}

impl Connector {
    pub(super) fn new(url: &str, ca_path: Option<&Path>) -> Result<Self> {
        let url: Uri = url.parse()?;
        let authority = url.authority().context("the --server URL has no host")?;
        let mut headers = HeaderMap::from_iter([(HOST, authority.as_str().try_into()?)]);
        if let Some(key) = env::var("THRONG_API_KEY").ok().filter(|key| !key.is_empty()) {
            headers.insert(AUTHORIZATION, format!("Bearer {key}").try_into()?);
        }
        let tls = (url.scheme_str() == Some("https")).then(|| create_tls_connector(ca_path)).transpose()?;
        Ok(Self {
            host: authority.host().trim_matches(['[', ']']).into(),
            port: authority.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 }),
            prefix: url.path().trim_end_matches('/').into(),
            headers,
            tls,
            request_count: Cell::new(0),
        })
    }

    pub(super) async fn connect(&self) -> Result<Connection<'_>> {
        let sender = async { timeout(REQUEST_TIMEOUT, self.open_socket()).await? }.await;
        let sender = sender.with_context(|| format!("cannot connect to {}:{}", self.host, self.port))?;
        Ok(Connection { connector: self, sender })
    }

    /// The number of requests sent on all connections.
    pub(super) fn request_count(&self) -> u64 {
        self.request_count.get()
    }

    async fn open_socket(&self) -> Result<SendRequest<String>> {
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        socket.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => handshake(tls.connect(ServerName::try_from(self.host.clone())?, socket).await?).await,
            None => handshake(socket).await,
        }
    }
}

fn create_tls_connector(ca_path: Option<&Path>) -> Result<TlsConnector> {
    let Some(path) = ca_path else { return Ok(Arc::new(ClientConfig::with_platform_verifier()?).into()) };
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(path)? {
        roots.add(certificate?)?;
    }
    let builder =
        ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
}

async fn handshake(socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<SendRequest<String>> {
    let (sender, driver) = http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(driver);
    Ok(sender)
}

/// Makes one request at a time, and reconnects if the server closed the connection. A status other than 2xx is an
/// error that downcasts to `StatusCode`.
pub(super) struct Connection<'a> {
    connector: &'a Connector,
    sender: SendRequest<String>,
}

impl Connection<'_> {
    pub(super) async fn get(&mut self, path: &str) -> Result<Bytes> {
        self.fetch_body(Method::GET, path, String::new()).await
    }

    pub(super) async fn put(&mut self, path: &str) -> Result<()> {
        self.fetch_body(Method::PUT, path, String::new()).await.map(drop)
    }

    pub(super) async fn post(&mut self, path: &str, body: String) -> Result<()> {
        self.fetch_body(Method::POST, path, body).await.map(drop)
    }

    /// Returns the body once the response headers have arrived.
    pub(super) async fn open_stream(&mut self, path: &str) -> Result<Incoming> {
        timeout(REQUEST_TIMEOUT, self.send_request(Method::GET, path, String::new())).await?
    }

    async fn fetch_body(&mut self, method: Method, path: &str, body: String) -> Result<Bytes> {
        timeout(REQUEST_TIMEOUT, async { Ok(self.send_request(method, path, body).await?.collect().await?.to_bytes()) })
            .await?
    }

    async fn send_request(&mut self, method: Method, path: &str, body: String) -> Result<Incoming> {
        if self.sender.ready().await.is_err() {
            self.sender = Box::pin(self.connector.open_socket()).await?;
        }
        let mut request = Request::builder().method(method).uri([&self.connector.prefix, path].concat()).body(body)?;
        *request.headers_mut() = self.connector.headers.clone();
        self.connector.request_count.update(|request_count| request_count + 1);
        let (head, body) = self.sender.send_request(request).await?.into_parts();
        if !head.status.is_success() {
            let problem = body.collect().await?.to_bytes();
            let problem: String =
                String::from_utf8_lossy(&problem).replace(char::is_control, " ").chars().take(300).collect();
            return Err(anyhow!(problem).context(head.status));
        }
        Ok(body)
    }
}
