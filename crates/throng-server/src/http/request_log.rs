//! The request log: failed requests, or all requests at the level `debug`.
//!
//! A line has the operation id, never the path or the body. It omits the detail of a 4xx, which may quote the request.

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::Mutex;
use throng_model::Error;

use crate::request_id::RequestId;

/// An overload fails thousands of requests per second, and logging each would make it worse.
const MAX_LINES_PER_SECOND: u32 = 50;

/// Client errors have a separate rate limit, so that they cannot suppress the lines of server errors.
pub(crate) struct RequestLog {
    client_errors: LogRateLimiter,
    server_errors: LogRateLimiter,
}

impl RequestLog {
    pub(crate) fn new() -> Self {
        Self { client_errors: LogRateLimiter::new(), server_errors: LogRateLimiter::new() }
    }

    pub(crate) fn record(
        &self,
        request_id: &RequestId,
        operation: &str,
        status: StatusCode,
        error: Option<&Error>,
        elapsed: Duration,
    ) {
        let is_server_error = status.is_server_error();
        let status = status.as_u16();
        let micros = elapsed.as_micros() as u64;
        // The console polls `get_move`, whose 404 is the normal response when there is no move.
        let error = error.filter(|_| (operation, status) != ("get_move", 404));
        match error {
            Some(Error { code, detail }) if is_server_error && self.server_errors.try_acquire() => {
                tracing::warn!(%request_id, operation, status, %code, detail, micros, "request failed");
            }
            Some(Error { code, .. }) if !is_server_error && self.client_errors.try_acquire() => {
                tracing::info!(%request_id, operation, status, %code, micros, "request rejected");
            }
            _ => tracing::debug!(%request_id, operation, status, micros, "request completed"),
        }
    }
}

/// Allows [`MAX_LINES_PER_SECOND`] lines in each second.
struct LogRateLimiter(Mutex<LogWindow>);

/// The current one-second window.
struct LogWindow {
    start_time: Instant,
    line_count: u32,
}

impl LogRateLimiter {
    fn new() -> Self {
        Self(Mutex::new(LogWindow { start_time: Instant::now(), line_count: 0 }))
    }

    fn try_acquire(&self) -> bool {
        let mut window = self.0.lock();
        if window.start_time.elapsed() >= Duration::from_secs(1) {
            *window = LogWindow { start_time: Instant::now(), line_count: 0 };
        }
        window.line_count += 1;
        window.line_count <= MAX_LINES_PER_SECOND
    }
}
