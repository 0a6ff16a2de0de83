//! Server startup and graceful shutdown.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use throng_service::{Config, PeerConfig, Service};
use throng_store::Store;
use tokio::{
    net::{TcpListener, TcpSocket},
    task::JoinHandle,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    dispatcher::RequestDispatcher,
    http::auth::ApiKeyStore,
    options::{Options, StartError},
    transport::{acceptor::Acceptor, peer_client::Http2PeerClient, tls},
};

/// Large, for bursts of connections. The kernel caps it at `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;
/// File descriptors reserved for the store, peers and excess connections.
const RESERVED_FILE_DESCRIPTORS: u64 = 2_048;
/// How long a shutdown waits for responses in progress, such as an export to a slow client.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// A running server. Dropping it closes its connections without transferring its slots: prefer [`Server::shutdown`].
pub struct Server {
    address: SocketAddr,
    url: String,
    dispatcher: Arc<RequestDispatcher>,
    acceptor: JoinHandle<()>,
    stop: DropGuard,
}

/// A port that is bound and not yet served. Binding comes first because it fails sooner than opening a store.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    keys: Option<Arc<ApiKeyStore>>,
    tls: Option<TlsAcceptor>,
    options: Options,
}

impl Server {
    /// Validates `options`, reads the files that they name and binds the port. Requires a Tokio runtime.
    pub fn bind(options: Options) -> Result<Listener, StartError> {
        let keys = ApiKeyStore::load(options.api_key.as_deref(), options.keys_file.as_deref())?.map(Arc::new);
        if keys.is_none() && !options.listen.ip().to_canonical().is_loopback() {
            return Err(StartError::NeedsKey(options.listen));
        }
        let tls = options.tls.as_ref().map(tls::build_acceptor).transpose()?;
        let (socket, address) =
            bind_socket(options.listen).map_err(|cause| StartError::Listen { address: options.listen, cause })?;
        let max_connections = fit_connections_to_file_limit(options.max_connections);
        Ok(Listener { socket, address, keys, tls, options: Options { max_connections, ..options } })
    }

    /// The address that was bound, with the real port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The base URL for clients, such as `http://127.0.0.1:7470`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The service behind the routes.
    pub fn service(&self) -> &Service {
        &self.dispatcher.service
    }

    /// Transfers this node's slots, completes every accepted request, and closes the store.
    pub async fn shutdown(self) {
        // The port stays open, because peers send requests here until they learn the new owners.
        self.dispatcher.start_draining();
        self.dispatcher.service.drain().await;
        drop(self.stop);
        if tokio::time::timeout(DRAIN_TIMEOUT, self.acceptor).await.is_err() {
            tracing::warn!("aborting responses that are incomplete after the drain timeout of {DRAIN_TIMEOUT:?}");
        }
        self.dispatcher.service.close().await;
    }
}

impl Listener {
    /// The address that was bound, with the real port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves `store`. On a store that several nodes use, it returns once this node has joined the cluster.
    pub async fn serve(self, store: Arc<dyn Store>, config: Config) -> Result<Server, StartError> {
        // A node on a data directory needs a peer address only for a move, which then reports the error.
        let peer_config = if store.capabilities().multi_process {
            Some(self.build_peer_config()?)
        } else {
            self.build_peer_config().ok()
        };
        let config = Config { event_encoder: Arc::new(crate::http::sse::SseEncoder), ..config };
        let service = Service::new(store, config, peer_config).await?;
        let Self { socket, address, keys, tls, options } = self;
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });

        let stop = CancellationToken::new();
        if let Some(keys) = &keys {
            tokio::spawn(stop.clone().run_until_cancelled_owned(Arc::clone(keys).watch_file()));
        }
        let dispatcher = Arc::new(RequestDispatcher::new(service, keys, options.idle_timeout / 2));
        let head_limiter = dispatcher.service.memory().unauthenticated.clone();
        let acceptor =
            Acceptor::new(Arc::clone(&dispatcher), Arc::clone(&dispatcher.metrics), head_limiter, tls, &options);
        let acceptor = tokio::spawn(acceptor.run(socket, stop.clone()));
        let server = Server { address, url, dispatcher, acceptor, stop: stop.drop_guard() };
        server.service().start().await?;
        Ok(server)
    }

    fn build_peer_config(&self) -> Result<PeerConfig, StartError> {
        let address = self.options.advertise.clone().unwrap_or_else(|| self.address.to_string());
        let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse().is_ok_and(|port: u16| port > 0));
        if !has_port || address.parse().is_ok_and(|address: SocketAddr| address.ip().is_unspecified()) {
            return Err(StartError::Advertise(address));
        }
        let tls = self.options.tls.as_ref().map(tls::build_connector).transpose()?;
        Ok(PeerConfig { address, peers: Arc::new(Http2PeerClient::new(tls)) })
    }
}

fn bind_socket(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let bound = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, bound))
}

/// Raises the limit on open files. Returns `max_connections`, lowered if the store would run out of descriptors.
fn fit_connections_to_file_limit(max_connections: usize) -> usize {
    let required_files = (max_connections as u64).saturating_add(RESERVED_FILE_DESCRIPTORS);
    match rlimit::increase_nofile_limit(required_files) {
        Ok(files) if files < required_files => {
            let connections = (files - RESERVED_FILE_DESCRIPTORS.min(files / 2)) as usize;
            tracing::info!(files, connections, "the limit on open files caps connections; `ulimit -Hn` raises it");
            connections.min(max_connections)
        }
        _ => max_connections,
    }
}
