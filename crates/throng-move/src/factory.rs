//! Opens the target of a move. The caller supplies it, so this crate depends on no store back end.

use std::sync::Arc;

use async_trait::async_trait;
use throng_model::Result;
use throng_store::Store;

/// Resolves the URL of a move's target. A URL can contain credentials, so no error may repeat it.
#[async_trait]
pub trait StoreFactory: Send + Sync + 'static {
    /// The canonical form of `url`, without credentials. Fails unless `url` names a multi-process store.
    fn get_name(&self, url: &str) -> Result<String>;

    /// Opens the store at `url`, and creates its tables if they are missing.
    async fn open(&self, url: &str) -> Result<Arc<dyn Store>>;
}
