//! Migrates the server to another database.

use reqwest::Method;

use crate::{Client, MoveStatus, Result, StartMove};

impl Client {
    /// Starts to move the server to the keyspace at `to`, unless that move is in progress or complete.
    pub async fn start_move(&self, to: &str) -> Result<MoveStatus> {
        self.request(Method::POST, "/v1/move").json(&StartMove { to: to.into() }).fetch_json().await
    }

    /// Reads the status of the move. If there is none, the error is [`Code::NotFound`](crate::Code::NotFound).
    pub async fn move_status(&self) -> Result<MoveStatus> {
        self.request(Method::GET, "/v1/move").fetch_json().await
    }

    /// Aborts a move before its cutover. The server keeps its current store.
    pub async fn abort_move(&self) -> Result<()> {
        self.request(Method::DELETE, "/v1/move").execute().await
    }
}
