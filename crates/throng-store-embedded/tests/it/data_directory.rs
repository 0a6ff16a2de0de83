//! A data directory that is foreign, locked, newer or corrupt is rejected and left unchanged.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::{TempDir, tempdir};
use throng_store::testing::fixtures::*;
use throng_store::{Error, FormatMismatch, Store};
use throng_store_embedded::{EmbeddedStore, OpenError};

use crate::harness::*;

/// Returns every file under `data_directory` by relative path. It skips files that are deleted concurrently.
pub(crate) fn read_files(data_directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    let mut directories = vec![data_directory.to_owned()];
    while let Some(next) = directories.pop() {
        for path in fs::read_dir(next).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                directories.push(path);
            } else if let Ok(bytes) = fs::read(&path) {
                files.insert(path.strip_prefix(data_directory).unwrap().to_owned(), bytes);
            }
        }
    }
    files
}

pub(crate) fn find_bytes(bytes: &[u8], pattern: &[u8]) -> Option<usize> {
    bytes.windows(pattern.len()).position(|window| window == pattern)
}

fn open_store(data_directory: impl AsRef<Path>) -> Result<EmbeddedStore, OpenError> {
    EmbeddedStore::open(data_directory, &SCHEMA, MEMORY_BYTES)
}

#[test]
fn new_data_directory_is_inaccessible_to_other_users() {
    let parent = tempdir().unwrap();
    let _store = open_store(parent.path().join("new")).unwrap();
    assert_eq!(fs::metadata(parent.path().join("new")).unwrap().permissions().mode() & 0o077, 0);
}

/// A data directory after a crash: posts 0 to 9 are acknowledged, each in its own WAL record, and none is flushed.
struct CrashedStore {
    data_directory: TempDir,
    segment: PathBuf,
    /// The content of the file `synced` before the last post.
    previous_sync_marker: Vec<u8>,
}

impl CrashedStore {
    async fn new() -> Self {
        let live = tempdir().unwrap();
        let data_directory = tempdir().unwrap();
        let store = open_store(&live).unwrap();
        let mut previous_sync_marker = Vec::new();
        for id in 0..10 {
            previous_sync_marker = fs::read(live.path().join("journal/synced")).unwrap();
            write_posts(&store, "hall", [id], format!("post {id}").as_bytes()).await.unwrap();
        }
        let files = read_files(live.path());
        for (path, bytes) in &files {
            fs::create_dir_all(data_directory.path().join(path).parent().unwrap()).unwrap();
            fs::write(data_directory.path().join(path), bytes).unwrap();
        }
        let (segment, _) = files.iter().find(|(_, bytes)| find_bytes(bytes, b"post 0").is_some()).unwrap();
        Self { segment: data_directory.path().join(segment), data_directory, previous_sync_marker }
    }

    fn sync_marker_path(&self) -> PathBuf {
        self.data_directory.path().join("journal/synced")
    }

    fn edit_wal(&self, pattern: &str, edit: impl FnOnce(&mut Vec<u8>, usize)) {
        let mut bytes = fs::read(&self.segment).unwrap();
        let offset = find_bytes(&bytes, pattern.as_bytes()).unwrap();
        edit(&mut bytes, offset);
        fs::write(&self.segment, bytes).unwrap();
    }

    fn assert_open_fails_without_changes(&self) -> String {
        let before = read_files(self.data_directory.path());
        let error = open_store(&self.data_directory).unwrap_err();
        assert!(matches!(error, OpenError::Corruption { .. }), "{error}");
        assert!(read_files(self.data_directory.path()) == before, "a failed open modified the data directory");
        error.to_string()
    }
}

