//! Reads the rows of any node's log.

use throng_model::Result;
use throng_store::{RangeQuery, Row};

use crate::{
    log_state::{LogRow, MAX_ROW_BYTES},
    storage::{Storage, convert_store_error},
};

/// Calls `visit` with each row of `segment`. The rows are not charged, so that a busy node can still recover a log.
pub(super) async fn read_segment(
    storage: &Storage,
    segment: &str,
    mut visit: impl FnMut(&LogRow) -> throng_store::Result<()>,
) -> Result<()> {
    let mut query = RangeQuery::new(LogRow::partition(segment)).max_bytes(MAX_ROW_BYTES);
    loop {
        let rows = storage.store().read(query.clone()).await.map_err(|error| storage.record_error(error))?;
        let mut last_position = 0;
        for raw in rows.raw() {
            let row = LogRow::decode(raw).map_err(convert_store_error)?;
            visit(&row).map_err(convert_store_error)?;
            last_position = row.position;
        }
        if !query.is_filled_by(&rows) {
            return Ok(());
        }
        query = query.after(Some(LogRow::key(segment, last_position)));
    }
}
