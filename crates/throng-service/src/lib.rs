//! Throng's application logic, independent of any transport. [`Service`] is the entry point.
//!
//! Imports point one way, from the top of this table to the bottom:
//!
//! | Module | Responsibility |
//! |---|---|
//! | `node` | Builds the components and registers them with the cluster. |
//! | `api` | Validates a call and splits it into requests, each for one channel or one user. |
//! | `metrics` | Collects the components' counters for Prometheus and for other nodes. |
//! | `jobs` | Runs the durable background jobs: channel purges and user erasures. |
//! | `page_router` | Coalesces forwarded page reads, and caches pages for `max_stale`. |
//! | `read_state` | Caches and writes memberships and read cursors. |
//! | `channel` | Caches a channel's state, serves its reads, and commits its writes through a single writer. |
//! | `history` | Reads and removes stored messages and their index rows. |
//! | `erasure` | Fences the writes of users who are being erased, and looks up those who were. |
//! | `events` | Buffers change events and streams them to subscribers. |
//! | `schema`, `json`, `cache`, `config`, `fingerprint`, `hot_channels`, `response` | Tables, encoders and data structures. |
//!
//! `throng-cluster` routes each request to the node that owns its slot, and makes writes durable. `throng-move` migrates
//! a running cluster to another store.

mod api;
mod cache;
mod channel;
mod config;
mod erasure;
mod events;
mod fingerprint;
mod history;
mod hot_channels;
mod jobs;
mod json;
mod metrics;
mod node;
mod page_router;
mod read_state;
mod response;
mod schema;

pub use api::Service;
pub use channel::{ChannelWrite, PageBody, commands, commands::SendResponse};
pub use config::{Config, Tuning};
pub use events::{EventEncoder, EventFrame, JsonLinesEncoder};
pub use json::EncodedJson;
pub use metrics::NodeStatus;
pub use page_router::PageResponse;
pub use schema::SCHEMA;
pub use throng_cluster::{MemoryLimiter, MemoryLimiters, PeerConfig, PeerError, PeerTransport, Reservation};
pub use throng_move::StoreFactory;
