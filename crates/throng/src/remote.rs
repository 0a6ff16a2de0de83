//! The arguments of every command that calls a running server.

use std::{env, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use throng_client::{Builder, Client, Code, Error};

const DEFAULT_SERVER: &str = "http://127.0.0.1:7470";

/// A server's address. Its key is read only from `THRONG_API_KEY`, because a flag would show in the process list.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Remote {
    /// The server's URL; its key, if it has one, goes in THRONG_API_KEY [default: http://127.0.0.1:7470]
    #[arg(long, env = "THRONG_SERVER", value_name = "URL")]
    pub(crate) server: Option<String>,

    /// A PEM file of the certificate authorities to trust for an https:// server, instead of the system's
    #[arg(long, env = "THRONG_SERVER_CA", value_name = "FILE")]
    pub(crate) server_ca: Option<PathBuf>,
}

impl Remote {
    /// Returns a client builder for this server, to which a command can add its timeouts.
    pub(crate) fn create_client_builder(&self) -> Result<Builder> {
        let mut builder = Client::builder(self.server.as_deref().unwrap_or(DEFAULT_SERVER));
        if let Some(key) = env::var("THRONG_API_KEY").ok().filter(|key| !key.is_empty()) {
            builder = builder.api_key(key);
        }
        if let Some(path) = &self.server_ca {
            builder =
                builder.ca_certificate(fs::read(path).with_context(|| format!("cannot read {}", path.display()))?);
        }
        Ok(builder)
    }

    /// Connects for a long job. A wrong address fails immediately; later requests are retried through a server restart.
    pub(crate) async fn connect(&self) -> Result<Client> {
        let client = self.create_client_builder()?.retry_for(Duration::from_secs(60)).build()?;
        client.health().await?;
        Ok(client)
    }
}

/// Formats `error` with its causes. A 401 names `THRONG_API_KEY`, where the server's message names a header.
pub(crate) fn describe_error(error: &anyhow::Error) -> String {
    match error.downcast_ref().and_then(Error::code) {
        Some(Code::Unauthorized) => "the server requires a valid API key; set THRONG_API_KEY".into(),
        _ => format!("{error:#}"),
    }
}
