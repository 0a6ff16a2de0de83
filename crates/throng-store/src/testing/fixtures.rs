//! Test tables that cover every key layout and column type, and shorthand for using them.

#![allow(missing_docs, reason = "test fixtures")]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::{
    Blob, Bool, LabeledCountList, RangeQuery, Result, Row, Schema, Store, Text, TextList, TimestampMillis, U64,
    WriteBatch, table,
};

table! {
    pub struct Post in "posts" = 1 {
        partition { room: Text, day: U64 }
        clustering Descending { id: U64 }
        values { body: Blob }
    }
}

table! {
    pub struct Vote in "votes" = 2 {
        partition { room: Text }
        clustering Ascending { post: U64, voter: Text }
        values { weight: U64 }
    }
}

table! {
    pub struct Room in "rooms" = 3 {
        partition { room: Text }
        clustering Ascending {}
        // Two of these names are reserved in CQL.
        values {
            order: U64,
            table: Text,
            open: Bool,
            closed_at: TimestampMillis,
            icon: Blob,
            tags: TextList,
            scores: LabeledCountList,
        }
    }
}

table! {
    pub struct Ticket in "tickets" = 4 {
        partition { room: Text }
        clustering Ascending { code: Text }
        values {}
        ttl Duration::from_secs(2)
    }
}

pub static SCHEMA: Schema =
    Schema { version: 1, tables: &[Post::TABLE, Vote::TABLE, Room::TABLE, Ticket::TABLE], retired_tables: &[] };
pub static NEWER_SCHEMA: Schema = Schema { version: 2, ..SCHEMA };

/// Writes the mutations that `fill` adds, at a timestamp above that of every earlier call.
pub async fn apply_batch(store: &dyn Store, fill: impl FnOnce(&mut WriteBatch)) -> Result<()> {
    static CLOCK: AtomicU64 = AtomicU64::new(1_700_000_000_000_000);
    let mut write = WriteBatch::default();
    fill(&mut write);
    store.write(Arc::new(write), CLOCK.fetch_add(1, Ordering::Relaxed)).await
}

pub async fn write_posts(store: &dyn Store, room: &str, ids: impl IntoIterator<Item = u64>, body: &[u8]) -> Result<()> {
    apply_batch(store, |write| ids.into_iter().for_each(|id| write.put(&Post { room, day: 0, id, body }))).await
}

pub fn query_posts(room: &str) -> RangeQuery {
    RangeQuery::new(Post::partition(room, 0))
}

pub async fn read_post_ids(store: &dyn Store, query: RangeQuery) -> Vec<u64> {
    store.read(query).await.unwrap().decode::<Post>().unwrap().iter().map(|post| post.id).collect()
}

/// Returns `length` incompressible bytes.
pub fn generate_random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub async fn wait_until(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition().await {
        assert!(Instant::now() < deadline, "timed out after 60 s waiting until {description}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
