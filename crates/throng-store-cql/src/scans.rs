//! Table scans, in token order.
//!
//! A scan that fails on tombstones is split like a range query: by token, and within one token by clustering key. Its
//! ranges consist of *scan keys*: a zero byte, the table's id, a token and optionally the clustering columns.

use std::sync::atomic::Ordering::Relaxed;

use scylla::response::PagingState;
use scylla::statement::prepared::PreparedStatement;
use throng_store::{Blob, Codec, Error, Order, RawRow, Result, Rows, ScanPage, ScanStart, TableScan, TokenRange};

use crate::key_space::{KeyRange, KeySpace};
use crate::statements::ClusteringBound;
use crate::table_reader::{FetchError, TableReader};
use crate::values::{BoundValues, decode_clustering_columns, decode_key};

const TOKEN_OFFSET: usize = 2;
const CLUSTERING_OFFSET: usize = TOKEN_OFFSET + size_of::<i64>();

/// The decoded `TableScan::position` of a scan by token.
struct ScanPosition {
    /// The scan keys of the current part. If `paging` is empty, the part has not begun and its end is yet to be chosen.
    part: KeyRange,
    paging: Vec<u8>,
    /// The key of the last returned row of each partition that has the highest returned token. After a failure the
    /// scan restarts at that token, and omits the rows up to these keys.
    last_keys: Vec<Vec<u8>>,
}

impl ScanPosition {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for field in [&self.part.start, &self.part.end, &self.paging].into_iter().chain(&self.last_keys) {
            Blob::put(&field.as_slice(), &mut bytes);
        }
        bytes
    }

    fn decode(mut bytes: &[u8]) -> Result<Self> {
        let mut take_field = || Blob::take(&mut bytes).map(<[u8]>::to_vec);
        let mut position = Self { part: take_field()?..take_field()?, paging: take_field()?, last_keys: Vec::new() };
        while !bytes.is_empty() {
            position.last_keys.push(Blob::take(&mut bytes)?.to_vec());
        }
        Ok(position)
    }
}

/// Returns the token of `scan_key`, or `None` for the key above every token.
fn decode_token(scan_key: &[u8]) -> Option<i64> {
    Some(i64::from_be_bytes(*scan_key.get(TOKEN_OFFSET..)?.first_chunk()?) ^ i64::MIN)
}

/// Returns the lowest and highest tokens that have scan keys in `range`.
fn get_token_bounds(range: &KeyRange) -> (i64, i64) {
    let last = decode_token(&range.end).map_or(i64::MAX, |end| end - i64::from(range.end.len() == CLUSTERING_OFFSET));
    (decode_token(&range.start).unwrap_or(i64::MAX), last)
}

impl TableReader<'_> {
    pub(crate) async fn scan(&self, scan: TableScan) -> Result<ScanPage> {
        if scan.limit == 0 {
            return Ok(ScanPage::default());
        }
        let select_partition = self.statements.select_range(ClusteringBound::NONE, ClusteringBound::NONE, false);
        let scanner = Scanner { reader: self, select_partition: self.client.prepare(select_partition).await? };
        match scan.start {
            ScanStart::Tokens(tokens) => scanner.scan_tokens(scan, tokens).await,
            ScanStart::AfterPartition(_) => scanner.scan_after_partition(scan).await,
        }
    }
}

struct Scanner<'a> {
    reader: &'a TableReader<'a>,
    /// It is not executed: the driver calculates tokens from a statement's bound partition key.
    select_partition: PreparedStatement,
}

