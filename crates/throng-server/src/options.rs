//! Server options and startup errors.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

/// The default is an ephemeral port on loopback, with no key and no TLS.
#[derive(Clone)]
pub struct Options {
    /// The address to listen on. Any but a loopback address needs a key.
    pub listen: SocketAddr,
    /// The `host:port` at which other nodes reach this one, if not the address that it listens on.
    pub advertise: Option<String>,
    /// A key with the scope `admin`.
    pub api_key: Option<String>,
    /// A file with a scope and a key on each line, which is reloaded when it changes.
    pub keys_file: Option<PathBuf>,
    /// Enables TLS, for clients and between nodes.
    pub tls: Option<TlsFiles>,
    /// The maximum of concurrent connections. The limit on open files may lower it.
    pub max_connections: usize,
    /// Closes a connection that starts no request and sends no bytes for this long. Half of it is the timeout for
    /// reading a request body.
    pub idle_timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            advertise: None,
            api_key: None,
            keys_file: None,
            tls: None,
            max_connections: 65_536,
            idle_timeout: Duration::from_secs(60),
        }
    }
}

/// The PEM files that TLS needs.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// This node's certificate chain, its own certificate first.
    pub cert: PathBuf,
    /// That certificate's private key.
    pub key: PathBuf,
    /// The CA certificates for verifying other nodes, instead of the system's trust store.
    pub ca: Option<PathBuf>,
}

/// A startup error. No message contains a key.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The listen address is not a loopback address, and no key is set.
    #[error(
        "other machines can reach {0}, so it needs a key: set THRONG_API_KEY or --keys-file, or listen on 127.0.0.1"
    )]
    NeedsKey(SocketAddr),
    /// The key is not a valid header value.
    #[error("THRONG_API_KEY must be printable ASCII without spaces; `openssl rand -hex 32` generates a valid key")]
    MalformedKey,
    /// A keys file or a PEM file cannot be used.
    #[error("cannot use {} as {role}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// The purpose of the file.
        role: &'static str,
        /// The read or parse error.
        cause: String,
    },
    /// The system's certificate authorities cannot be loaded.
    #[error("cannot load the system's certificate authorities ({0}): set --tls-ca to the cluster's CA certificate")]
    Authorities(rustls::Error),
    /// The address is in use, or is not local.
    #[error(
        "cannot listen on {address}: {cause}; stop the process on that port, or choose another address with --listen"
    )]
    Listen {
        /// The address.
        address: SocketAddr,
        /// The error from the operating system.
        cause: io::Error,
    },
    /// The advertised address has no port, or its IP address is unspecified.
    #[error("other nodes cannot reach this one at `{0}`: set --advertise to a HOST:PORT of this machine that they can")]
    Advertise(String),
    /// The service did not start.
    #[error(transparent)]
    Service(#[from] throng_model::Error),
}
