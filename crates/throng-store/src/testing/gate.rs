//! Blocks calls at a chosen point.

use tokio::sync::watch;

/// A barrier at which calls wait while it is held. It is initially released.
#[derive(Debug, Default)]
pub struct Gate {
    held: watch::Sender<bool>,
    waiting: watch::Sender<usize>,
}

impl Gate {
    /// Makes calls wait here.
    pub fn hold(&self) {
        self.held.send_if_modified(|held| !std::mem::replace(held, true));
    }

    /// Unblocks every waiting call.
    pub fn release(&self) {
        self.held.send_replace(false);
    }

    /// The number of waiting calls.
    pub fn waiting_count(&self) -> usize {
        *self.waiting.borrow()
    }

    /// Waits until at least `call_count` calls are waiting.
    pub async fn wait_for_calls(&self, call_count: usize) {
        let _ = self.waiting.subscribe().wait_for(|&waiting| waiting >= call_count).await;
    }

    pub(super) async fn wait_until_released(&self) {
        if *self.held.borrow() {
            // A release counts even if the gate is held again before this call is polled.
            let mut held = self.held.subscribe();
            self.waiting.send_modify(|waiting| *waiting += 1);
            let _waiting = WaitGuard(self);
            if *held.borrow_and_update() {
                let _ = held.changed().await;
            }
        }
    }
}

struct WaitGuard<'a>(&'a Gate);

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        self.0.waiting.send_modify(|waiting| *waiting -= 1);
    }
}
