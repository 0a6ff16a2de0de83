//! The conformance suite: the contract of [`Store`], as assertions that every back end runs.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;

use futures_util::future::join_all;

use super::fixtures::*;
use super::model::Model;
use crate::column::{LabeledCount, TimestampMillis};
use crate::key::Key;
use crate::range_query::RangeQuery;
use crate::row::Row;
use crate::rows::Rows;
use crate::store::{Register, Store};
use crate::table_scan::{ScanStart, TableScan};
use crate::token_range::TokenRange;
use crate::write_batch::{Mutation, WriteBatch};

/// Runs every check on `store`, which must be empty and have [`SCHEMA`]. The checks use separate partitions of one
/// store, because a keyspace takes seconds to create.
pub async fn assert_conformance(store: &dyn Store) {
    assert_every_column_type_round_trips(store).await;
    assert_scan_visits_each_partition_once(store).await;
    assert_token_scan_visits_each_row_once(store).await;
    Model::new(1, 0).run_rounds(store, 120).await;
    assert_bounds_above_highest_key_are_clamped(store).await;
    assert_large_partition_is_readable_by_range_and_keys(store).await;
    assert_read_stops_at_max_bytes(store).await;
    assert_page_size_change_repeats_no_row(store).await;
    assert_row_is_found_after_many_tombstones(store).await;
    assert_wide_and_large_writes_succeed(store).await;
    assert_row_expires_after_ttl(store).await;
    assert_one_concurrent_swap_succeeds(store).await;
    if store.capabilities().write_timestamps {
        assert_higher_timestamp_wins_and_delete_wins_tie(store).await;
        assert_mutations_keep_their_own_timestamps(store).await;
        assert_register_is_listed_until_removed(store).await;
    }
    assert_format_version_only_increases(store).await;
}

async fn assert_mutations_keep_their_own_timestamps(store: &dyn Store) {
    let write_votes = async |votes: &[(&str, u64)]| {
        let mut write = WriteBatch::default();
        for &(voter, timestamp) in votes {
            let mut vote = WriteBatch::default();
            vote.put(&Vote { room: "timestamps", post: 1, voter, weight: timestamp });
            write.append_at(&vote, timestamp);
        }
        store.write(write.into(), 1).await.unwrap();
    };
    write_votes(&[("a", 20), ("b", 20)]).await;
    write_votes(&[("a", 10), ("b", 40), ("b", 30)]).await;
    let rows = store.read(RangeQuery::new(Vote::partition("timestamps"))).await.unwrap();
    assert_eq!(Vec::from_iter(rows.decode::<Vote>().unwrap().iter().map(|vote| vote.weight)), [20, 40]);
}

async fn assert_format_version_only_increases(store: &dyn Store) {
    assert_eq!(store.read_format_version().await, Ok(SCHEMA.version));
    for result in join_all([9, 10, 10].map(|version| store.raise_format_version(version))).await {
        result.unwrap();
    }
    store.raise_format_version(2).await.unwrap();
    assert_eq!(store.read_format_version().await, Ok(10));
}

async fn assert_every_column_type_round_trips(store: &dyn Store) {
    let full = Room {
        room: "кухня 🍳",
        order: u64::MAX,
        table: "'; DROP TABLE rooms; -- \0",
        open: true,
        closed_at: Some(-1),
        icon: &[0, 255],
        tags: vec!["b", "", "b"],
        scores: vec![
            LabeledCount { label: "❤", total: 1 << 40, listed: 0 },
            LabeledCount { label: "", total: 0, listed: 7 },
        ],
    };
    let empty = Room { room: full.room, ..Room::default() };
    let times = [0, TimestampMillis::NONE_IN_CQL + 1].map(|time| Room { closed_at: Some(time), ..empty.clone() });
    for room in [&full, &empty].into_iter().chain(&times) {
        let mut written = WriteBatch::default();
        written.put(room);
        apply_batch(store, |write| *write = written.clone()).await.unwrap();
        let rows = store.get(vec![Room::key(room.room)]).await.unwrap();
        assert_eq!(format!("{:?}", rows.decode::<Room>().unwrap()), format!("[{room:?}]"));
        assert_eq!(rows.raw().next().map(|row| row.value), written.changes().next().unwrap().value);
    }
    apply_batch(store, |write| write.delete(&Room::key(full.room))).await.unwrap();
    assert!(store.read(RangeQuery::new(Room::key(full.room))).await.unwrap().is_empty());

    for (name, room) in [("new full", &full), ("new empty", &empty), ("new time", &times[0])] {
        let mut encoded = WriteBatch::default();
        encoded.put(&Room { room: name, ..room.clone() });
        let mutation = Mutation { is_new: true, ..encoded.changes().next().unwrap() };
        apply_batch(store, |write| write.push_mutation(mutation)).await.unwrap();
        assert_eq!(store.get(vec![Room::key(name)]).await.unwrap().raw().next().map(|row| row.value), mutation.value);
        apply_batch(store, |write| write.delete(&Room::key(name))).await.unwrap();
    }
}

