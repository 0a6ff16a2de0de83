//! The stored format of a commit log.

use throng_store::{Blob, Error, Result, Row, Table, Text, U64, WriteBatch, table};

use crate::{slot::Slot, slot_map::NodeId};

/// The number of partitions that one log is spread over.
pub(crate) const SEGMENT_COUNT: usize = 16;
/// A row takes no more entries at this size.
pub(crate) const MAX_ROW_BYTES: usize = 1 << 20;

/// The table of the commit logs. A cluster's schema must include it.
pub const LOG_TABLE: &Table = LogRow::TABLE;

table! {
    /// One append. A row is reused, and is cleared by an overwrite, so that a live log has no tombstones.
    pub(crate) struct LogRow in "commit_log" = 15 {
        partition { segment: Text }
        clustering Ascending { position: U64 }
        values {
            /// The write timestamp of this row, and of each mutation in `entries` that has none of its own.
            logged_at: U64,
            /// For each entry: its slot (u8), the length of its batch (u32, little-endian), and that batch.
            entries: Blob,
        }
    }
}

/// The partition key of segment `index` in the log of node `node_id`.
pub(crate) fn format_segment_name(node_id: NodeId, index: usize) -> String {
    format!("{node_id}/{index}")
}

pub(crate) fn encode_entry(slot: Slot, batch: &WriteBatch, output: &mut Vec<u8>) {
    output.push(slot.into());
    output.extend_from_slice(&(batch.as_bytes().len() as u32).to_le_bytes());
    output.extend_from_slice(batch.as_bytes());
}

/// Decodes the entries of `row` whose slot satisfies `is_selected`.
pub(crate) fn decode_entries(row: &LogRow, is_selected: impl Fn(Slot) -> bool) -> Result<Vec<(Slot, WriteBatch)>> {
    let mut entries = Vec::new();
    let mut rest = row.entries;
    while !rest.is_empty() {
        let (slot, bytes) = take_entry(&mut rest).ok_or_else(|| {
            Error::corrupt(format!("row {} of the commit log segment {} is truncated", row.position, row.segment))
        })?;
        if is_selected(slot) {
            entries.push((slot, WriteBatch::from_bytes(bytes)?));
        }
    }
    Ok(entries)
}

fn take_entry<'a>(input: &mut &'a [u8]) -> Option<(Slot, &'a [u8])> {
    let [slot, length @ ..] = *input.split_off(..5)?.first_chunk::<5>()?;
    Some((slot.into(), input.split_off(..u32::from_le_bytes(length) as usize)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_keep_their_stored_encoding() {
        let mut batch = WriteBatch::default();
        batch.delete_raw(&[9]);
        let mut entries = Vec::new();
        encode_entry(7.into(), &batch, &mut entries);
        assert_eq!(entries, [7, 7, 0, 0, 0, 1, 0, 255, 255, 255, 255, 9]);

        encode_entry(8.into(), &batch, &mut entries);
        let row = LogRow { entries: &entries, ..LogRow::default() };
        assert_eq!(decode_entries(&row, |slot| slot == 8.into()).unwrap(), [(8.into(), batch)]);
        assert!(decode_entries(&LogRow { entries: &entries[..20], ..row }, |_| true).is_err());
    }
}
