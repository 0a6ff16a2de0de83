//! Opens real stores, and supplies the target of a move.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use throng_model::Result;
use throng_service::{SCHEMA, StoreFactory};
use throng_store::Store;
use throng_store_cql::CqlStore;
use throng_store_embedded::EmbeddedStore;

pub(crate) fn open_embedded_store(data_directory: &Path) -> Arc<dyn Store> {
    Arc::new(EmbeddedStore::open(data_directory, &SCHEMA, 32 << 20).unwrap())
}

pub(crate) async fn open_cql_store(url: &str) -> Arc<dyn Store> {
    Arc::new(CqlStore::open(&url.parse().unwrap(), &SCHEMA, &Default::default()).await.unwrap())
}

/// A factory for URLs that are already canonical.
pub(crate) enum TestStoreFactory {
    /// Returns this store for every URL.
    Fixed(Arc<dyn Store>),
    /// Opens the keyspace that the URL names.
    Cql,
}

#[async_trait]
impl StoreFactory for TestStoreFactory {
    fn get_name(&self, url: &str) -> Result<String> {
        Ok(url.into())
    }

    async fn open(&self, url: &str) -> Result<Arc<dyn Store>> {
        Ok(match self {
            Self::Fixed(store) => store.clone(),
            Self::Cql => open_cql_store(url).await,
        })
    }
}
