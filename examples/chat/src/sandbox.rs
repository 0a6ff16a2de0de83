//! An in-process Throng on a temporary data directory, so that the example starts with one command.

use std::sync::Arc;

use anyhow::Result;
use tempfile::TempDir;
use throng_server::{Options, Server};
use throng_service::{Config, SCHEMA};
use throng_store_embedded::EmbeddedStore;

pub(crate) struct Sandbox {
    server: Server,
    _data_directory: TempDir,
}

impl Sandbox {
    pub(crate) async fn start() -> Result<Self> {
        let data_directory = TempDir::with_prefix("throng-chat-")?;
        let store = Arc::new(EmbeddedStore::open(&data_directory, &SCHEMA, 256 << 20)?);
        let server = Server::bind(Options::default())?.serve(store, Config::default()).await?;
        Ok(Self { server, _data_directory: data_directory })
    }

    pub(crate) fn url(&self) -> &str {
        self.server.url()
    }

    pub(crate) async fn stop(self) {
        self.server.shutdown().await;
    }
}