async fn assert_scan_visits_each_partition_once(store: &dyn Store) {
    let names: BTreeSet<_> = (0..50).map(|number| format!("room {number}")).collect();
    apply_batch(store, |write| names.iter().for_each(|room| write.put(&Room { room, ..Room::default() })))
        .await
        .unwrap();
    let scan_rooms = |after: Option<&String>| {
        TableScan::new(Room::TABLE, ScanStart::AfterPartition(after.map(|room| Room::key(room))))
    };
    let mut paged_names = Vec::new();
    for rows in read_scan_pages(store, scan_rooms(None).limit(7)).await {
        paged_names.extend(rows.decode::<Room>().unwrap().iter().map(|room| room.room.to_owned()));
    }
    let mut visited = Vec::<String>::new();
    loop {
        let rows = store.scan_to_limit(scan_rooms(visited.last()).limit(7)).await.unwrap();
        visited.extend(rows.decode::<Room>().unwrap().iter().map(|room| room.room.to_owned()));
        assert!(rows.len() <= 7);
        if rows.len() < 7 {
            break;
        }
        // A scan can resume from a partition that was deleted.
        apply_batch(store, |write| write.delete(&Room::key(visited.last().unwrap()))).await.unwrap();
    }
    assert_eq!(visited, paged_names, "a scan has one order, whether it resumes from `rest` or from a partition");
    visited.sort();
    assert_eq!(visited, Vec::from_iter(names));
    for start in [ScanStart::AfterPartition(None), ScanStart::Tokens(TokenRange::RING)] {
        let page = store.scan(TableScan::new(Room::TABLE, start).limit(0)).await.unwrap();
        assert!(page.rows.is_empty() && page.rest.is_none());
    }
}

/// Reads every page of `scan`, and asserts that none exceeds its `limit`.
async fn read_scan_pages(store: &dyn Store, scan: TableScan) -> Vec<Rows> {
    let limit = scan.limit;
    let mut pages = Vec::new();
    let mut rest = Some(scan);
    while let Some(scan) = rest {
        let page = store.scan(scan).await.unwrap();
        assert!(page.rows.len() <= limit);
        pages.push(page.rows);
        rest = page.rest;
    }
    pages
}

async fn assert_bounds_above_highest_key_are_clamped(store: &dyn Store) {
    let top = i64::MAX as u64;
    let at = |id| Post::key("edges", 0, id);
    write_posts(store, "edges", [0, 1, top], b"").await.unwrap();
    assert_eq!(read_post_ids(store, query_posts("edges").from(Excluded(at(u64::MAX)))).await, [top, 1, 0]);
    assert_eq!(read_post_ids(store, query_posts("edges").from(Excluded(at(top + 1))).limit(1)).await, [top]);
    assert_eq!(read_post_ids(store, query_posts("edges").from(Excluded(at(top))).reverse(true)).await, [0, 1]);
    assert_eq!(read_post_ids(store, query_posts("edges").to(Included(at(top + 1)))).await, [0_u64; 0]);
    assert_eq!(read_post_ids(store, query_posts("edges").from(Excluded(at(0)))).await, [0_u64; 0]);
    assert!(store.get(vec![at(top + 1), at(u64::MAX)]).await.unwrap().is_empty());
}

async fn assert_large_partition_is_readable_by_range_and_keys(store: &dyn Store) {
    write_posts(store, "long", 0..2500, b"x").await.unwrap();
    assert_eq!(read_post_ids(store, query_posts("long").reverse(true)).await, Vec::from_iter(0..2500));
    let keys = (2200..2600).map(|id| Post::key("long", 0, id)).collect();
    assert_eq!(store.get(keys).await.unwrap().len(), 300);
    assert!(store.get(Vec::new()).await.unwrap().is_empty());
}

async fn assert_read_stops_at_max_bytes(store: &dyn Store) {
    write_posts(store, "heavy", 0..12, &generate_random_bytes(1, 200_000)).await.unwrap();
    assert_eq!(read_post_ids(store, query_posts("heavy").max_bytes(500_000)).await, [11, 10, 9]);
    assert_eq!(read_post_ids(store, query_posts("heavy").max_bytes(0).reverse(true)).await, [0]);
}

/// After large rows, a CQL read starts with a small page and then fetches more.
async fn assert_page_size_change_repeats_no_row(store: &dyn Store) {
    write_posts(store, "light", 0..40, b"x").await.unwrap();
    read_post_ids(store, query_posts("heavy").limit(1)).await;
    assert_eq!(
        read_post_ids(store, query_posts("light").reverse(true).limit(30).max_bytes(500_000)).await,
        Vec::from_iter(0..30)
    );
}

async fn assert_token_scan_visits_each_row_once(store: &dyn Store) {
    write_posts(store, "walked", 0..1100, b"x").await.unwrap();
    for limit in [TableScan::PAGE_ROWS, 100] {
        let mut visited = Vec::new();
        for tokens in TokenRange::RING.split(2) {
            for rows in
                read_scan_pages(store, TableScan::new(Post::TABLE, ScanStart::Tokens(tokens)).limit(limit)).await
            {
                let posts = rows.decode::<Post>().unwrap();
                visited.extend(posts.iter().filter(|post| post.room == "walked").map(|post| post.id));
            }
        }
        assert_eq!(visited, Vec::from_iter((0..1100).rev()));
    }
}

