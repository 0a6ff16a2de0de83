//! Durable background jobs: the purge of a deleted channel, and the erasure of a user.
//!
//! A `job` is a stored row until it finishes. The owner of its subject's slot runs it in short, idempotent steps
//! (`purge_step`, `erasure_step`), and stores a checkpoint after each. The `scheduler` runs the steps on a small worker
//! pool, and resumes the jobs of newly acquired slots. `purge` and `erasure` hold the requests that create jobs.

mod erasure;
mod erasure_fence;
mod erasure_step;
mod fence_gc;
mod job;
mod purge;
mod purge_barrier;
mod purge_step;
mod runner;
mod scheduler;

pub(crate) use erasure::{BeginErasure, GetErasureStatus};
use erasure_fence::{ReleaseErasureFence, SetErasureFence};
pub(crate) use purge::DeleteChannel;
pub(crate) use runner::{JobDependencies, JobRunner};

throng_cluster::register_requests!(JobRunner {
    slot: [DeleteChannel, BeginErasure, GetErasureStatus],
    node: [SetErasureFence, ReleaseErasureFence]
});
