//! TCP, TLS and HTTP connections: inbound from clients and peers, and outbound to peers.

pub(crate) mod acceptor;
pub(crate) mod connection;
pub(crate) mod peer_client;
pub(crate) mod read_buffer;
pub(crate) mod tls;
mod tracked_stream;
