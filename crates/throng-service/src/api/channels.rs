//! Reads, lists and deletes channels.

use std::time::Duration;

use throng_cluster::{decode_rows, flatten_run_error};
use throng_model::{
    Channel, ChannelId, Cursor, HotChannels, ListQuery, Result,
    limits::{NAME_BYTES, PAGE_BYTES},
};
use throng_patterns::Refreshed;
use throng_store::Row;
use tokio::time::Instant;

use super::service::Service;
use crate::{
    channel::GetChannel,
    hot_channels::select_top_channels,
    jobs::DeleteChannel,
    json::{self, EncodedJson, JsonListWriter},
    metrics::GetNodeStatus,
    schema::ChannelRow,
};

const HOT_CHANNELS_REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The most channels that are read at once. Each can have 64 KiB of metadata.
const MAX_CHANNELS_PER_READ: usize = 128;

pub(super) struct ChannelIdPage {
    pub ids: Vec<ChannelId>,
    /// The id after which the scan continues, unless it reached the end.
    pub next: Option<ChannelId>,
}

impl Service {
    /// Returns a channel.
    pub async fn get_channel(&self, channel_id: ChannelId) -> Result<Channel> {
        self.call(GetChannel { channel_id }).await
    }

    /// Deletes a channel with its history and members. A background job removes their rows.
    pub async fn delete_channel(&self, channel_id: ChannelId) -> Result<()> {
        self.call(DeleteChannel { channel_id }).await
    }

    /// Lists the channels that are in use.
    pub async fn list_channels(&self, query: ListQuery) -> Result<EncodedJson> {
        let (limit, after) = query.resolve()?;
        self.run_with_lease(async {
            let start_time = Instant::now();
            let _reservation = self.memory.responses.reserve(limit * (size_of::<ChannelId>() + NAME_BYTES))?;
            let ChannelIdPage { ids, next } = self.scan_channel_ids(after, limit).await?;
            let mut list = JsonListWriter::new(&self.memory.responses, "channels");
            while list.len() < ids.len() {
                let chunk = ids[list.len()..].iter().take(list.get_fetch_count().min(MAX_CHANNELS_PER_READ));
                let requests = chunk.map(|channel_id| GetChannel { channel_id: channel_id.clone() }).collect();
                for channel in self.call_all::<GetChannel>(requests).await? {
                    list.push(|output| json::write_value(output, &channel))?;
                }
                if list.bytes() > PAGE_BYTES || start_time.elapsed() > self.cluster.timeout() / 2 {
                    break;
                }
            }
            let next = if list.len() < ids.len() { ids[..list.len()].last() } else { next.as_ref() };
            Ok(list.finish(next.map(Cursor::encode)))
        })
        .await
    }

    /// Returns the ids of up to `limit` channels past `after` that are in use. A scan over many deleted channels stops
    /// after a third of the timeout.
    pub(super) async fn scan_channel_ids(&self, mut after: Option<ChannelId>, limit: usize) -> Result<ChannelIdPage> {
        let deadline = Instant::now() + self.cluster.timeout() / 3;
        let row_limit = MAX_CHANNELS_PER_READ.min(limit + 16);
        let mut ids = Vec::new();
        loop {
            let after_key = after.as_deref().map(ChannelRow::key);
            let rows = self.run_with_lease(self.storage.scan(ChannelRow::TABLE, after_key, row_limit)).await?;
            for row in decode_rows::<ChannelRow>(&rows)? {
                if row.in_use && ids.len() == limit {
                    return Ok(ChannelIdPage { ids, next: after });
                }
                after = Some(ChannelId::trusted(row.channel_id));
                ids.extend(after.clone().filter(|_| row.in_use));
            }
            if rows.len() < row_limit || Instant::now() > deadline {
                return Ok(ChannelIdPage { ids, next: after.filter(|_| rows.len() == row_limit) });
            }
        }
    }

    /// Lists the cluster's channels with the highest request rates, as of about a second ago. The rates of unreachable
    /// nodes are omitted.
    pub async fn list_hot_channels(&self) -> Result<HotChannels> {
        let refreshed = self.cluster_hot_channels.get_or_init(|| {
            let metrics = self.metrics.clone();
            Refreshed::every(HOT_CHANNELS_REFRESH_INTERVAL, move || {
                let metrics = metrics.clone();
                async move {
                    let responses = metrics.cluster.broadcast(&metrics, GetNodeStatus).await.into_iter().flatten();
                    let rates = responses.flat_map(|response| response.hot_channels);
                    Ok(HotChannels { channels: select_top_channels(rates) })
                }
            })
        });
        Ok(flatten_run_error(refreshed.get().await)?.value)
    }
}
