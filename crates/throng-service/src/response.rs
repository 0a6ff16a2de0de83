//! Returns the result of a write from the task that commits it to its caller.

use throng_model::{Code, Error, Result};
use tokio::sync::oneshot;

pub(crate) type ResponseSender<T> = oneshot::Sender<Result<T>>;

/// Returns a sender, and a future of its value. The future fails if the sender is dropped, as by a panic.
pub(crate) fn create_response_channel<T>() -> (ResponseSender<T>, impl Future<Output = Result<T>>) {
    let (sender, receiver) = oneshot::channel();
    (sender, async { receiver.await.unwrap_or_else(|_| Err(Error::new(Code::Internal, "the request's task failed"))) })
}

/// Converts the error of a write of which a part may be committed, since `overloaded` means that it had no effect.
pub(crate) fn report_partial_write(error: Error) -> Error {
    if error.code != Code::Overloaded {
        return error;
    }
    Error::new(Code::Unavailable, "only a part of the request fit in --memory; repeat the request to finish it")
}
