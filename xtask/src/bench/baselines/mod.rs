//! The programs that Throng is compared with, each with its own load generator.

pub(super) mod cassandra;
pub(super) mod go;
pub(super) mod nginx;
pub(super) mod postgres;
pub(super) mod redis;
pub(super) mod wrk;
