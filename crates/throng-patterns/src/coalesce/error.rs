//! The error of a shared run.

pub(super) type RunResult<V, E> = Result<V, RunError<E>>;

/// Why a shared run returned no value. Every caller of the run receives the same error, and the next call runs again.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RunError<E> {
    /// The run returned this error.
    #[error(transparent)]
    Failed(E),
    /// The run panicked, or the runtime that it was on shut down.
    #[error("the shared run panicked; the next call will run again")]
    Panicked,
}
