//! A store as a crashed format 1 node leaves it, and the assertions on its migrated state.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use throng_cluster::{SLOT_COUNT, Slot};
use throng_model::PageQuery;
use throng_service::Service;
use throng_store::{
    Blob, Bool, Row, Rows, ScanStart, Store, Table, TableScan, Text, TokenRange, U64, WriteBatch, table,
};

use crate::{
    harness::{WallClock, read_page, retry_transient_errors, wait_until},
    test_cluster::TestCluster,
};

// Trailing value columns that these tests leave at their defaults are omitted.
table! {
    pub(super) struct ChannelRow in "channels" = 1 {
        partition { channel_id: Text }
        clustering Ascending {}
        values { in_use: Bool, generation: U64, head: U64 }
    }
}
table! {
    pub(super) struct BucketRow in "buckets" = 2 {
        partition { channel_id: Text, generation: U64 }
        clustering Ascending { start: U64 }
        values { live: U64, written: U64, counted_through: U64 }
    }
}
table! {
    pub(super) struct MessageRow in "messages" = 3 {
        partition { channel_id: Text, generation: U64, bucket: U64 }
        clustering Descending { id: U64 }
        values { author_id: Text, content: Text }
    }
}
table! {
    pub(super) struct NonceRow in "nonces" = 4 {
        partition { channel_id: Text, period: U64 }
        clustering Ascending { author_id: Text, nonce: Text }
        values { message_id: U64 }
    }
}
table! {
    pub(super) struct ReactorRow in "reactors" = 7 {
        partition { channel_id: Text, generation: U64, message_id: U64 }
        clustering Ascending { emoji: Text, user_id: Text }
        values {}
    }
}
table! {
    pub(super) struct MemberRow in "members" = 11 {
        partition { channel_id: Text, generation: U64 }
        clustering Ascending { user_id: Text }
        values {}
    }
}
table! {
    pub(super) struct JournalRow in "journal" = 12 {
        partition { channel_id: Text }
        clustering Ascending {}
        values { written_at: U64, changes: Blob }
    }
}
table! {
    pub(super) struct JobRow in "chores" = 13 {
        partition { shard: U64 }
        clustering Ascending { kind: Text, subject: Text, serial: U64 }
        values { progress: Text }
    }
}

pub(super) const WRITTEN_AT: u64 = WallClock::START_MICROS as u64 - 1_000_000;
/// The crashed node's timestamps were ahead of every clock.
pub(super) const CEILING: u64 = WallClock::START_MICROS as u64 + Duration::from_hours(1).as_micros() as u64;
pub(super) const LEASE_REGISTER: &str = "node/7";

pub(super) fn create_purge_row<'a>(channel_id: &'a str, progress: &'a str) -> JobRow<'a> {
    let shard = Slot::from_key(channel_id).index() as u64 % 16;
    JobRow { shard, kind: "purge", subject: channel_id, serial: 0, progress }
}

/// Puts a channel whose messages have `contents`, and ids from 1.
fn put_channel(batch: &mut WriteBatch, channel_id: &str, contents: &[&str]) {
    let count = contents.len() as u64;
    batch.put(&ChannelRow { channel_id, in_use: true, generation: 0, head: 2 });
    if count > 0 {
        batch.put(&BucketRow { channel_id, generation: 0, start: 1, live: count, written: count, counted_through: 2 });
    }
    for (id, content) in (1..).zip(contents) {
        batch.put(&MessageRow { channel_id, generation: 0, bucket: 1, id, author_id: "ada", content });
    }
}

pub(super) fn put_journal_row(
    batch: &mut WriteBatch,
    channel_id: &str,
    written_at: u64,
    fill: impl FnOnce(&mut WriteBatch),
) {
    let mut changes = WriteBatch::default();
    fill(&mut changes);
    batch.put(&JournalRow { channel_id, written_at, changes: changes.as_bytes() });
}

