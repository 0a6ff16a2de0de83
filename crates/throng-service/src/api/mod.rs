//! The methods of [`Service`]. Each validates its input, and splits it into requests to the owners of channels and users.
//!
//! `service` defines the type and sends those requests. Each other file adds the methods for one part of the API.

mod channels;
mod events;
mod export;
mod import;
mod lifecycle;
mod list_progress;
mod members;
mod messages;
mod nodes;
mod page_batch;
mod pages;
mod read_states;
mod service;
mod store_migration;
mod users;

pub use service::Service;