async fn assert_row_is_found_after_many_tombstones(store: &dyn Store) {
    write_posts(store, "purged", 0..3000, b"x").await.unwrap();
    apply_batch(store, |write| (1..3000).for_each(|id| write.delete(&Post::key("purged", 0, id)))).await.unwrap();
    assert_eq!(read_post_ids(store, query_posts("purged").limit(50)).await, [0]);
}

async fn assert_wide_and_large_writes_succeed(store: &dyn Store) {
    let wide =
        |write: &mut WriteBatch| (0..5000).for_each(|day| write.put(&Post { room: "wide", day, id: day, body: b"" }));
    apply_batch(store, wide).await.unwrap();
    for day in (0..5000).step_by(499) {
        assert_eq!(read_post_ids(store, RangeQuery::new(Post::partition("wide", day))).await, [day]);
    }
    let body = generate_random_bytes(2, 5 << 20);
    write_posts(store, "large", 0..2, &body).await.unwrap();
    let rows = store.read(query_posts("large")).await.unwrap();
    assert!(rows.len() == 2 && rows.decode::<Post>().unwrap().iter().all(|post| post.body == body));
}

async fn assert_row_expires_after_ttl(store: &dyn Store) {
    let ticket = Ticket { room: "hall", code: "" };
    let written = tokio::time::Instant::now();
    apply_batch(store, |write| write.put(&ticket)).await.unwrap();
    wait_until("the ticket has expired", async || {
        let rows = store.get(vec![Ticket::key("hall", "")]).await.unwrap();
        assert!(rows.first::<Ticket>().unwrap().is_none_or(|read| read.room == "hall"));
        rows.is_empty()
    })
    .await;
    assert!(written.elapsed() >= Ticket::TABLE.ttl.unwrap());
    assert!(store.read(RangeQuery::new(Ticket::partition("hall"))).await.unwrap().is_empty());
}

async fn assert_one_concurrent_swap_succeeds(store: &dyn Store) {
    let mut state = store.read_register("lease").await.unwrap();
    assert_eq!(state, Register::default());
    assert!(!store.compare_and_swap("lease", &Register { version: 1, value: String::new() }, "early").await.unwrap());
    for _ in 0..3 {
        let candidates = ["a", "b", ""].map(|value| state.next(value.into()));
        let outcomes =
            join_all(candidates.iter().map(|next| store.compare_and_swap("lease", &state, &next.value))).await;
        state = store.read_register("lease").await.unwrap();
        assert!(candidates.contains(&state));
        // Under contention a distributed store may fail a swap with an unknown outcome, but never reports a wrong one.
        for (next, outcome) in candidates.iter().zip(outcomes) {
            assert!(outcome.map_or(store.capabilities().multi_process, |is_applied| is_applied == (*next == state)));
        }
    }
    assert!(!store.compare_and_swap("lease", &Register { value: "other".into(), ..state.clone() }, "c").await.unwrap());
    assert!(!store.compare_and_swap("lease", &Register { version: state.version - 1, ..state }, "c").await.unwrap());
    assert!(!store.compare_and_swap("lease", &Register::default(), "c").await.unwrap());
    assert_eq!(store.read_register("another").await.unwrap(), Register::default());
}

async fn assert_register_is_listed_until_removed(store: &dyn Store) {
    let register = Register::default().next("a".into());
    let entry = ("removable".to_owned(), register.clone());
    assert!(store.compare_and_swap("removable", &Register::default(), "a").await.unwrap());
    assert!(!store.remove_register("removable", &Register::default().next("b".into())).await.unwrap());
    assert!(store.list_registers(100).await.unwrap().contains(&entry));
    assert_eq!(store.list_registers(1).await.unwrap().len(), 1);

    assert!(store.remove_register("removable", &register).await.unwrap());
    assert!(!store.list_registers(100).await.unwrap().contains(&entry));
    assert!(!store.compare_and_swap("removable", &register, "b").await.unwrap());
    assert_eq!(store.read_register("removable").await.unwrap(), Register::default());
}

async fn assert_higher_timestamp_wins_and_delete_wins_tie(store: &dyn Store) {
    let key: Key = Vote::key("late", 1, "ada");
    for (timestamp, weight, expected) in
        [(20, Some(2), Some(2)), (10, Some(9), Some(2)), (19, None, Some(2)), (20, None, None), (20, Some(2), None)]
    {
        let mut write = WriteBatch::default();
        match weight {
            Some(weight) => write.put(&Vote { room: "late", post: 1, voter: "ada", weight }),
            None => write.delete(&key),
        }
        store.write(Arc::new(write), timestamp).await.unwrap();
        let rows = store.get(vec![key.clone()]).await.unwrap();
        assert_eq!(rows.first::<Vote>().unwrap().map(|vote| vote.weight), expected);
    }
}
