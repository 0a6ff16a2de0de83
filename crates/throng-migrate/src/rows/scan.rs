//! Reads the pages of a token range. Both the copy and the verification scan a table with it.

use std::ops::ControlFlow;

use scylla::response::PagingState;
use serde::{Deserialize, Serialize};

use super::{Page, TableReader};
use crate::TokenRange;
use crate::request_error::{RequestError, RequestErrorKind};

const SHRINK_FACTOR: usize = 16;
/// A single timeout may be transient.
const MIN_ATTEMPTS: usize = 3;
/// Cassandra's paging state counts down from 2^31 rows, and at 0 the server reports the end of the range.
const MAX_ROWS_PER_QUERY: u64 = 1 << 30;

/// A position in a range, from which another process can resume. It is stored in the checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Cursor {
    #[serde(rename = "range")]
    pub(crate) range: TokenRange,
    /// The token of the last row read. Everything below it has been read.
    #[serde(rename = "reached")]
    pub(crate) last_token: i64,
    /// The server's exact position, so that a large partition is not read again. It is valid on any node.
    #[serde(rename = "paging_state")]
    pub(crate) paging_state: Option<Vec<u8>>,
    /// The number of rows read with `paging_state`.
    #[serde(rename = "paged_rows")]
    pub(crate) paged_rows: u64,
}

impl Cursor {
    pub(crate) fn start(range: TokenRange) -> Self {
        Self { range, last_token: range.first(), paging_state: None, paged_rows: 0 }
    }

    pub(crate) fn remaining_range(&self) -> TokenRange {
        TokenRange::new(self.last_token, self.range.last()).unwrap_or(self.range)
    }
}

pub(crate) struct RangeScan<'a> {
    reader: &'a TableReader,
    /// The start of the next page, or `None` after the last page.
    cursor: Option<Cursor>,
    page_rows: usize,
    last_partition: Vec<Vec<u8>>,
}

impl<'a> RangeScan<'a> {
    pub(crate) fn new(reader: &'a TableReader, cursor: Cursor) -> Self {
        // No key has the smallest token, and as an upper bound it would mean the end of the ring.
        let cursor = Some(cursor).filter(|cursor| cursor.range.last() != i64::MIN);
        Self { reader, cursor, page_rows: reader.page_size.current_rows(), last_partition: Vec::new() }
    }

    pub(crate) fn cursor(&self) -> Option<&Cursor> {
        self.cursor.as_ref()
    }

    /// The next page. It may be empty without being the last.
    pub(crate) async fn next_page(&mut self) -> Result<Option<Page>, RequestError> {
        let Some(mut cursor) = self.cursor.clone() else { return Ok(None) };
        let (mut page, next_paging_state) = self.fetch_page(&mut cursor).await?;
        let layout = &self.reader.layout;
        self.page_rows = self.reader.page_size.update_estimate(&page, self.page_rows);
        page.continues_partition = page.get_partition_key(layout, 0).is_some_and(|first| first == self.last_partition);
        if let Some(state) = &next_paging_state {
            let previous_token = cursor.last_token;
            if let Some(last) = page.len().checked_sub(1).and_then(|index| page.get_partition_key(layout, index)) {
                cursor.last_token = self.reader.compute_token(&last)?;
                self.last_partition = last.into_iter().map(<[u8]>::to_vec).collect();
            }
            cursor.paging_state = state.as_bytes_slice().map(|bytes| bytes.to_vec());
            cursor.paged_rows += page.len() as u64;
            // A new query reads the last partition again, so it starts only if that partition began in this page.
            if cursor.paged_rows >= MAX_ROWS_PER_QUERY && cursor.last_token > previous_token {
                cursor = Cursor::start(cursor.remaining_range());
            }
        }
        self.cursor = next_paging_state.map(|_| cursor);
        if let Some(rate_limit) = &self.reader.rate_limit {
            rate_limit.acquire(page.len() as u64).await;
        }
        Ok(Some(page))
    }

    /// Retries an expensive read with fewer rows, and fails if a page of one row is still too expensive.
    async fn fetch_page(&mut self, cursor: &mut Cursor) -> Result<(Page, Option<PagingState>), RequestError> {
        let cluster = &self.reader.cluster;
        let mut statement = self.reader.by_range.clone();
        let mut backoff = cluster.create_backoff();
        let mut attempt_count = 0;
        loop {
            attempt_count += 1;
            // The size may change between pages only because there is no LIMIT: Cassandra ignores the paging state of a
            // query whose limit fits in one page.
            statement.set_page_size(self.page_rows as i32);
            let state = cursor.paging_state.as_deref().map_or_else(PagingState::start, PagingState::new_from_raw_bytes);
            let bounds = (cursor.range.first(), cursor.range.last());
            let error = match cluster
                .send_once(&cluster.page_throttle, || cluster.session.execute_single_page(&statement, bounds, state))
                .await
            {
                Ok((result, state)) => {
                    let next_paging_state = match state.into_paging_control_flow() {
                        ControlFlow::Continue(state) => Some(state),
                        ControlFlow::Break(()) => None,
                    };
                    return Ok((Page::new(cluster.side, result)?, next_paging_state));
                }
                Err(error) => error,
            };
            match error.kind {
                // A server that was upgraded since the checkpoint may reject the saved paging state.
                RequestErrorKind::Rejected if cursor.paging_state.is_some() => {
                    *cursor = Cursor::start(cursor.remaining_range())
                }
                RequestErrorKind::TooExpensive if self.page_rows > 1 || attempt_count < MIN_ATTEMPTS => {
                    self.page_rows = self.page_rows.div_ceil(SHRINK_FACTOR)
                }
                // This includes a client-side timeout.
                RequestErrorKind::Transient => self.page_rows = self.page_rows.div_ceil(2),
                _ => return Err(error),
            }
            if !backoff.wait().await {
                return Err(error);
            }
        }
    }
}
