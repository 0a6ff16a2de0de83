//! Starts `throng serve` and calls it.
//!
//! A test of the API's behaviour is an `async fn(Api)` named in [`on_both_stores!`], and shares its server with the
//! others, so it uses channels and users of its own. A test that stops or configures a server starts its own [`Node`]
//! on a [`Store`].

mod api;
mod channel;
mod command;
mod events;
mod keyspace;
mod node;
mod server;
mod shared;
mod store;
mod wait;

pub(crate) use self::{
    api::{Api, Response, collect_field, encode_segment, generate_name},
    channel::Channel,
    command::{CommandOutput, TempDirectory},
    keyspace::Keyspace,
    node::{Node, build_serve_command, build_throng_command, expect_startup_failure},
    server::{Server, start_mock_server},
    shared::{SHARED_CQL, SHARED_EMBEDDED, on_both_stores},
    store::Store,
    wait::{TIMEOUT, wait_until},
};
