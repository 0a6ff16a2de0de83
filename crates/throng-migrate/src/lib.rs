//! Copy and verify any CQL table between Cassandra or ScyllaDB clusters, keeping each cell's write time and TTL.
//!
//! ```no_run
//! use throng_migrate::{Endpoint, MigrateOptions, Migration, Progress};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let from = Endpoint::new("cql://old/chat".parse()?);
//! let to = Endpoint::new("cql://new/chat".parse()?);
//! let migration = Migration::prepare(&from, &to, MigrateOptions::default()).await?;
//! let report = migration.run(&Progress::default(), std::future::pending()).await?;
//! assert!(report.complete);
//! # Ok(()) }
//! ```
//!
//! The modules, from the top down:
//!
//! - `migrate` and `verify` are the two kinds of job. Both start from a `job`: two clusters and their table pairs.
//! - `schema` reads both schemas, reports mismatches, and creates missing objects.
//! - `scheduler` distributes a table's token ranges over the worker pool. `pending_ranges` tracks the unfinished
//!   ones, and `checkpoint` persists them.
//! - `rows` reads pages and splits them into cells without decoding values. `write` converts cells to statements.
//! - `cluster` sends every request under a concurrency limit, and `request_error` classifies failures.

mod checkpoint;
mod cluster;
mod error;
mod job;
mod job_shard;
mod migrate;
mod pending_ranges;
mod progress;
mod rate_limit;
mod request_error;
mod rows;
mod scheduler;
mod schema;
mod side;
mod verify;
mod write;

pub use cluster::Endpoint;
pub use error::Error;
pub use job::Limits;
pub use job_shard::{InvalidJobShard, JobShard};
pub use migrate::{MigrateOptions, MigrateReport, Migration, Plan, TableCopy};
pub use progress::{Progress, ProgressSnapshot};
pub use rate_limit::RateLimit;
pub use request_error::RangeFailure;
pub use side::Side;
pub use throng_store::TokenRange;
pub use verify::{DiffCounts, Difference, DifferenceKind, TableCheck, VerifyOptions, VerifyReport, verify};
pub use write::CopyCounts;
