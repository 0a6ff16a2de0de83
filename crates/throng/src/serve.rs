//! `throng serve`: opens the store, serves it, and shuts down gracefully on a signal.

mod config_file;
mod location;
mod memory;
mod settings;

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use throng_server::{Options, Server, TlsFiles};
use throng_service::Config;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::info;

use self::location::{CqlStoreFactory, Location};
use self::memory::MemoryBudget;
pub(crate) use self::{config_file::with_defaults_from, settings::Settings};

pub(crate) async fn run(settings: Settings) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    let server = tokio::select! {
        server = start_server(settings) => server?,
        () = signals.next() => bail!("stopped by a signal before it had started"),
    };
    tokio::select! {
        () = signals.next() => info!("stopping"),
        error = server.service().wait_for_failure() => return Err(error).context("fatal error"),
    }
    tokio::select! {
        () = server.shutdown() => info!("stopped"),
        () = signals.next() => bail!("stopped at once by a second signal"),
    }
    Ok(())
}

async fn start_server(settings: Settings) -> Result<Server> {
    let location: Location = settings.store.parse().context("--store")?;
    let memory = MemoryBudget::new(settings.memory, &location)?;
    memory::configure_allocator(settings.memory);
    let tls = match (settings.tls_cert, settings.tls_key, settings.tls_ca) {
        (Some(cert), Some(key), ca) => Some(TlsFiles { cert, key, ca }),
        (None, None, None) => None,
        _ => bail!("TLS needs both --tls-cert and --tls-key"),
    };
    let listener = Server::bind(Options {
        listen: resolve_listen_address(&settings.listen)?,
        advertise: settings.advertise,
        api_key: settings.api_key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()),
        keys_file: settings.keys_file,
        tls,
        max_connections: settings.max_connections.get(),
        idle_timeout: settings.idle_timeout,
    })?;
    let cql = throng_cql::Settings {
        user: settings.cql_user,
        password: settings.cql_password,
        tls_ca: settings.cql_tls_ca,
        tls_cert: settings.cql_tls_cert,
        tls_key: settings.cql_tls_key,
        datacenter: settings.cql_datacenter,
        consistency: None,
    };
    let target_cql = throng_cql::Settings {
        // A target's credentials are in its URL: this store's password is not sent to another host.
        user: None,
        password: None,
        tls_ca: settings.move_tls_ca.or(cql.tls_ca.clone()),
        datacenter: settings.move_datacenter.or(cql.datacenter.clone()),
        ..cql.clone()
    };
    let store = location.open_store(memory.store_bytes, &cql).await?;
    let config = Config {
        confirm_move: settings.confirm_move,
        store_factory: Some(Arc::new(CqlStoreFactory(target_cql))),
        memory: memory.service_bytes,
        timeout: settings.timeout,
        ack_write_behind: settings.ack_write_behind,
        ..Config::default()
    };
    let server = listener.serve(store, config).await?;
    info!(url = %server.url(), store = %location, memory = %settings.memory, "listening");
    Ok(server)
}

fn resolve_listen_address(listen: &str) -> Result<SocketAddr> {
    let address = listen.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    address.ok_or_else(|| anyhow!("--listen is `{listen}`; it must be a HOST:PORT such as 127.0.0.1:7470"))
}

/// SIGTERM, and Ctrl-C.
struct StopSignals(Signal, Signal);

impl StopSignals {
    fn listen() -> Result<Self> {
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