/// Writes the rows as a move does: without tombstones, and at a timestamp above that of the journaled batches.
pub(super) async fn write_format_1_rows(store: &dyn Store) {
    let mut rows = WriteBatch::default();
    put_channel(&mut rows, "unapplied", &["first"]);
    put_journal_row(&mut rows, "unapplied", WRITTEN_AT, |batch| put_channel(batch, "unapplied", &["edited", "second"]));

    put_channel(&mut rows, "erased", &["kept"]);
    put_channel(&mut rows, "erasing", &["kept", "erased"]);
    for channel_id in ["erased", "erasing"] {
        put_journal_row(&mut rows, channel_id, WRITTEN_AT, |batch| {
            batch.delete(&MessageRow::key(channel_id, 0, 1, 2));
            batch.put(&BucketRow { channel_id, generation: 0, start: 1, live: 1, written: 2, counted_through: 2 });
        });
    }

    let create_deleted_header = |channel_id| ChannelRow { channel_id, in_use: false, generation: 1, head: 2 };
    rows.put(&create_deleted_header("purged"));
    // The purge has passed `lee`, so only a purge that lost its checkpoint would remove that row.
    rows.put(&create_deleted_header("purging"));
    rows.put(&create_purge_row("purging", r#"{"MembersAfter":"mia"}"#));
    for user_id in ["lee", "zoe"] {
        rows.put(&MemberRow { channel_id: "purging", generation: 0, user_id });
    }
    // These three deletions are only in the journal.
    put_channel(&mut rows, "with-messages", &["deleted"]);
    put_channel(&mut rows, "with-members", &[]);
    rows.put(&MemberRow { channel_id: "with-members", generation: 0, user_id: "zoe" });
    put_channel(&mut rows, "with-orphans", &[]);
    rows.put(&ReactorRow { channel_id: "with-orphans", generation: 0, message_id: 2, emoji: "x", user_id: "zoe" });
    let orphans = r#"{"Orphans":{"message_ids":["1","2"],"last_removed":{"emoji":"","user_id":""}}}"#;
    for (channel_id, checkpoint) in
        [("purged", ""), ("purging", ""), ("with-messages", ""), ("with-members", ""), ("with-orphans", orphans)]
    {
        put_journal_row(&mut rows, channel_id, WRITTEN_AT, |batch| {
            batch.put(&create_purge_row(channel_id, checkpoint));
            batch.put(&create_deleted_header(channel_id));
        });
    }
    store.write(Arc::new(rows), CEILING).await.unwrap();
}

pub(super) async fn overwrite_register(store: &dyn Store, name: &str, value: Value) {
    let current = store.read_register(name).await.unwrap();
    assert!(store.compare_and_swap(name, &current, &value.to_string()).await.unwrap());
}

pub(super) async fn renew_format_1_lease(store: &dyn Store) {
    overwrite_register(store, LEASE_REGISTER, json!({"ceiling": CEILING, "fenced": false})).await;
}

/// `move_state` is null unless the store takes part in a move.
pub(super) async fn write_format_1_slot_map(store: &dyn Store, move_state: Value) {
    let member = json!({"id": 7, "address": "old:7470", "leaving": false, "slots": Vec::from_iter(0..SLOT_COUNT)});
    let map = json!({"secret": "secret", "floor": 5, "nodes": [member], "relocation": move_state});
    overwrite_register(store, "cluster", map).await;
}

pub(super) async fn create_format_1_cluster(seed: u64) -> TestCluster {
    let cluster = TestCluster::new(seed);
    cluster.store.set_format_version(1);
    let store = cluster.store.connect();
    write_format_1_rows(&*store).await;
    write_format_1_slot_map(&*store, Value::Null).await;
    renew_format_1_lease(&*store).await;
    cluster
}

pub(super) async fn scan_table(store: &dyn Store, table: &'static Table) -> Rows {
    store.scan_to_limit(TableScan::new(table, ScanStart::Tokens(TokenRange::RING)).limit(1 << 20)).await.unwrap()
}

pub(super) async fn wait_for_jobs(store: &dyn Store) {
    wait_until(async || scan_table(store, JobRow::TABLE).await.is_empty()).await;
}

/// Asserts that `service` serves the rows of [`write_format_1_rows`] with every batch applied and every purge finished.
pub(super) async fn assert_migrated(service: &Service, store: &dyn Store) {
    assert_eq!(store.read_format_version().await, Ok(2));
    assert_eq!(scan_table(store, JournalRow::TABLE).await.len(), 0);
    wait_for_jobs(store).await;
    for (channel, expected) in [
        ("unapplied", &["second", "edited"][..]),
        ("erased", &["kept"]),
        ("erasing", &["kept"]),
        ("with-messages", &[]),
    ] {
        let page = retry_transient_errors(|| read_page(service, channel, PageQuery::default())).await.unwrap();
        assert_eq!(Vec::from_iter(page.messages.iter().map(|message| message.content.as_str())), expected, "{channel}");
    }
    assert_eq!(scan_table(store, MessageRow::TABLE).await.len(), 4);
    assert_eq!(scan_table(store, ReactorRow::TABLE).await.len(), 0);
    let members = scan_table(store, MemberRow::TABLE).await;
    assert_eq!(members.decode(), Ok(vec![MemberRow { channel_id: "purging", generation: 0, user_id: "lee" }]));
}
