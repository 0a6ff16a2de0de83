//! Finds the channels with the highest request rates in bounded memory, with a Misra-Gries summary.

use std::time::Duration;

use compact_str::CompactString;
use foldhash::HashMap;
use parking_lot::Mutex;
use throng_model::{ChannelId, HotChannel};
use tokio::time::Instant;

use crate::fingerprint::compute_fingerprint;

const SHARD_COUNT: usize = 16;
/// A channel with more than `1 / COUNTERS_PER_SHARD` of its shard's requests always has a counter.
const COUNTERS_PER_SHARD: usize = 64;
/// A rate covers the current period and the previous one.
const PERIOD: Duration = Duration::from_secs(5);
const MAX_LISTED_CHANNELS: usize = 20;

pub(crate) struct HotChannelTracker([Mutex<Shard>; SHARD_COUNT]);

struct Shard {
    period_start: Instant,
    current_counts: HashMap<CompactString, u32>,
    previous_counts: HashMap<CompactString, u32>,
}

impl Default for HotChannelTracker {
    fn default() -> Self {
        let period_start = Instant::now();
        Self(std::array::from_fn(|_| {
            Mutex::new(Shard { period_start, current_counts: HashMap::default(), previous_counts: HashMap::default() })
        }))
    }
}

impl HotChannelTracker {
    /// Counts one request for `channel_id`, which must be a valid id.
    pub(crate) fn record_request(&self, channel_id: &str) {
        let mut shard = self.0[compute_fingerprint(channel_id) as usize % SHARD_COUNT].lock();
        shard.advance_period();
        if let Some(count) = shard.current_counts.get_mut(channel_id) {
            *count = count.saturating_add(1);
        } else if shard.current_counts.len() < COUNTERS_PER_SHARD {
            shard.current_counts.insert(channel_id.into(), 1);
        } else {
            shard.current_counts.retain(|_, count| {
                *count -= 1;
                *count > 0
            });
        }
    }

    /// Returns the channels with the highest request rates on this node.
    pub(crate) fn list_top_channels(&self) -> Vec<HotChannel> {
        select_top_channels(self.0.iter().flat_map(|shard| {
            let mut shard = shard.lock();
            shard.advance_period();
            let seconds = (shard.period_start.elapsed() + PERIOD).as_secs_f64();
            let compute_rate = |(channel_id, &count): (&CompactString, _)| HotChannel {
                channel_id: ChannelId::trusted(channel_id),
                requests_per_second: f64::from(count) / seconds,
            };
            shard.current_counts.iter().chain(&shard.previous_counts).map(compute_rate).collect::<Vec<_>>()
        }))
    }
}

/// Sums `rates` by channel, and returns the `MAX_LISTED_CHANNELS` highest sums in descending order.
pub(crate) fn select_top_channels(rates: impl IntoIterator<Item = HotChannel>) -> Vec<HotChannel> {
    let mut totals = HashMap::<_, f64>::default();
    for rate in rates {
        *totals.entry(rate.channel_id).or_default() += rate.requests_per_second;
    }
    let mut channels: Vec<_> = totals
        .into_iter()
        .map(|(channel_id, requests_per_second)| HotChannel { channel_id, requests_per_second })
        .collect();
    channels
        .sort_by(|a, b| b.requests_per_second.total_cmp(&a.requests_per_second).then(a.channel_id.cmp(&b.channel_id)));
    channels.truncate(MAX_LISTED_CHANNELS);
    channels
}

impl Shard {
    /// Starts a new period if the current one has ended.
    fn advance_period(&mut self) {
        let elapsed = self.period_start.elapsed();
        if elapsed >= PERIOD {
            self.previous_counts = std::mem::take(&mut self.current_counts);
            self.period_start += PERIOD;
        }
        if elapsed >= 2 * PERIOD {
            self.previous_counts.clear();
            self.period_start = Instant::now();
        }
    }
}
