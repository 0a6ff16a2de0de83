//! Spawns a node's tasks, and ends them at shutdown.

use throng_model::{Code, Error};
use tokio::task::JoinHandle;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// The tasks of one node. Clones share them.
#[derive(Clone, Default)]
pub struct Tasks {
    /// The tasks that hold accepted writes. A shutdown waits for them.
    pub writers: TaskTracker,
    /// Cancels every background task.
    pub closed: CancellationToken,
}

impl Tasks {
    /// Creates an empty set of tasks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Spawns a `task` that a shutdown waits for.
    pub fn spawn_writer<F: Future<Output: Send + 'static> + Send + 'static>(&self, task: F) -> JoinHandle<F::Output> {
        self.writers.spawn(task)
    }

    /// Runs `task` until it completes or `closed` is cancelled.
    pub fn spawn_background(&self, task: impl Future<Output: Send> + Send + 'static) {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(task));
    }
}

/// The error of an operation that a shutdown interrupted.
pub fn new_shutdown_error() -> Error {
    Error::new(Code::Unavailable, "the server is shutting down")
}
