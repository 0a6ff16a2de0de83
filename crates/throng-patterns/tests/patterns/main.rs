//! The guarantees of the public API. Tests without threads run on paused time, so a `sleep` returns immediately and
//! advances the clock by exactly its duration.

mod backoff;
mod cache;
mod coalescer;
mod layer;
mod pool;
mod refresh_ahead;
mod refreshed;
mod source;
mod threads;