impl Scanner<'_> {
    async fn scan_after_partition(&self, scan: TableScan) -> Result<ScanPage> {
        let mut after = scan.get_after_key();
        let first_token = after.as_ref().map_or(Ok(i64::MIN), |key| self.calculate_token(key.as_bytes()))?;
        let tokens = TokenRange::new(first_token, i64::MAX).expect("no token is above `i64::MAX`");
        let mut rest = Some(TableScan::new(scan.table, ScanStart::Tokens(tokens)));
        let mut rows = Rows::default();
        while let Some(token_scan) = rest.filter(|_| rows.len() < scan.limit) {
            // The extra row is for `after` itself.
            let limit = (scan.limit - rows.len()).saturating_add(after.is_some().into());
            let page = self.scan_tokens(token_scan.limit(limit), tokens).await?;
            for row in page.rows.raw() {
                // Callers choose the keys, so two can have the same token. The server orders those by their bytes.
                if after.is_some() && self.calculate_token(row.key)? != first_token {
                    after = None;
                }
                if rows.len() < scan.limit && after.as_ref().is_none_or(|after| row.key > after.as_bytes()) {
                    rows.push(row);
                }
            }
            rest = page.rest;
        }
        let is_full = rows.len() >= scan.limit;
        Ok(scan.into_page(is_full, rows))
    }

    /// Sends one request. If that fails on tombstones, it returns an empty page and the scan continues in parts.
    async fn scan_tokens(&self, scan: TableScan, tokens: TokenRange) -> Result<ScanPage> {
        let scan_end = self.encode_key_after(tokens.last());
        let mut position = match &scan.position {
            Some(bytes) => ScanPosition::decode(bytes)?,
            None => {
                // No partition has the token `i64::MIN`, and as an upper bound it means the end of the ring.
                let start = self.encode_key(tokens.first().max(i64::MIN + 1));
                ScanPosition { part: start..Vec::new(), paging: Vec::new(), last_keys: Vec::new() }
            }
        };
        if position.part.start >= scan_end {
            return Ok(ScanPage::default());
        }
        if position.paging.is_empty() {
            position.part.end = self.choose_part_end(position.part.start.clone()..scan_end.clone());
        }
        let mut rows = Rows::default();
        match self.fetch_part_page(&position, scan.limit, &mut rows).await {
            Ok(next) => {
                self.update_last_keys(&mut position.last_keys, &rows)?;
                match next.as_ref().and_then(PagingState::as_bytes_slice) {
                    Some(paging) => position.paging = paging.to_vec(),
                    None => (position.part.start, position.paging) = (position.part.end.clone(), Vec::new()),
                }
            }
            Err(FetchError::TooManyTombstones(error)) => {
                position.paging.clear();
                if let Some(last_key) = position.last_keys.first() {
                    position.part.start = position.part.start.max(self.encode_key(self.calculate_token(last_key)?));
                }
                if !self.split_part(&position.part)? {
                    return Err(error);
                }
            }
            Err(FetchError::Other(error)) => return Err(error),
        }
        Ok(ScanPage { rows, rest: (position.part.start < scan_end).then(|| scan.resume_at(&position.encode())) })
    }

    /// Returns the end of the first part of `remaining`. A part with a clustering bound covers only one token.
    fn choose_part_end(&self, remaining: KeyRange) -> Vec<u8> {
        let (first_token, _) = get_token_bounds(&remaining);
        let mut end = self.reader.splits.find_next_point(&remaining, false).unwrap_or(remaining.end);
        if decode_token(&end) != Some(first_token) {
            end.truncate(CLUSTERING_OFFSET);
            if remaining.start.len() > CLUSTERING_OFFSET {
                return self.encode_key_after(first_token);
            }
        }
        end
    }

    /// Returns `false` if `part` cannot be split.
    fn split_part(&self, part: &KeyRange) -> Result<bool> {
        let TableReader { splits, table, .. } = self.reader;
        let (first_token, last_token) = get_token_bounds(part);
        if first_token == last_token {
            return Ok(self.reader.split_clustering_range(&part.start[..CLUSTERING_OFFSET], part));
        }
        let sample_token = splits.get_sample_key(table).map(|key| self.calculate_token(&key)).transpose()?;
        let sample_key = sample_token.map(|token| self.encode_key(token));
        let space = KeySpace::for_integer(&part.start[..TOKEN_OFFSET]);
        Ok(splits.split_range(&space, part, sample_key.as_ref().map(|key| &key[TOKEN_OFFSET..])))
    }

    /// Appends the next page of `position.part` to `rows`, without the rows that were already returned.
    async fn fetch_part_page(
        &self,
        ScanPosition { part, paging, last_keys }: &ScanPosition,
        limit: usize,
        rows: &mut Rows,
    ) -> Result<Option<PagingState>, FetchError> {
        let TableReader { client, table, statements, row_size, .. } = self.reader;
        let (first_token, last_token) = get_token_bounds(part);
        let mut values = BoundValues::default();
        values.push_bigint(first_token.cast_unsigned()).push_bigint(last_token.cast_unsigned());
        let mut bind_bound = |scan_key: &[u8], inclusive| {
            let key_values = decode_clustering_columns(table, scan_key.get(CLUSTERING_OFFSET..).unwrap_or_default())?;
            values.push_key_values(&key_values);
            Ok::<_, Error>(ClusteringBound { column_count: key_values.len(), inclusive })
        };
        let (low, high) = match table.order {
            Order::Ascending => (bind_bound(&part.start, true)?, bind_bound(&part.end, false)?),
            Order::Descending => (bind_bound(&part.end, false)?, bind_bound(&part.start, true)?),
        };
        let mut statement = client.prepare(statements.select_token_range(low, high)).await?;
        statement.set_page_size((TableScan::PAGE_BYTES / row_size.0.load(Relaxed) + 1).min(limit) as i32);
        let paging =
            if paging.is_empty() { PagingState::start() } else { PagingState::new_from_raw_bytes(&paging[..]) };
        let visit_row = |row: RawRow| {
            let is_returned = |last_key: &Vec<u8>| {
                row.key <= last_key.as_slice() && row.key.starts_with(table.get_partition_prefix(last_key))
            };
            if !last_keys.iter().any(is_returned) {
                rows.push(row);
            }
        };
        self.reader.fetch_page(&statement, values, paging, visit_row).await
    }

    /// Updates [`ScanPosition::last_keys`] after `rows` have been returned.
    fn update_last_keys(&self, last_keys: &mut Vec<Vec<u8>>, rows: &Rows) -> Result<()> {
        let Some(last_row) = rows.raw().next_back() else { return Ok(()) };
        let last_token = self.calculate_token(last_row.key)?;
        let previous_keys = std::mem::take(last_keys);
        for key in rows.raw().rev().map(|row| row.key).chain(previous_keys.iter().map(Vec::as_slice)) {
            let partition = self.reader.table.get_partition_prefix(key);
            if !last_keys.iter().any(|last_key| last_key.starts_with(partition)) {
                if self.calculate_token(key)? != last_token {
                    break;
                }
                last_keys.push(key.to_vec());
            }
        }
        Ok(())
    }

    /// Returns the token of the partition of the encoded `key`.
    fn calculate_token(&self, key: &[u8]) -> Result<i64> {
        let table = self.reader.table;
        let mut values = BoundValues::default();
        values.push_key_values(&decode_key(table, table.get_partition_prefix(key))?).push_limit(1);
        match self.select_partition.calculate_token(&values) {
            Ok(Some(token)) => Ok(token.value()),
            _ => Err(Error::Rejected(format!("the driver cannot calculate a token (table={})", table.name))),
        }
    }

    /// Returns the lowest scan key of `token`.
    fn encode_key(&self, token: i64) -> Vec<u8> {
        [&[0, self.reader.table.id][..], &(token ^ i64::MIN).to_be_bytes()].concat()
    }

    /// Returns the lowest scan key above those of `token`.
    fn encode_key_after(&self, token: i64) -> Vec<u8> {
        token.checked_add(1).map_or_else(|| vec![0, self.reader.table.id + 1], |next| self.encode_key(next))
    }
}
