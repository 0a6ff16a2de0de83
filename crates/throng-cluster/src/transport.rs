//! The transport that carries RPC frames between nodes. The server implements it.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use throng_model::{Code, Error};

use crate::memory::MemoryLimiter;

/// How a node communicates with its peers.
#[derive(Clone)]
pub struct PeerConfig {
    /// The host and port at which the peers reach this node.
    pub address: String,
    /// The transport to the peers.
    pub peers: Arc<dyn PeerTransport>,
}

/// A transport between nodes.
#[async_trait]
pub trait PeerTransport: Send + Sync + 'static {
    /// Sends `secret` and `frame` to the node at `address`, and returns its response, charged to `limiter`.
    async fn call(
        &self,
        address: &str,
        secret: &str,
        frame: Bytes,
        limiter: &MemoryLimiter,
    ) -> Result<Bytes, PeerError>;
}

/// Why an RPC returned no response.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PeerError {
    /// The frame never reached the peer, so it is safe to resend.
    #[error("{0}")]
    NotSent(String),
    /// The peer may have executed the request.
    #[error("{0}")]
    OutcomeUnknown(String),
    /// This node or the peer had no memory for the frame. The peer did not execute the request.
    #[error("{0}")]
    Overloaded(Error),
    /// The peer executed the request, and this node had no memory for the response.
    #[error("{0}")]
    ResponseDiscarded(Error),
}

impl From<PeerError> for Error {
    fn from(error: PeerError) -> Self {
        match error {
            PeerError::Overloaded(error) => error,
            PeerError::ResponseDiscarded(_) => Self::new(
                Code::Unavailable,
                "the owner's response does not fit in --memory now; a write may have been committed",
            ),
            _ => Self::new(Code::Unavailable, format!("a peer did not respond: {error}")),
        }
    }
}
