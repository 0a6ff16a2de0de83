//! Decodes a write batch as stored in the WAL. Every row that decodes must round-trip.
#![no_main]

use throng_store::{
    Blob, Bool, LabeledCountList, RawRow, Row, Text, TextList, TimestampMillis, U64, WriteBatch, table,
};

table! {
    struct AllTypesRow in "every" = 1 {
        partition { name: Text }
        clustering Descending { id: U64 }
        values {
            number: U64,
            text: Text,
            boolean: Bool,
            timestamp: TimestampMillis,
            blob: Blob,
            text_list: TextList,
            labeled_counts: LabeledCountList
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(write) = WriteBatch::from_bytes(input) else { return };
    for change in WriteBatch::deduplicate_mutations([&write]) {
        let Ok(row) = AllTypesRow::decode(RawRow { key: change.key, value: change.value.unwrap_or_default() }) else {
            continue;
        };
        let (mut key, mut value) = (Vec::new(), Vec::new());
        row.put_key(&mut key);
        row.put_value(&mut value);
        assert_eq!(AllTypesRow::decode(RawRow { key: &key, value: &value }).unwrap(), row);
    }
});
