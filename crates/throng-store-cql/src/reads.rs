//! Paginated range queries and key lookups.

use std::ops::Bound;
use std::sync::atomic::Ordering::Relaxed;

use scylla::response::PagingState;
use throng_store::{Key, Order, RangeQuery, RawRow, Result, Rows};

use crate::statements::ClusteringBound;
use crate::table_reader::{FetchError, TableReader};
use crate::values::{BoundValues, KeyValue, decode_key};

/// ScyllaDB rejects a longer `IN` list.
const KEYS_PER_QUERY: usize = 100;
/// The maximum target size of a page.
const PAGE_BYTES: usize = 4 << 20;
/// CQL pages by row count, so a page exceeds its target size if its rows are larger than estimated. This limits the
/// excess.
const PAGE_ROWS: usize = 128;
/// The row limit of a page for a query without `max_bytes`.
const UNBOUNDED_PAGE_ROWS: usize = 1024;

impl TableReader<'_> {
    /// Reads `query` in parts that end at the cached split points, of which there are usually none. A part that fails
    /// on tombstones is split, and the read continues after the last row that it has.
    pub(crate) async fn read(&self, mut query: RangeQuery) -> Result<Rows> {
        let mut rows = Rows::default();
        while let Some(remaining) = query.get_key_range().filter(|_| !query.is_filled_by(&rows)) {
            let point = self.splits.find_next_point(&remaining, query.reverse);
            let point = point.map(|point| Key::from_row_key(self.table, &point));
            let mut bounded_query = point.clone().map(|point| match query.reverse {
                false => query.clone().to(Bound::Excluded(point)),
                true => query.clone().from(Bound::Included(point)),
            });
            let previous_row_count = rows.len();
            match self.fetch_range(bounded_query.as_ref().unwrap_or(&query), &mut rows).await {
                Ok(()) => match point {
                    None => break,
                    Some(point) if query.reverse => query.to = Bound::Excluded(point),
                    Some(point) => query.from = Bound::Included(point),
                },
                Err(FetchError::TooManyTombstones(error)) => {
                    if let Some(last_row) = rows.raw().skip(previous_row_count).next_back() {
                        for query in bounded_query.iter_mut().chain([&mut query]) {
                            let bound = if query.reverse { &mut query.to } else { &mut query.from };
                            *bound = Bound::Excluded(Key::from_row_key(self.table, last_row.key));
                        }
                    }
                    let failed_range = bounded_query.as_ref().unwrap_or(&query).get_key_range();
                    if failed_range.is_some_and(|range| !self.split_clustering_range(query.within.partition(), &range))
                    {
                        return Err(error);
                    }
                }
                Err(FetchError::Other(error)) => return Err(error),
            }
        }
        Ok(rows)
    }

    /// Appends the rows of `query` to `rows`, until they reach its limits.
    async fn fetch_range(&self, query: &RangeQuery, rows: &mut Rows) -> Result<(), FetchError> {
        let Some((first, last)) = query.get_bounds() else { return Ok(()) };
        let (low, high) = if self.table.order == Order::Descending { (last, first) } else { (first, last) };
        let mut values = BoundValues::default();
        values.push_key_values(&decode_key(self.table, query.within.partition())?);
        let low = self.bind_bound(low, false, &mut values)?;
        let high = self.bind_bound(high, true, &mut values)?;
        self.fetch_rows(self.statements.select_range(low, high, query.reverse), values, query, rows).await
    }

    /// Binds one bound of a range query. An integer above `i64::MAX` is treated as just above the highest `bigint`.
    fn bind_bound(&self, bound: Bound<&Key>, high: bool, values: &mut BoundValues) -> Result<ClusteringBound> {
        const MAX_BIGINT: u64 = i64::MAX as u64;
        let (Bound::Included(key) | Bound::Excluded(key)) = bound else {
            return Ok(ClusteringBound::NONE);
        };
        let mut inclusive = matches!(bound, Bound::Included(_));
        let mut key_values = decode_key(self.table, key.as_bytes())?.split_off(self.table.partition.len());
        if let Some(overflow_index) =
            key_values.iter().position(|key_value| matches!(key_value, KeyValue::U64(value) if *value > MAX_BIGINT))
        {
            key_values.truncate(overflow_index);
            key_values.push(KeyValue::U64(MAX_BIGINT));
            inclusive = high;
        }
        values.push_key_values(&key_values);
        Ok(ClusteringBound { column_count: key_values.len(), inclusive })
    }

    pub(crate) async fn get(&self, mut keys: Vec<Key>) -> Result<Rows> {
        keys.sort_unstable_by(|a, b| a.as_bytes().cmp(b.as_bytes()));
        keys.dedup_by(|a, b| a.as_bytes() == b.as_bytes());
        if let [key] = keys.as_slice() {
            return self.read(RangeQuery::new(key.clone())).await;
        }
        let mut rows = Rows::default();
        let unlimited = RangeQuery::new(Key::new(self.table));
        for keys in keys.chunks(KEYS_PER_QUERY) {
            let keys = keys.iter().map(|key| decode_key(self.table, key.as_bytes())).collect::<Result<Vec<_>>>()?;
            let partition = self.table.partition.len();
            let mut values = BoundValues::default();
            values.push_key_values(&keys[0][..partition]).push_list(&keys, |list, key| match &key[partition..] {
                one @ [_] => list.push_key_values(one),
                several => list.push_tuple(several),
            });
            self.fetch_rows(self.statements.select_keys(), values, &unlimited, &mut rows).await?;
        }
        Ok(rows)
    }

    /// Appends the rows of `statement_text` to `rows`, until they reach `limits`. It binds the statement's `LIMIT`.
    async fn fetch_rows(
        &self,
        statement_text: String,
        mut values: BoundValues,
        limits: &RangeQuery,
        rows: &mut Rows,
    ) -> Result<(), FetchError> {
        if limits.is_filled_by(rows) {
            return Ok(());
        }
        let mut statement = self.client.prepare(statement_text).await?;
        let limit = limits.limit - rows.len();
        values.push_limit(limit);
        let mut max_page_rows = if limits.max_bytes == usize::MAX { UNBOUNDED_PAGE_ROWS } else { PAGE_ROWS };
        let mut paging = PagingState::start();
        loop {
            let remaining_bytes = limits.max_bytes.saturating_sub(rows.value_bytes()).min(PAGE_BYTES);
            statement.set_page_size((remaining_bytes / self.row_size.0.load(Relaxed) + 1).min(max_page_rows) as i32);
            let visit_row = |row: RawRow| {
                if !limits.is_filled_by(rows) {
                    rows.push(row);
                }
            };
            // An empty page need not be the last: the server truncates a page at its tombstone limit.
            match self.fetch_page(&statement, &values, paging, visit_row).await? {
                Some(next) if !limits.is_filled_by(rows) => paging = next,
                _ => return Ok(()),
            }
            // Cassandra ignores the paging state and restarts if the page size is at least the `LIMIT`.
            max_page_rows = max_page_rows.min(limit - 1).max(1);
        }
    }
}
