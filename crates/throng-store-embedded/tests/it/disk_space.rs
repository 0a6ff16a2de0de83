//! A full disk fails only writes, and deleted data is removed from the disk.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use throng_store::testing::fixtures::*;
use throng_store::{Error, Store};
use throng_store_embedded::EmbeddedStore;

use crate::data_directory::{find_bytes, read_files};
use crate::harness::*;

fn is_on_disk(data_directory: &Path, bytes: &[u8]) -> bool {
    read_files(data_directory).values().any(|file| find_bytes(file, bytes).is_some())
}

#[tokio::test]
async fn idle_store_removes_deleted_and_overwritten_bytes_from_disk() {
    let data_directory = tempfile::tempdir().unwrap();
    let [flushed, in_wal, overwritten, kept] = [1, 2, 3, 4].map(|seed| generate_random_bytes(seed, 64));
    write_posts(&EmbeddedStore::open(&data_directory, &SCHEMA, MEMORY_BYTES).unwrap(), "hall", [1], &flushed)
        .await
        .unwrap();
    assert!(is_on_disk(data_directory.path(), &flushed[16..48]));

    let store =
        EmbeddedStore::open_with_compaction_delay(&data_directory, &SCHEMA, MEMORY_BYTES, Duration::from_secs(1))
            .unwrap();
    write_posts(&store, "hall", [2], &in_wal).await.unwrap();
    write_posts(&store, "hall", [3], &overwritten).await.unwrap();
    write_posts(&store, "hall", [3], &kept).await.unwrap();
    apply_batch(&store, |write| [1, 2].iter().for_each(|&id| write.delete(&Post::key("hall", 0, id)))).await.unwrap();
    wait_until("only the live value is on the disk", async || {
        let on_disk = [&flushed, &in_wal, &overwritten, &kept].map(|it| is_on_disk(data_directory.path(), &it[16..48]));
        on_disk == [false, false, false, true]
    })
    .await;
    assert_eq!(read_post_ids(&store, query_posts("hall")).await, [3]);
}

#[tokio::test]
async fn many_deletions_trigger_full_compaction_immediately() {
    let data_directory = tempfile::tempdir().unwrap();
    let store =
        EmbeddedStore::open_with_compaction_delay(&data_directory, &SCHEMA, MEMORY_BYTES, Duration::from_secs(3600))
            .unwrap();
    let get_directory_bytes = || read_files(data_directory.path()).values().map(Vec::len).sum::<usize>();
    for batch_index in 0..40 {
        let fill = |write: &mut throng_store::WriteBatch| {
            for id in batch_index * 100..(batch_index + 1) * 100 {
                write.put(&Post { room: "hall", day: 0, id, body: &generate_random_bytes(id, 2000) });
            }
        };
        apply_batch(&store, fill).await.unwrap();
    }
    wait_until("the rows are on the disk", async || get_directory_bytes() > 8_000_000).await;
    apply_batch(&store, |write| (1..4000).for_each(|id| write.delete(&Post::key("hall", 0, id)))).await.unwrap();
    wait_until("the space is reclaimed", async || get_directory_bytes() < 100_000).await;
    assert_eq!(read_post_ids(&store, query_posts("hall")).await, [0]);
}

