//! The Rust client for Throng: one typed method for each call of the HTTP API.
//!
//! ```no_run
//! use throng_client::{Client, PageQuery, SendMessage};
//!
//! # async fn example() -> throng_client::Result<()> {
//! let client = Client::new("http://127.0.0.1:7470")?;
//! let general = "general".parse()?;
//!
//! let sent = client.send(&general, SendMessage::new("ada".parse()?, "hi")).await?;
//! let page = client.page(&general, &PageQuery::default()).await?;
//! assert_eq!(page.messages[0], sent);
//! # Ok(())
//! # }
//! ```
//!
//! # Retries
//!
//! A call that fails with a transient error is retried for up to [`Builder::retry_for`], with exponential backoff and
//! jitter. A delay is never shorter than the server's `Retry-After`.
//!
//! | Failure | Retried calls |
//! |---|---|
//! | The request had no effect: no connection, or [`Code::Overloaded`] | every call |
//! | The outcome is unknown: a lost response, [`Code::Timeout`], [`Code::Unavailable`] | idempotent calls |
//! | The server rejected the request | none |
//!
//! Every call is idempotent except [`Client::edit`] with `if_version`, and [`Client::delete_channel`]. [`Client::send`]
//! is idempotent because it gives each message a nonce.
//!
//! # Modules
//!
//! - `builder`: a server's address, key and certificate.
//! - `messages`, `channels`, `users`, `transfer`, `store_migration`, `status`: the calls.
//! - `events` and `sse`: the event stream, and its wire format.
//! - `request` and `retry`: one request, and its retry policy.
//!
//! Everything in [`throng_model`] is exported from here too. Its `Error` is named [`ApiError`].

mod builder;
mod channels;
mod error;
mod events;
mod messages;
mod request;
mod retry;
mod sse;
mod status;
mod store_migration;
mod transfer;
mod users;

pub use builder::{Builder, Client};
pub use error::{Error, Result};
pub use events::Events;
pub use sse::{SseDecoder, SseFrame};
pub use throng_model::{self as model, Error as ApiError, *};
pub use transfer::Export;
