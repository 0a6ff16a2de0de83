//! The error of a job.

/// Why a job returned no result. With any error but `Panicked`, the job never started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum PoolError {
    /// The queue was full, and this job's key held at least its share of it.
    #[error("the pool's queue is full; try again later")]
    Full,
    /// The deadline passed while the job was queued.
    #[error("the job's deadline passed before a worker was free")]
    Expired,
    /// The job or the constructor of its worker's state panicked, or its runtime shut down.
    #[error("the job panicked; its worker's state will be rebuilt")]
    Panicked,
    /// The pool has been shut down.
    #[error("the pool is shut down")]
    Closed,
    /// A job submitted to its own pool, which deadlocks once every worker does so.
    #[error("a job cannot wait for its own pool; run the work inline, or use a second pool")]
    Reentrant,
}
