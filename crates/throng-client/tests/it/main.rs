//! Tests the client against a mock server, for failures that a real server cannot produce on demand.

mod events;
mod mock_server;
mod requests;
mod retries;
