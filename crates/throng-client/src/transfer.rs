//! Import and export.

use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use reqwest::Method;

use crate::{ChannelId, Client, Imported, Record, Result};

/// The bytes of an export. Chunk boundaries need not be line boundaries. An error ends the stream.
pub type Export = BoxStream<'static, Result<Bytes>>;

impl Client {
    /// Stores those of `records` that are missing. Together they must fit a body of 4 MiB.
    ///
    /// If a response is lost and the call is retried, `added` excludes the messages that the first attempt stored.
    pub async fn import(&self, records: &[Record]) -> Result<Imported> {
        let mut lines = Vec::new();
        for record in records {
            serde_json::to_writer(&mut lines, record).expect("serializing a record cannot fail");
            lines.push(b'\n');
        }
        self.import_lines(lines).await
    }

    /// Like [`Self::import`], for records that are already written as one JSON object a line.
    pub async fn import_lines(&self, lines: impl Into<Bytes>) -> Result<Imported> {
        self.request(Method::POST, "/v1/import").body("application/x-ndjson", lines.into()).fetch_json().await
    }

    /// Streams these channels, or every channel if none is named, as one [`Record`] a line.
    ///
    /// An export is complete only if its last line is a [`Record::End`]. An interrupted export is not resumed.
    pub async fn export(&self, channels: &[ChannelId]) -> Result<Export> {
        let query: Vec<_> = channels.iter().map(|channel| ("channel_id", channel)).collect();
        let response = self.request(Method::GET, "/v1/export").query(&query).open_stream().await?;
        let chunks = stream::try_unfold((self.clone(), response), |(client, mut response)| async move {
            Ok(client.next_chunk(&mut response).await?.map(|chunk| (chunk, (client, response))))
        });
        Ok(chunks.boxed())
    }
}
