//! Gets a page from its channel's owner, either fresh or through a cache of pages that may be stale.

use std::{sync::Arc, time::Duration};

use throng_cluster::{Cluster, ClusterListener, Slot, flatten_run_error};
use throng_model::{ChannelId, Error, Result, UserId, Window, limits};
use throng_patterns::{Cache, CacheBuilder, Coalescer};

use crate::{
    channel::{ChannelService, GetPage, PageBody},
    json::UserIdMatcher,
};

/// A cached page that is in use is refreshed at this age, even if `max_stale` allows an older one.
const REFRESH_AFTER: Duration = Duration::from_secs(5);

type PageKey = (ChannelId, Window);

/// A page, and its age if it may be stale.
#[derive(Clone, Debug)]
pub struct PageResponse {
    /// The encoded page.
    pub body: Arc<PageBody>,
    /// The time since the page was read. Set only for a query with `max_stale`.
    pub age: Option<Duration>,
}

pub(crate) struct PageRouter {
    reader: Arc<FreshPageReader>,
    /// Serves only the reads with `max_stale`.
    stale_pages: Cache<PageKey, Arc<PageBody>, Error>,
}

struct FreshPageReader {
    cluster: Arc<Cluster>,
    channels: Arc<ChannelService>,
    forwarded_reads: Coalescer<PageKey, Arc<PageBody>, Error>,
}

pub(crate) struct PageRouterStats {
    pub stale_bytes: usize,
    pub stale_hits: u64,
    pub stale_misses: u64,
    /// The reads that shared another read's RPC.
    pub coalesced_reads: u64,
}

impl PageRouter {
    pub(crate) fn new(cluster: Arc<Cluster>, channels: Arc<ChannelService>, stale_capacity_bytes: usize) -> Arc<Self> {
        let reader = Arc::new(FreshPageReader { cluster, channels, forwarded_reads: Coalescer::new() });
        let get_weight = |(channel_id, _): &PageKey, page: &Arc<PageBody>| channel_id.len() + page.weight();
        let cache_reader = reader.clone();
        let stale_pages = CacheBuilder::new(stale_capacity_bytes, get_weight)
            .max_age(Duration::from_secs(limits::MAX_STALE_SECONDS.into()))
            .refresh_after(REFRESH_AFTER)
            .backoff(Duration::from_millis(100), Duration::from_secs(2))
            .build(move |(channel_id, window)| {
                let reader = cache_reader.clone();
                async move { reader.read_page(channel_id, window).await }
            });
        Arc::new(Self { reader, stale_pages })
    }

    /// Returns a page that reflects every write acknowledged before this call.
    pub(crate) fn get_fresh_page(
        &self,
        channel_id: ChannelId,
        window: Window,
    ) -> impl Future<Output = Result<Arc<PageBody>>> {
        self.reader.read_page(channel_id, window)
    }

    /// Returns a page that was read at most `max_age` ago.
    pub(crate) async fn get_stale_page(
        &self,
        channel_id: ChannelId,
        window: Window,
        max_age: Duration,
    ) -> Result<PageResponse> {
        let page = flatten_run_error(self.stale_pages.get_within(&(channel_id, window), max_age).await)?;
        Ok(PageResponse { body: page.value, age: Some(page.age) })
    }

    /// Drops the stale pages that name `user_id`.
    pub(crate) fn remove_user_pages(&self, user_id: &UserId) {
        let matcher = UserIdMatcher::new(user_id);
        self.stale_pages.invalidate_if(|_, page| matcher.is_match(page.json()));
    }

    pub(crate) fn get_stats(&self) -> PageRouterStats {
        let stale = self.stale_pages.stats();
        let forwarded = self.reader.forwarded_reads.stats();
        PageRouterStats {
            stale_bytes: stale.bytes as usize,
            stale_hits: stale.hits,
            stale_misses: stale.misses,
            coalesced_reads: forwarded.calls.saturating_sub(forwarded.runs),
        }
    }
}

impl ClusterListener for PageRouter {
    fn on_rollback(&self) {
        self.stale_pages.invalidate_all();
    }
}

impl FreshPageReader {
    async fn read_page(&self, channel_id: ChannelId, window: Window) -> Result<Arc<PageBody>> {
        if self.cluster.owns_slot(Slot::from_key(&channel_id)) {
            return self.channels.call(GetPage { channel_id, window }).await;
        }
        // A reader shares only an RPC that has not started: an earlier one could miss that reader's own write.
        let key = (channel_id.clone(), window);
        let forward_read = || {
            let channels = self.channels.clone();
            Box::pin(async move { channels.call(GetPage { channel_id, window }).await })
        };
        flatten_run_error(self.forwarded_reads.fresh(key, forward_read).await)
    }
}
