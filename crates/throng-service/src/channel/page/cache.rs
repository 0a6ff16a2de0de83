//! The encoded pages of all channels, and the reads that are building more.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use quick_cache::{Weighter, sync::Cache};
use throng_model::{Error, Window, limits::PAGE_BYTES};
use throng_patterns::Coalescer;

use super::{body::PageBody, dependencies::PageDependencies};
use crate::channel::state::ChannelState;

/// The initial version of the channel's state, which no other channel or state of this one has, and the window.
pub(in crate::channel) type PageKey = (u64, Window);

#[derive(Clone)]
pub(in crate::channel) struct CachedPage {
    pub body: Arc<PageBody>,
    pub dependencies: PageDependencies,
}

#[derive(Clone)]
struct ByteWeigher;

impl Weighter<PageKey, CachedPage> for ByteWeigher {
    fn weight(&self, _: &PageKey, page: &CachedPage) -> u64 {
        (page.body.weight() + size_of::<PageDependencies>()) as u64
    }
}

pub(in crate::channel) struct PageCache {
    cache: Cache<PageKey, CachedPage, ByteWeigher>,
    pub reads: Coalescer<PageKey, CachedPage, Error>,
    pub served_count: Counter,
    pub built_count: Counter,
}

impl PageCache {
    pub(in crate::channel) fn new(bytes: usize) -> Self {
        // Few shards, since a page that is larger than its shard is not cached.
        let options = quick_cache::OptionsBuilder::new()
            .shards((bytes / (2 * PAGE_BYTES)).clamp(1, 64))
            .estimated_items_capacity(bytes / (16 << 10) + 64)
            .weight_capacity(bytes as u64)
            .build()
            .expect("every option is set");
        Self {
            cache: Cache::with_options(options, ByteWeigher, Default::default(), Default::default()),
            reads: Coalescer::new(),
            served_count: Counter::default(),
            built_count: Counter::default(),
        }
    }

    /// Returns the cached page, if it has every write that `state` has.
    pub(in crate::channel) fn get_current(&self, state: &ChannelState, window: Window) -> Option<Arc<PageBody>> {
        let page = self.cache.get(&(state.versions.initial, window))?;
        page.dependencies.is_current(state).then_some(page.body)
    }

    /// Caches `page`, and returns it.
    pub(in crate::channel) fn insert(&self, key: PageKey, page: CachedPage) -> CachedPage {
        self.built_count.inc();
        self.cache.insert(key, page.clone());
        page
    }

    pub(in crate::channel) fn bytes(&self) -> usize {
        self.cache.weight() as usize
    }

    /// How many readers have shared another's read of the store.
    pub(in crate::channel) fn count_coalesced(&self) -> u64 {
        let stats = self.reads.stats();
        stats.calls.saturating_sub(stats.runs)
    }
}