/// Reruns `test` in a child process, under `shell` and after `setup`. Returns the directory to use in the child, and
/// `None` in the parent.
fn rerun_in_child(test: &str, shell: &[&str], setup: &str) -> Option<PathBuf> {
    if let Some(data_directory) = std::env::var_os(CHILD_DIRECTORY_VARIABLE) {
        return Some(data_directory.into());
    }
    let data_directory = tempfile::tempdir().unwrap();
    let child = Command::new(shell[0])
        .args(&shell[1..])
        .args(["-c", &format!(r#"{setup} && exec "$0" --exact disk_space::{test}"#)])
        .arg(std::env::current_exe().unwrap())
        .env(CHILD_DIRECTORY_VARIABLE, data_directory.path())
        .output()
        .unwrap_or_else(|error| panic!("this test needs `{}`: {error}", shell[0]));
    let output = String::from_utf8_lossy(&child.stdout) + String::from_utf8_lossy(&child.stderr);
    assert!(output.contains(" 1 passed"), "under {shell:?}, after `{setup}`:\n{output}");
    None
}

/// A file size limit simulates a failing disk.
#[tokio::test]
async fn failed_write_stops_store_and_loses_no_acknowledged_write() {
    let test = "failed_write_stops_store_and_loses_no_acknowledged_write";
    let Some(data_directory) = rerun_in_child(test, &["sh"], "trap '' XFSZ && ulimit -f 2048") else { return };
    let store = EmbeddedStore::open(&data_directory, &SCHEMA, MEMORY_BYTES).unwrap();
    write_posts(&store, "hall", [1], b"").await.unwrap();
    assert!(matches!(
        write_posts(&store, "hall", [2], &generate_random_bytes(1, 3 << 20)).await,
        Err(Error::Stopped(_))
    ));
    assert!(matches!(write_posts(&store, "hall", [3], b"").await, Err(Error::Stopped(_))));
    assert!(matches!(store.read(query_posts("hall")).await, Err(Error::Stopped(_))));
    store.close().await;
    assert_eq!(
        read_post_ids(&EmbeddedStore::open(&data_directory, &SCHEMA, MEMORY_BYTES).unwrap(), query_posts("hall")).await,
        [1]
    );
}

/// The disk is a tmpfs in a user namespace, which needs no root where the system allows those.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn full_disk_rejects_writes_serves_reads_and_recovers() {
    let test = "full_disk_rejects_writes_serves_reads_and_recovers";
    let shell = ["unshare", "--user", "--map-root-user", "--mount", "sh"];
    let mount = format!(r#"mount -t tmpfs -o size=64m tmpfs "${CHILD_DIRECTORY_VARIABLE}""#);
    let Some(disk) = rerun_in_child(test, &shell, &mount) else { return };
    let data_directory = disk.join("store");
    let filler_file = disk.join("ballast");
    let open = || EmbeddedStore::open(&data_directory, &SCHEMA, 256 << 20).unwrap();
    let mut next = 0;
    let mut add_post = async |store: &dyn Store| {
        let outcome = write_posts(store, "hall", [next], &generate_random_bytes(next, 100_000)).await;
        assert!(matches!(outcome, Ok(()) | Err(Error::DiskFull | Error::Unavailable(_))), "{outcome:?}");
        next += u64::from(outcome.is_ok());
        (outcome, next)
    };
    let assert_post_count = async |store: &dyn Store, count| {
        assert_eq!(read_post_ids(store, query_posts("hall").reverse(true)).await, Vec::from_iter(0..count));
    };

    // Another program fills the disk completely.
    let store = open();
    add_post(&store).await.0.unwrap();
    std::io::copy(&mut std::io::repeat(1), &mut File::create(&filler_file).unwrap()).unwrap_err();
    assert_eq!(add_post(&store).await.0, Err(Error::DiskFull));
    assert_post_count(&store, 1).await;
    drop(store);
    let store = open();
    assert_post_count(&store, 1).await;
    assert_eq!(add_post(&store).await.0, Err(Error::DiskFull));

    // It frees half, which the store then fills.
    File::options().write(true).open(&filler_file).unwrap().set_len(32 << 20).unwrap();
    let mut count = 0;
    wait_until("the store has filled the disk", async || {
        loop {
            let outcome;
            (outcome, count) = add_post(&store).await;
            if outcome.is_err() {
                return outcome == Err(Error::DiskFull) && count > 200;
            }
        }
    })
    .await;
    assert_post_count(&store, count).await;

    fs::remove_file(&filler_file).unwrap();
    wait_until("writes resume", async || add_post(&store).await.1 >= count + 100).await;
    drop(store);
    assert_post_count(&open(), count + 100).await;
}
