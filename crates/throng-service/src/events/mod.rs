//! The event stream.
//!
//! Each node has one `ring` buffer of frames, bounded in bytes. The `bus` encodes an event into it once, and each
//! `subscriber` reads from its own offset, so a slow subscriber delays no other: when its offset is evicted, it
//! receives a `reset`. While a node has subscribers, `replication` copies the other nodes' events into its ring. The
//! transport chooses the format of a frame by providing an `encoder`.

mod bus;
mod cluster_listener;
mod encoder;
mod event;
mod replication;
mod ring;
mod subscriber;

pub(crate) use bus::EventBus;
pub use encoder::{EventEncoder, EventFrame, JsonLinesEncoder};
pub(crate) use event::ChangeEvent;

throng_cluster::register_requests!(EventBus { slot: [], node: [replication::FetchEvents] });
