//! The HTTP semantics that all routes share.

pub(crate) mod auth;
pub(crate) mod error;
pub(crate) mod origin_check;
pub(crate) mod page_encoding;
pub(crate) mod parameters;
pub(crate) mod request_body;
pub(crate) mod request_log;
pub(crate) mod response_body;
pub(crate) mod route_table;
pub(crate) mod sse;
