//! A process killed under load loses no acknowledged write, and no reader sees a partial write.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::future::join_all;
use throng_store::Store;
use throng_store::testing::fixtures::*;
use throng_store_embedded::{EmbeddedStore, OpenError};

use crate::harness::*;

const WRITER_COUNT: usize = 4;
/// Each write adds a post, and deletes the post whose id is lower by this much.
const RETAINED_POSTS: u64 = 40;

/// Returns the next id in `room`, and asserts that its posts are the result of complete writes.
async fn read_next_id(store: &dyn Store, room: usize) -> u64 {
    let stored_ids = read_post_ids(store, query_posts(&room.to_string())).await;
    let next = stored_ids.first().map_or(0, |newest| newest + 1);
    assert_eq!(stored_ids, Vec::from_iter((next.saturating_sub(RETAINED_POSTS)..next).rev()));
    next
}

async fn write_next_post(store: &dyn Store, room: usize, id: u64) {
    let room = &room.to_string();
    let body = &generate_random_bytes(id, 8000);
    let step = |write: &mut throng_store::WriteBatch| {
        write.put(&Post { room, day: 0, id, body });
        id.checked_sub(RETAINED_POSTS).inspect(|&old| write.delete(&Post::key(room, 0, old)));
    };
    apply_batch(store, step).await.unwrap();
}

/// The test runs itself as a child process, which exits when it is killed or its parent stops reading.
#[tokio::test]
async fn no_acknowledged_write_is_lost_to_kill_9() {
    if let Some(data_directory) = std::env::var_os(CHILD_DIRECTORY_VARIABLE) {
        let store = EmbeddedStore::open_with_compaction_delay(
            data_directory,
            &SCHEMA,
            MEMORY_BYTES,
            Duration::from_millis(100),
        )
        .unwrap();
        let write = async |room| {
            for id in read_next_id(&store, room).await..=u64::MAX {
                write_next_post(&store, room, id).await;
                println!("acknowledged {room} {id}");
            }
        };
        join_all((0..WRITER_COUNT).map(write)).await;
        return;
    }
    let data_directory = tempfile::tempdir().unwrap();
    let mut rng = fastrand::Rng::with_seed(9);
    let mut acknowledged = [0; WRITER_COUNT];
    for kills_left in (0..12).rev() {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "crashes::no_acknowledged_write_is_lost_to_kill_9", "--nocapture"])
            .env(CHILD_DIRECTORY_VARIABLE, data_directory.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let kill_after = rng.usize(1..600);
        let mut count = 0;
        for line in BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap) {
            let Some((room, id)) = line.split_once("acknowledged ").and_then(|(_, ack)| ack.split_once(' ')) else {
                continue;
            };
            acknowledged[room.parse::<usize>().unwrap()] = id.parse::<u64>().unwrap() + 1;
            count += 1;
            if count == kill_after {
                assert!(matches!(
                    EmbeddedStore::open(&data_directory, &SCHEMA, MEMORY_BYTES),
                    Err(OpenError::InUse { .. })
                ));
                child.kill().unwrap();
            }
        }
        child.wait().unwrap();
        assert!(count >= kill_after, "the child exited before it was killed");
        // Sometimes the next child does the recovery, and is killed while the old WAL still exists.
        if kills_left > 0 && rng.bool() {
            continue;
        }
        let store = EmbeddedStore::open(&data_directory, &SCHEMA, MEMORY_BYTES).unwrap();
        for (room, &acknowledged) in acknowledged.iter().enumerate() {
            assert!(read_next_id(&store, room).await >= acknowledged);
        }
    }
}

#[tokio::test]
async fn reads_are_atomic_and_monotonic() {
    let data_directory = tempfile::tempdir().unwrap();
    let store =
        EmbeddedStore::open_with_compaction_delay(&data_directory, &SCHEMA, MEMORY_BYTES, Duration::ZERO).unwrap();
    let write = async {
        for id in 0..500 {
            write_next_post(&store, 0, id).await;
        }
    };
    let read = async {
        let mut seen = 0;
        while seen < 500 {
            let next = read_next_id(&store, 0).await;
            assert!(next >= seen);
            seen = next;
        }
    };
    tokio::join!(write, read);
}
