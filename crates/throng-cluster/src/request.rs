//! The two kinds of request: to the owner of a slot, and to a given node.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde::{Serialize, de::DeserializeOwned};
use throng_model::Result;

use crate::{memory::MemoryLimiter, ownership::OwnershipEpoch};

/// The maximum number of requests of one batch that run concurrently.
const MAX_CONCURRENCY: usize = 128;
/// The approximate memory of a request that waits for the store: its future, its query and the entry that it loads.
const RUNNING_REQUEST_BYTES: usize = 8 << 10;
/// The running requests of one batch use at most `1 / FREE_MEMORY_DIVISOR` of the free memory.
const FREE_MEMORY_DIVISOR: usize = 16;

/// A request that runs on the owner of its key's slot.
pub trait SlotRequest: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The component that handles it.
    type Handler: Send + Sync + 'static;
    /// The result of a successful request.
    type Response: Serialize + DeserializeOwned + Send + 'static;
    /// Its RPC name, which must be unique.
    const NAME: &str;
    /// Whether it may be resent when its response is lost.
    const READ_ONLY: bool = false;
    /// Its timeout, as a multiple of the request timeout.
    const TIMEOUT_MULTIPLIER: u32 = 1;

    /// The key that selects its slot.
    fn key(&self) -> &str;

    /// Runs the request on the slot's owner.
    fn handle(
        self,
        handler: &Arc<Self::Handler>,
        ownership: &Arc<OwnershipEpoch>,
    ) -> impl Future<Output = Result<Self::Response>> + Send;

    /// Runs `batch`, with a concurrency that fits in `limiter`, and returns the results in order.
    fn handle_batch(
        handler: &Arc<Self::Handler>,
        limiter: &MemoryLimiter,
        batch: Vec<(Self, Arc<OwnershipEpoch>)>,
    ) -> impl Future<Output = Vec<Result<Self::Response>>> + Send {
        let handle = move |(request, ownership): (Self, Arc<OwnershipEpoch>)| async move {
            request.handle(handler, &ownership).await
        };
        async move {
            let max_concurrency = limiter.free_bytes() / FREE_MEMORY_DIVISOR / RUNNING_REQUEST_BYTES;
            let concurrency = max_concurrency.min(batch.len()).clamp(1, MAX_CONCURRENCY);
            let _reservation = limiter.reserve_unchecked(concurrency * RUNNING_REQUEST_BYTES);
            stream::iter(batch).map(handle).buffered(concurrency).collect().await
        }
    }
}

/// A request that runs on a given node, whichever slots it owns.
pub trait NodeRequest: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {
    /// The component that handles it.
    type Handler: Send + Sync + 'static;
    /// The result of a successful request.
    type Response: Serialize + DeserializeOwned + Send + 'static;
    /// Its RPC name, which must be unique.
    const NAME: &str;

    /// Runs the request on the receiving node.
    fn handle(self, handler: &Arc<Self::Handler>) -> impl Future<Output = Result<Self::Response>> + Send;
}

/// Marks a request that peers can dispatch. Every send requires it. Implement it only with `register_requests!`.
#[diagnostic::on_unimplemented(note = "list `{Self}` in the `register_requests!` of its handler")]
pub trait Registered {}
