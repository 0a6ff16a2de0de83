//! Reads a page. A viewer's reactions are added to a copy, so the page that readers share is the same for all of them.

use std::{sync::Arc, time::Duration};

use throng_model::{ChannelId, PageQuery, Result};
use tokio::time::timeout;

use super::service::Service;
use crate::{channel::ListViewerReactions, page_router::PageResponse};

/// How long a read with `max_stale` waits for the viewer's reactions, which only the channel's owner has.
const STALE_VIEWER_TIMEOUT: Duration = Duration::from_millis(500);

impl Service {
    /// Returns a page of a channel's history.
    pub async fn get_page(&self, channel_id: ChannelId, query: PageQuery) -> Result<PageResponse> {
        let window = query.window()?;
        self.hot_channels.record_request(&channel_id);
        let viewer = query.viewer_id.map(|viewer_id| (channel_id.clone(), viewer_id));
        let mut page = match query.max_stale {
            Some(seconds @ 1..) => {
                Box::pin(self.page_router.get_stale_page(channel_id, window, Duration::from_secs(seconds.into())))
                    .await?
            }
            max_stale => PageResponse {
                body: self.page_router.get_fresh_page(channel_id, window).await?,
                age: max_stale.map(|_| Duration::ZERO),
            },
        };
        if let Some((channel_id, viewer_id)) = viewer {
            let limiter = &self.memory.responses;
            let _reservation = limiter.reserve(size_of_val(page.body.reactions()))?;
            let request = ListViewerReactions { channel_id, viewer_id, reactions: page.body.reactions().to_vec() };
            let viewer_reactions = match query.max_stale {
                _ if request.reactions.is_empty() => Some(Vec::new()),
                Some(1..) => {
                    Box::pin(timeout(STALE_VIEWER_TIMEOUT, self.call(request))).await.ok().and_then(Result::ok)
                }
                _ => Some(Box::pin(self.call(request)).await?),
            };
            if let Some(viewer_reactions) = viewer_reactions {
                page.body = Arc::new(page.body.copy_for_viewer(&viewer_reactions, limiter)?);
            }
        }
        Ok(page)
    }
}