#[tokio::test]
async fn drops_partial_last_record_and_accepts_writes() {
    let partial_writes: [fn(&mut Vec<u8>, usize); 3] = [
        |bytes, offset| bytes.truncate(offset),
        |bytes, offset| bytes[offset..].fill(0),
        |bytes, offset| bytes[offset - 45..offset].fill(0),
    ];
    for partial_write in partial_writes {
        let crashed = CrashedStore::new().await;
        crashed.edit_wal("post 9", partial_write);
        fs::write(crashed.sync_marker_path(), &crashed.previous_sync_marker).unwrap();
        let store = open_store(&crashed.data_directory).unwrap();
        write_posts(&store, "hall", [20], b"").await.unwrap();
        drop(store);
        assert_eq!(
            read_post_ids(&open_store(&crashed.data_directory).unwrap(), query_posts("hall")).await,
            [20, 8, 7, 6, 5, 4, 3, 2, 1, 0]
        );
    }
}

#[tokio::test]
async fn detects_any_corrupt_byte_inside_wal_without_sync_marker() {
    let crashed = CrashedStore::new().await;
    fs::write(crashed.sync_marker_path(), []).unwrap();
    crashed.edit_wal("post 9", |bytes, offset| bytes.truncate(offset + 100));
    let original = fs::read(&crashed.segment).unwrap();
    for offset in find_bytes(&original, b"post 3").unwrap()..find_bytes(&original, b"post 4").unwrap() {
        let mut bytes = original.clone();
        bytes[offset] ^= 1;
        fs::write(&crashed.segment, bytes).unwrap();
        crashed.assert_open_fails_without_changes();
    }
}

#[tokio::test]
async fn documented_repair_recovers_writes_before_corruption() {
    let crashed = CrashedStore::new().await;
    crashed.edit_wal("post 3", |bytes, offset| bytes[offset] ^= 1);
    let message = crashed.assert_open_fails_without_changes();
    let byte = message.split_once("at byte ").unwrap().1.split_once(',').unwrap().0;
    crashed.edit_wal("post 2", |bytes, _| bytes.truncate(byte.parse().unwrap()));
    fs::remove_file(crashed.sync_marker_path()).unwrap();
    assert_eq!(read_post_ids(&open_store(&crashed.data_directory).unwrap(), query_posts("hall")).await, [2, 1, 0]);
}

#[tokio::test]
async fn detects_loss_of_acknowledged_writes() {
    let corruptions: [fn(&CrashedStore); 5] = [
        |crashed| crashed.edit_wal("post 9", |bytes, offset| bytes[offset] ^= 1),
        |crashed| crashed.edit_wal("post 5", |bytes, offset| bytes.truncate(offset)),
        |crashed| fs::remove_file(&crashed.segment).unwrap(),
        |crashed| fs::remove_dir_all(crashed.data_directory.path().join("journal")).unwrap(),
        |crashed| fs::remove_file(crashed.data_directory.path().join("tree/current")).unwrap(),
    ];
    for corrupt in corruptions {
        let crashed = CrashedStore::new().await;
        corrupt(&crashed);
        crashed.assert_open_fails_without_changes();
    }
}

#[tokio::test]
async fn detects_any_corrupt_manifest_byte_and_removes_no_table() {
    let data_directory = tempdir().unwrap();
    write_posts(&open_store(&data_directory).unwrap(), "hall", [1], b"hello").await.unwrap();
    let original = read_files(data_directory.path());
    let version = u64::from_le_bytes(*original[Path::new("tree/current")].first_chunk().unwrap());
    let manifest = PathBuf::from(format!("tree/v{version}"));
    for offset in 0..original[&manifest].len() {
        let mut bytes = original[&manifest].clone();
        bytes[offset] ^= 1;
        fs::write(data_directory.path().join(&manifest), bytes).unwrap();
        assert!(matches!(open_store(&data_directory), Err(OpenError::Corruption { .. })), "byte {offset}");
    }
    fs::write(data_directory.path().join(&manifest), &original[&manifest]).unwrap();
    assert_eq!(read_post_ids(&open_store(&data_directory).unwrap(), query_posts("hall")).await, [1]);
}

