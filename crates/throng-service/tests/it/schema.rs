//! The stored names of every table. `table!` derives column names from field names, so renaming a field breaks
//! existing keyspaces.

use throng_service::SCHEMA;
use throng_store::{Column, Table};

/// Each entry is `id name (partition key) order(clustering key) (values)`.
const EXPECTED_TABLES: [&str; 20] = [
    "1 channels (channel_id Text) Ascending() (in_use Bool, generation U64, head U64, pins U64, metadata Text, \
     orphaned Blob, last_orphan_emoji Text, last_orphan_user_id Text)",
    "2 buckets (channel_id Text, generation U64) Ascending(start U64) (live U64, written U64, counted_through U64)",
    "3 messages (channel_id Text, generation U64, bucket U64) Descending(id U64) (author_id Text, content Text, \
     reply_to U64, mentions TextList, mention_everyone Bool, reactions LabeledCountList, metadata Text, \
     edited_at TimestampMillis, version U64, pinned Bool, external_id Text, created_at TimestampMillis)",
    "4 nonces (channel_id Text, period U64) Ascending(author_id Text, nonce Text) (message_id U64)",
    "5 mentions (channel_id Text, generation U64, target Text) Descending(message_id U64) (author_id Text)",
    "6 pins (channel_id Text, generation U64) Descending(message_id U64) ()",
    "7 reactors (channel_id Text, generation U64, message_id U64) Ascending(emoji Text, user_id Text) ()",
    "8 user_reactions (user_id Text) Ascending(channel_id Text, generation U64, message_id U64, emoji Text) ()",
    "9 footprints (user_id Text) Ascending(channel_id Text, generation U64, bucket U64) ()",
    "10 read_states (user_id Text) Ascending(channel_id Text, generation U64) (last_read_id U64)",
    "11 members (channel_id Text, generation U64) Ascending(user_id Text) ()",
    "12 journal (channel_id Text) Ascending() (written_at U64, changes Blob)",
    "13 chores (shard U64) Ascending(kind Text, subject Text, serial U64) (progress Text)",
    "14 erasures (user_id Text) Ascending() ()",
    "15 commit_log (segment Text) Ascending(position U64) (logged_at U64, entries Blob)",
    "16 user_mentions (user_id Text) Ascending(channel_id Text, generation U64, message_id U64) ()",
    "17 user_memberships (user_id Text) Ascending(channel_id Text, generation U64) ()",
    "18 nonce_hashes (channel_id Text, period U64) Ascending(hash_high U64, hash_low U64) (message_id U64)",
    "19 erased_users (shard U64) Ascending(hash_high U64, hash_low U64) (erased_at TimestampMillis)",
    "20 hash_key (id U64) Ascending() (secret Blob)",
];

fn format_table(table: &Table) -> String {
    let format_column = |column: &Column| format!("{} {:?}", column.name, column.kind);
    let [partition, clustering, values] = [table.partition, table.clustering, table.values]
        .map(|columns| Vec::from_iter(columns.iter().map(format_column)).join(", "));
    format!("{} {} ({partition}) {:?}({clustering}) ({values})", table.id, table.name, table.order)
}

#[test]
fn tables_keep_their_ids_names_and_columns() {
    let mut tables = [SCHEMA.tables, SCHEMA.retired_tables].concat();
    tables.sort_by_key(|table| table.id);
    assert_eq!(Vec::from_iter(tables.into_iter().map(format_table)), EXPECTED_TABLES);
}
