use std::sync::Arc;

use serde::{Deserialize, Serialize};
use throng_cluster::flatten_run_error;
use throng_model::{ChannelId, Result, Window};

use crate::{
    channel::{
        page::{CachedPage, PageBody, PagePlan},
        reader::ChannelReader,
        request::impl_slot_request,
    },
    history::retry_if_expired,
};

#[derive(Serialize, Deserialize)]
pub(crate) struct GetPage {
    pub channel_id: ChannelId,
    pub window: Window,
}

impl_slot_request!(GetPage -> Arc<PageBody>, READ_ONLY: bool = true);

impl GetPage {
    async fn run(self, channel: ChannelReader) -> Result<Arc<PageBody>> {
        let pages = &channel.service.pages;
        pages.served_count.inc();
        match channel.read_state(|state| pages.get_current(state, self.window)).await? {
            Some(body) => Ok(body),
            None => Box::pin(build_page(&channel, self.window)).await,
        }
    }
}

/// Returns a page that has every write that was acknowledged before this call.
async fn build_page(channel: &ChannelReader, window: Window) -> Result<Arc<PageBody>> {
    let service = &channel.service;
    let plan = channel.read_state(|state| PagePlan::new(state, window)).await?;
    if let Some(page) = plan.build_from_memory(&service.ranges, &channel.context.memory.responses, &channel.id).await {
        return Ok(service.pages.insert(plan.key, page?).body);
    }
    loop {
        let start_read = || {
            let channel = channel.clone();
            async move { retry_if_expired(|| read_page(&channel, window)).await }
        };
        // A shared read that began before this reader's own write may be too old. The next one cannot be.
        let page = flatten_run_error(service.pages.reads.join(plan.key, start_read).await)?;
        let dependencies = &page.dependencies;
        if dependencies.version >= plan.version || channel.read_state(|state| dependencies.is_current(state)).await? {
            return Ok(page.body);
        }
    }
}

async fn read_page(channel: &ChannelReader, window: Window) -> Result<CachedPage> {
    let (plan, snapshot) = channel.read_with_snapshot(|state| PagePlan::new(state, window)).await?;
    let page = plan.build_from_store(&channel.service.ranges, channel.at_snapshot(&snapshot)).await?;
    Ok(channel.service.pages.insert(plan.key, page))
}
