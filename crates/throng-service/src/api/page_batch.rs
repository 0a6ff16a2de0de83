//! Many pages in one response. It is streamed, so it holds only the few pages that are being read or sent.

use std::{time::Duration, vec};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, future::join_all, stream};
use throng_cluster::Reservation;
use throng_model::{Code, Error, PageOrError, PageRequest, PageRequests, Result, limits};
use tokio::time::{Instant, timeout};

use super::service::Service;
use crate::json::EncodedJson;

/// The most pages that are read at once.
const MAX_CONCURRENT_PAGES: usize = 16;
/// The pages that are read at once are expected to total this.
const GROUP_BYTES: usize = 1 << 20;
/// A page up to this size is copied into one chunk with its neighbours, which saves system calls.
const MAX_COPIED_BYTES: usize = 4 << 10;

struct PageBatch {
    service: Service,
    requests: vec::IntoIter<PageRequest>,
    max_group_size: usize,
    page_count: usize,
    page_bytes: usize,
    /// The remainder of the timeout. Time spent waiting for the client does not count.
    remaining_time: Duration,
    _reservation: Reservation,
}

impl Service {
    /// Streams the JSON of several pages. Each page can fail independently.
    pub fn get_pages(
        &self,
        PageRequests { requests }: PageRequests,
    ) -> Result<impl Stream<Item = Bytes> + Send + use<>> {
        limits::items("requests", &requests)?;
        let chunk_bytes = requests.len().min(MAX_CONCURRENT_PAGES) * MAX_COPIED_BYTES;
        let batch = PageBatch {
            _reservation: self.memory.responses.reserve(size_of_val(requests.as_slice()) + chunk_bytes)?,
            service: self.clone(),
            requests: requests.into_iter(),
            max_group_size: MAX_CONCURRENT_PAGES,
            page_count: 0,
            page_bytes: 0,
            remaining_time: self.cluster.timeout(),
        };
        let groups = stream::unfold(Some(batch), async |batch| {
            let mut batch = batch?;
            let chunks = batch.encode_next_group().await;
            Some((stream::iter(chunks), (batch.requests.len() > 0).then_some(batch)))
        });
        Ok(stream::iter([Bytes::from_static(b"{\"pages\":")]).chain(groups.flatten()))
    }
}

impl PageBatch {
    async fn encode_next_group(&mut self) -> Vec<Bytes> {
        let mut chunks = Vec::new();
        let mut buffer = Vec::new();
        for page in self.read_next_group().await {
            self.page_bytes += page.as_ref().map_or(0, Bytes::len);
            let page = self.check_total_size().and(page);
            let json = page.unwrap_or_else(|error| EncodedJson::encode(&PageOrError::Error { error: error.into() }).0);
            buffer.push(if self.page_count == 0 { b'[' } else { b',' });
            self.page_count += 1;
            if json.len() <= MAX_COPIED_BYTES {
                buffer.extend_from_slice(&json);
            } else {
                chunks.extend([std::mem::take(&mut buffer).into(), json]);
            }
        }
        if self.requests.len() == 0 {
            buffer.extend_from_slice(if self.page_count == 0 { b"[]}" } else { b"]}" });
        }
        chunks.push(buffer.into());
        chunks.retain(|chunk| !chunk.is_empty());
        chunks
    }

    /// Reads one page at first, and more at once for as long as they are small.
    async fn read_next_group(&mut self) -> Vec<Result<Bytes>> {
        let group_size = (GROUP_BYTES * self.page_count / (self.page_bytes + 1)).clamp(1, 4 * self.page_count + 1);
        let requests: Vec<_> = self.requests.by_ref().take(group_size.min(self.max_group_size)).collect();
        let start_time = Instant::now();
        // A stalled channel must leave time for the later pages.
        let time_limit = if self.requests.len() == 0 { self.remaining_time } else { self.remaining_time / 2 };
        let pages = join_all(requests.iter().map(|request| self.read_page(request, time_limit))).await;
        self.remaining_time = self.remaining_time.saturating_sub(start_time.elapsed());

        // Pages that are larger than expected can exhaust the memory between them. They are read again one at a time.
        let is_overloaded = |page: &Result<Bytes>| page.as_ref().is_err_and(|error| error.code == Code::Overloaded);
        let Some(index) = pages.iter().position(is_overloaded).filter(|_| requests.len() > 1) else { return pages };
        self.requests = requests.into_iter().skip(index).chain(self.requests.by_ref()).collect::<Vec<_>>().into_iter();
        self.max_group_size = 1;
        pages.into_iter().take(index).collect()
    }

    async fn read_page(&self, request: &PageRequest, time_limit: Duration) -> Result<Bytes> {
        self.check_total_size()?;
        let (channel_id, query) = request.clone().into_parts();
        let page = timeout(time_limit, self.service.get_page(channel_id, query)).await;
        Ok(page.map_err(|_| self.service.cluster.report_timeout())??.body.json().clone())
    }

    fn check_total_size(&self) -> Result<()> {
        if self.page_bytes <= limits::PAGES_BYTES {
            return Ok(());
        }
        let limit_mib = limits::PAGES_BYTES >> 20;
        Err(Error::limit(format!("the response exceeds {limit_mib} MiB at this page; request it in another call")))
    }
}
