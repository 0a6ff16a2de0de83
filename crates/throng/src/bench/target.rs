//! The server that is measured, and the channels that a run creates on it.

use std::{fmt::Write, iter, mem};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use throng_client::{AddMembers, ChannelId, Client, MessageId, UserId, limits};
use throng_service::NodeStatus;

use super::{connection::Connector, corpus::Corpus, latency::Measurement, local_server::LocalServer, report::Report};
use crate::remote::Remote;

/// How many users write the messages of a run.
const AUTHOR_COUNT: u64 = 100;
/// A body that has reached this size is sent.
const IMPORT_BODY_BYTES: usize = 1 << 20;
const MAX_CONCURRENT_REQUESTS: usize = 8;

pub(super) struct Target {
    /// For setting up, which is not measured.
    pub(super) client: Client,
    pub(super) connector: Connector,
    pub(super) corpus: Corpus,
    local_server: Option<LocalServer>,
    /// The random prefix of this run's channel and user ids, which avoids collisions with existing ones.
    prefix: String,
    channels: Vec<ChannelId>,
}

/// The id of a channel's message after [`Target::import_messages`], counting from 0. These are times in 2022.
pub(super) fn get_message_id(number: u64) -> MessageId {
    MessageId(10_u64.pow(18) + (number << 22))
}

/// The path of the messages of any channel, whatever its id.
pub(super) fn format_messages_path(channel: &ChannelId) -> String {
    format!("/v1/channels/{}/messages", utf8_percent_encode(channel, NON_ALPHANUMERIC))
}

impl Target {
    pub(super) async fn connect(remote: &Remote, corpus: Corpus) -> Result<Self> {
        let client = remote.create_client_builder()?.build()?;
        client.health().await?;
        let connector = Connector::new(client.server(), remote.server_ca.as_deref())?;
        let prefix = "bench-".chars().chain(iter::repeat_with(fastrand::alphanumeric).take(8)).collect();
        Ok(Self { client, connector, corpus, local_server: None, prefix, channels: Vec::new() })
    }

    pub(super) async fn start_local(corpus: Corpus) -> Result<Self> {
        let local_server = LocalServer::start().await?;
        let target = Self::connect(&Remote { server: Some(local_server.url.clone()), server_ca: None }, corpus).await?;
        Ok(Self { local_server: Some(local_server), ..target })
    }

    /// Restarts a local server to empty its caches. Returns a description of the cache state for the summary.
    pub(super) async fn restart_if_local(&mut self) -> Result<&'static str> {
        let Some(local_server) = &mut self.local_server else { return Ok("on a running server") };
        local_server.restart().await?;
        (self.client, self.connector) = (Client::new(&local_server.url)?, Connector::new(&local_server.url, None)?);
        Ok("from cold")
    }

    /// A new channel, which [`Self::clean_up`] deletes. Its id, like a user's, needs no escaping in a path or in JSON.
    pub(super) fn create_channel(&mut self) -> ChannelId {
        let channel = ChannelId::trusted(&format!("{}-c{}", self.prefix, self.channels.len()));
        self.channels.push(channel.clone());
        channel
    }

    pub(super) fn create_channels(&mut self, count: u64) -> Vec<ChannelId> {
        (0..count).map(|_| self.create_channel()).collect()
    }

    pub(super) fn get_user_id(&self, number: u64) -> UserId {
        UserId::trusted(&format!("{}-u{number}", self.prefix))
    }

    pub(super) fn get_author_id(&self, number: u64) -> UserId {
        UserId::trusted(&format!("{}-a{}", self.prefix, number % AUTHOR_COUNT))
    }

    /// Imports `messages` messages into each of `channels`.
    pub(super) async fn import_messages(&self, channels: &[ChannelId], messages: u64) -> Result<()> {
        let total = channels.len() as u64 * messages;
        let mut lines = String::new();
        for line in 0..total {
            let channel = &channels[(line / messages) as usize];
            let id = get_message_id(line % messages);
            let author = self.get_author_id(line);
            let content = self.corpus.choose_content();
            writeln!(
                lines,
                r#"{{"type":"message","channel_id":"{channel}","id":"{id}","author_id":"{author}","content":{content}}}"#
            )?;
            if lines.len() >= IMPORT_BODY_BYTES || line + 1 == total {
                self.client
                    .import_lines(mem::take(&mut lines))
                    .await
                    .context("cannot import the benchmark's messages")?;
            }
        }
        Ok(())
    }

    /// Makes the first `users` users members of each channel, with everything up to `last_read_id` read.
    pub(super) async fn add_members(&self, channels: &[ChannelId], users: u64, last_read_id: MessageId) -> Result<()> {
        let batches = (0..users).step_by(limits::BATCH_ITEMS).flat_map(|first| iter::repeat(first).zip(channels));
        let join = async |(first, channel)| {
            let user_ids = (first..users).take(limits::BATCH_ITEMS).map(|user| self.get_user_id(user)).collect();
            self.client.add_members(channel, &AddMembers { user_ids, last_read_id: Some(last_read_id) }).await
        };
        Ok(stream::iter(batches).map(Ok).try_for_each_concurrent(MAX_CONCURRENT_REQUESTS, join).await?)
    }

    /// Runs the loads, and counts the store calls during them.
    pub(super) async fn measure(
        &self,
        summary: String,
        loads: impl Future<Output = Result<Vec<Measurement>>>,
    ) -> Result<Report> {
        let (reads_before, writes_before) = self.get_store_call_counts().await?;
        let requests_before = self.connector.request_count();
        let loads = loads.await?;
        let requests = self.connector.request_count() - requests_before;
        let (reads, writes) = self.get_store_call_counts().await?;
        let (store_reads, store_writes) = (reads.checked_sub(reads_before).zip(writes.checked_sub(writes_before)))
            .context(
                "a node restarted or left during the run, which reset the store counters; run the benchmark again",
            )?;
        let [store_reads_per_request, store_writes_per_request] =
            [store_reads, store_writes].map(|calls| calls as f64 / requests as f64);
        Ok(Report {
            summary,
            loads,
            requests,
            store_reads,
            store_writes,
            store_reads_per_request,
            store_writes_per_request,
        })
    }

    /// The sums of every node's counters. `/metrics` has only one node's, and that may not be the channel's owner.
    async fn get_store_call_counts(&self) -> Result<(u64, u64)> {
        #[derive(Deserialize)]
        struct Cluster {
            nodes: Vec<NodeStatus>,
        }

        let response = self
            .connector
            .connect()
            .await?
            .get("/v1/nodes")
            .await
            .context("cannot read the store counters from /v1/nodes")?;
        let Cluster { nodes } = serde_json::from_slice(&response)?;
        Ok((nodes.iter().map(|node| node.store_reads).sum(), nodes.iter().map(|node| node.store_writes).sum()))
    }

    pub(super) async fn clean_up(&mut self, keep_channels: bool) -> Result<()> {
        if let Some(local_server) = &mut self.local_server {
            return local_server.kill().await;
        }
        if keep_channels {
            return Ok(());
        }
        let delete = |channel| self.client.delete_channel(channel);
        let deleted =
            stream::iter(&self.channels).map(Ok).try_for_each_concurrent(MAX_CONCURRENT_REQUESTS, delete).await;
        deleted.with_context(|| format!("channels named {}-* may be left on the server", self.prefix))
    }
}