#[tokio::test]
async fn corrupt_table_file_returns_error_instead_of_wrong_row() {
    let data_directory = tempdir().unwrap();
    let body = generate_random_bytes(1, 100);
    write_posts(&open_store(&data_directory).unwrap(), "hall", [1], &body).await.unwrap();
    let (table, mut bytes) =
        read_files(data_directory.path()).into_iter().find(|(path, _)| path.starts_with("tree/tables")).unwrap();
    let offset = find_bytes(&bytes, &body[40..60]).unwrap();
    bytes[offset] ^= 1;
    fs::write(data_directory.path().join(&table), bytes).unwrap();
    match open_store(&data_directory) {
        Ok(store) => assert!(matches!(store.read(query_posts("hall")).await, Err(Error::Corruption(_)))),
        Err(error) => assert!(matches!(error, OpenError::Corruption { .. }), "{error}"),
    }
    fs::remove_file(data_directory.path().join(table)).unwrap();
    assert!(matches!(open_store(&data_directory), Err(OpenError::Corruption { .. })));
}

#[test]
fn rejects_newer_format() {
    let data_directory = tempdir().unwrap();
    EmbeddedStore::open(&data_directory, &NEWER_SCHEMA, MEMORY_BYTES).unwrap();
    let error = open_store(&data_directory).unwrap_err();
    let OpenError::Format(FormatMismatch { found, expected, .. }) = error else { panic!("{error}") };
    assert_eq!([found, expected], ["1.2", "1.1"]);
}

#[tokio::test]
async fn raises_earlier_format_and_stays_locked() {
    let data_directory = tempdir().unwrap();
    write_posts(&open_store(&data_directory).unwrap(), "hall", [1], b"").await.unwrap();
    // A crash during an earlier raise left its temporary file.
    fs::write(data_directory.path().join("throng-store.new"), "format 1.2\nformat").unwrap();
    let open_with_newer_schema = || EmbeddedStore::open(&data_directory, &NEWER_SCHEMA, MEMORY_BYTES);
    let store = open_with_newer_schema().unwrap();
    assert_eq!(store.read_format_version().await, Ok(1));

    let marker_path = data_directory.path().join("throng-store");
    let replaced_marker = fs::File::open(&marker_path).unwrap();
    store.raise_format_version(2).await.unwrap();
    assert_eq!(fs::read_to_string(marker_path).unwrap(), "format 1.2\n");
    assert!(matches!(open_with_newer_schema(), Err(OpenError::InUse { .. })));
    assert!(replaced_marker.try_lock().is_err());

    drop(store);
    assert!(matches!(open_store(&data_directory), Err(OpenError::Format(_))));
    let store = open_with_newer_schema().unwrap();
    assert_eq!(store.read_format_version().await, Ok(2));
    assert_eq!(read_post_ids(&store, query_posts("hall")).await, [1]);
}

#[test]
fn rejects_directory_with_foreign_files_and_accepts_new_volume() {
    let data_directory = tempdir().unwrap();
    fs::create_dir(data_directory.path().join("lost+found")).unwrap();
    fs::write(data_directory.path().join("thesis.txt"), "mine").unwrap();
    assert!(
        matches!(open_store(&data_directory), Err(OpenError::NotEmpty { file, .. }) if file == Path::new("thesis.txt"))
    );
    assert_eq!(read_files(data_directory.path()).len(), 1);
    assert!(matches!(open_store(data_directory.path().join("thesis.txt")), Err(OpenError::Io { .. })));
    fs::remove_file(data_directory.path().join("thesis.txt")).unwrap();
    open_store(&data_directory).unwrap();
}

#[tokio::test]
async fn close_completes_queued_writes_and_rejects_later_calls() {
    let data_directory = tempdir().unwrap();
    let store = open_store(&data_directory).unwrap();
    let writes = futures_util::future::join_all((0..20).map(|id| write_posts(&store, "hall", [id], b"")));
    let (outcomes, ()) = tokio::join!(biased; writes, store.close());
    assert!(outcomes.iter().all(Result::is_ok));
    assert!(matches!(write_posts(&store, "hall", [99], b"").await, Err(Error::Stopped(_))));
    assert!(matches!(store.read(query_posts("hall")).await, Err(Error::Stopped(_))));
    assert_eq!(read_post_ids(&open_store(&data_directory).unwrap(), query_posts("hall")).await.len(), 20);
}
