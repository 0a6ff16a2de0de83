//! Throng's HTTP server. It translates between HTTP and [`throng_service::Service`], and has no domain logic.
//!
//! ```no_run
//! # async fn run(store: std::sync::Arc<dyn throng_store::Store>) -> Result<(), throng_server::StartError> {
//! use throng_server::{Options, Server};
//!
//! let server = Server::bind(Options::default())?.serve(store, throng_service::Config::default()).await?;
//! println!("{}/v1/channels", server.url());
//! server.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! Each module imports only from those listed after it:
//!
//! - `server` starts and stops the components.
//! - `dispatcher` runs each request through routing, authentication, its handler, the metrics and the log.
//! - `routes` has one handler for each operation, and serves the files of the console.
//! - `openapi` builds the published document from the handlers' declarations.
//! - `http` has the route table, authentication, extractors, bodies, errors and page encoding.
//! - `transport` accepts connections, bounds their number and lifetime, and sends RPCs to other nodes.
//! - `metrics`, `request_id` and `options` import no other module.

mod dispatcher;
mod http;
mod metrics;
mod openapi;
mod options;
mod request_id;
mod routes;
mod server;
mod transport;

pub use options::{Options, StartError, TlsFiles};
pub use server::{Listener, Server};
