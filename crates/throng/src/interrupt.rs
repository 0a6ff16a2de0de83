//! Cancels a command on a stop signal, so that its destructors run.

use anyhow::{Result, bail};

/// Runs `work`, but on Ctrl-C or SIGTERM drops it and fails.
pub(crate) async fn run_interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        // The handlers must be installed before `work` creates anything that needs cleanup.
        biased;
        signal = wait_for_stop_signal() => {
            signal?;
            bail!("interrupted")
        }
        result = work => result,
    }
}

#[cfg(unix)]
async fn wait_for_stop_signal() -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

#[cfg(not(unix))]
use tokio::signal::ctrl_c as wait_for_stop_signal;
