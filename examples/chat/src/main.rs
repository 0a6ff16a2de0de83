//! A small chat on Throng. The browser calls this backend, which authorizes each request and calls Throng.
//!
//! - `routes` serves the page, and translates a user's actions into calls to Throng.
//! - `live` forwards Throng's events to a browser.
//! - `sandbox` runs a temporary Throng when none is given.

mod channel;
mod error;
mod live;
mod routes;
mod sandbox;

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use clap::Parser;
use throng_client::Client;
use tokio::net::TcpListener;

use crate::sandbox::Sandbox;

/// A small chat on Throng
#[derive(Parser)]
struct Args {
    /// The port to listen on, or 0 for a free one
    #[arg(long, default_value_t = 7480)]
    port: u16,
    /// A running Throng [default: a temporary one, in this process]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// That server's key
    #[arg(long, env = "THRONG_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args { port, server, api_key } = Args::parse();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    if let Some(server) = server {
        let builder = api_key.into_iter().fold(Client::builder(server), |builder, key| builder.api_key(key));
        return serve(listener, builder.build()?).await;
    }
    let sandbox = Sandbox::start().await?;
    let result = serve(listener, Client::new(sandbox.url())?).await;
    sandbox.stop().await;
    result
}

async fn serve(listener: TcpListener, throng: Client) -> Result<()> {
    throng.ready().await?;
    println!("Chat at http://{}", listener.local_addr()?);
    println!("Throng's console is at {}", throng.server());
    tokio::select! {
        served = axum::serve(listener, routes::build_router(throng)) => Ok(served?),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}
