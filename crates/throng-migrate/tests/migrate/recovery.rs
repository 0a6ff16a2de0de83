//! After any failure, the target equals the source, or the report lists the pending ranges.

use std::future::pending;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use serde_json::Value;
use throng_migrate::{Error, Limits, MigrateOptions, Migration, Progress, Side, TokenRange};
use tokio::time::sleep;

use crate::fixture::{Fixture, create_limits, create_options, migrate};
use crate::proxy::{InjectedError, ProxyAction, Request, start_proxy};

const CREATE_TABLE: &str = "CREATE TABLE $a.t (p int, c int, v text, PRIMARY KEY (p, c))";
const SELECT_ROWS: &str = "SELECT p, c, v, WRITETIME(v) FROM $a.t";

async fn create_populated_fixture(partitions: usize, rows: usize) -> Fixture {
    let db = Fixture::new(CREATE_TABLE).await;
    db.execute_for_each(rows, |n| format!("INSERT INTO $a.t (p, c, v) VALUES ({}, {n}, 'row {n}')", n % partitions))
        .await;
    db
}

async fn add_lists_and_counters(db: &Fixture, rows: usize) {
    db.execute(
        "CREATE TABLE $a.lists (p int PRIMARY KEY, l list<int>); CREATE TABLE $a.counts (p int PRIMARY KEY, n counter)",
    )
    .await;
    db.execute_for_each(rows, |p| {
        format!("INSERT INTO $a.lists (p, l) VALUES ({p}, [1, {p}]); UPDATE $a.counts SET n = n + {p} WHERE p = {p}")
    })
    .await;
}

async fn assert_all_same(db: &Fixture) {
    for query in [SELECT_ROWS, "SELECT p, l, WRITETIME(l) FROM $a.lists", "SELECT * FROM $a.counts"] {
        db.assert_same(query).await;
    }
}

fn create_checkpoint_options(checkpoint: &Path, limits: Limits) -> MigrateOptions {
    MigrateOptions { checkpoint: Some(checkpoint.to_owned()), limits, ..create_options() }
}

fn create_rate_limits(rows_per_second: u64) -> Limits {
    Limits { max_rows_per_second: rows_per_second.try_into().ok(), ..create_limits() }
}

async fn wait_for_rows(progress: &Progress, rows: u64) {
    while progress.snapshot().rows < rows {
        sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn timeouts_overloads_and_disconnects_cause_no_loss_or_duplicates() {
    let db = create_populated_fixture(300, 1500).await;
    add_lists_and_counters(&db, 16).await;
    let mut random = fastrand::Rng::with_seed(1);
    let from = start_proxy(&db.source_keyspace, move |request| match request.parse_scan().map(|_| random.u8(..12)) {
        Some(0) => ProxyAction::Reject(InjectedError::ReadTimeout),
        Some(1) => ProxyAction::Reject(InjectedError::Overloaded),
        Some(2) if random.u8(..4) == 0 => ProxyAction::ApplyAndDisconnect,
        _ => ProxyAction::Forward,
    })
    .await;
    let mut writes = 0..;
    let to = start_proxy(&db.target_keyspace, move |request| {
        match request.is_write().then(|| writes.next().unwrap() % 16) {
            Some(2) => ProxyAction::ApplyAndReject(InjectedError::WriteTimeout),
            Some(6) => ProxyAction::Reject(InjectedError::WriteTimeout),
            Some(10) => ProxyAction::Reject(InjectedError::Overloaded),
            Some(14) => ProxyAction::ApplyAndDisconnect,
            _ => ProxyAction::Forward,
        }
    })
    .await;
    let report = migrate(&from, &to, MigrateOptions::default()).await.unwrap();
    assert!(report.complete, "{report:?}");
    assert_all_same(&db).await;
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn completes_after_crashes_at_random_points() {
    let db = create_populated_fixture(100, 400).await;
    add_lists_and_counters(&db, 200).await;
    let directory = tempfile::tempdir().unwrap();
    let options = create_checkpoint_options(&directory.path().join("checkpoint"), create_rate_limits(300));
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..4 {
        let (migration, progress) =
            (Migration::prepare(&db.source(), &db.target(), options.clone()).await.unwrap(), Progress::default());
        // Dropping the future simulates a crash: no final checkpoint is saved.
        tokio::select! {
            report = migration.run(&progress, pending()) => panic!("the migration finished before the interruption: {report:?}"),
            () = wait_for_rows(&progress, random.u64(50..190)) => {}
        }
    }
    assert!(migrate(&db.source(), &db.target(), options).await.unwrap().complete);
    assert_all_same(&db).await;
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn resumes_within_partition_and_rejects_checkpoint_of_other_job() {
    let db = create_populated_fixture(1, 1000).await;
    let directory = tempfile::tempdir().unwrap();
    let (path, progress) = (directory.path().join("checkpoint"), Progress::default());
    let migration =
        Migration::prepare(&db.source(), &db.target(), create_checkpoint_options(&path, create_rate_limits(200)))
            .await
            .unwrap();
    let stop = async {
        wait_for_rows(&progress, 1).await;
        let second = migrate(&db.source(), &db.target(), create_checkpoint_options(&path, create_limits())).await;
        assert!(matches!(second, Err(Error::CheckpointInUse { .. })), "{second:?}");
    };
    let first = migration.run(&progress, stop).await.unwrap();
    assert!(first.interrupted && !first.complete && first.rows > 0, "{first:?}");

    let other_shard = create_checkpoint_options(&path, Limits { shard: "1/2".parse().unwrap(), ..create_limits() });
    assert!(matches!(migrate(&db.source(), &db.target(), other_shard).await, Err(Error::ForeignCheckpoint { .. })));
    let saved = std::fs::read(&path).unwrap();

    // Other addresses and another worker count would yield other ranges, if they were recomputed.
    let from = start_proxy(&db.source_keyspace, |_| ProxyAction::Forward).await;
    let second = migrate(&from, &db.target(), create_checkpoint_options(&path, Limits::default())).await.unwrap();
    assert_eq!((second.complete, second.rows, second.tables[0].copied.rows), (true, 1000 - first.rows, 1000));
    db.assert_same(SELECT_ROWS).await;

    db.execute("DROP TABLE $b.t").await;
    for stale in [&saved[..], &saved[..saved.len() / 2]] {
        std::fs::write(&path, stale).unwrap();
        assert!(matches!(
            migrate(&db.source(), &db.target(), create_checkpoint_options(&path, create_limits())).await,
            Err(Error::ForeignCheckpoint { .. })
        ));
    }
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn scan_continues_after_two_billion_rows() {
    let db = create_populated_fixture(1000, 1000).await;
    let directory = tempfile::tempdir().unwrap();
    let (path, progress) = (directory.path().join("checkpoint"), Progress::default());
    let migration =
        Migration::prepare(&db.source(), &db.target(), create_checkpoint_options(&path, create_rate_limits(10)))
            .await
            .unwrap();
    migration.run(&progress, wait_for_rows(&progress, 1)).await.unwrap();

    // Advances the started ranges, so that Cassandra's paging state has 20 of its 2^31 rows remaining.
    let mut saved: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let pending = saved["tables"]["t"]["pending"].as_array_mut().unwrap();
    let started_cursors: Vec<_> = pending.iter_mut().filter(|cursor| !cursor["paging_state"].is_null()).collect();
    assert!(!started_cursors.is_empty());
    for cursor in started_cursors {
        let mut state: Vec<u8> = serde_json::from_value(cursor["paging_state"].take()).unwrap();
        if let Some(index) = state.windows(4).position(|bytes| bytes == [0xF0, 0x7F, 0xFF, 0xFF]) {
            state.splice(index..index + 5, [20]);
        }
        (cursor["paging_state"], cursor["paged_rows"]) = (state.into(), (i32::MAX - 20).into());
    }
    std::fs::write(&path, saved.to_string()).unwrap();

    assert!(
        migrate(&db.source(), &db.target(), create_checkpoint_options(&path, create_limits())).await.unwrap().complete
    );
    db.assert_same(SELECT_ROWS).await;
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn shards_cover_each_row_once() {
    let db = create_populated_fixture(300, 300).await;
    let shard = async |text: &str| {
        let limits = Limits { shard: text.parse().unwrap(), ..create_limits() };
        migrate(&db.source(), &db.target(), MigrateOptions { limits, ..create_options() }).await.unwrap().rows
    };
    let (a, b, c) = tokio::join!(shard("1/3"), shard("2/3"), shard("3/3"));
    assert!(a.min(b).min(c) > 0 && a + b + c == 300, "{a} {b} {c}");
    db.assert_same(SELECT_ROWS).await;
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn empty_page_does_not_end_scan() {
    let db = create_populated_fixture(1, 200).await;
    let empty_page_count = Arc::new(AtomicI32::new(0));
    let (count, mut last) = (empty_page_count.clone(), Vec::new());
    let from = start_proxy(&db.source_keyspace, move |request| match request.parse_scan() {
        Some((_, Some(state))) if state != last => {
            count.fetch_add(1, Relaxed);
            last.clone_from(&state);
            ProxyAction::EmptyPage(state)
        }
        _ => ProxyAction::Forward,
    })
    .await;
    assert_eq!(migrate(&from, &db.target(), create_options()).await.unwrap().rows, 200);
    assert!(empty_page_count.load(Relaxed) > 0);
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn reduces_page_size_for_large_rows() {
    let db = Fixture::new(CREATE_TABLE).await;
    let text = "x".repeat(200_000);
    db.execute_for_each(30, |c| format!("INSERT INTO $a.t (p, c, v) VALUES (1, {c}, '{text}')")).await;
    let max_page_size = Arc::new(AtomicI32::new(0));
    let observed_page_size = max_page_size.clone();
    let record_page_size = move |request: &Request<'_>| {
        observed_page_size.fetch_max(request.parse_scan().map_or(0, |(size, _)| size), Relaxed);
        ProxyAction::Forward
    };
    migrate(&start_proxy(&db.source_keyspace, record_page_size).await, &db.target(), create_options()).await.unwrap();
    assert_eq!(max_page_size.load(Relaxed), 5);
    db.assert_same(SELECT_ROWS).await;
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn reports_partition_with_too_many_tombstones_and_copies_others() {
    let db = create_populated_fixture(200, 200).await;
    // Each element removed from a set leaves a tombstone, and a read fails at 100,000 tombstones.
    let elements = (0..51_000).map(|n| n.to_string()).collect::<Vec<_>>().join(",");
    db.execute("ALTER TABLE $a.t ADD s set<int>").await;
    db.execute_for_each(2, |c| format!("UPDATE $a.t SET s = s - {{{elements}}} WHERE p = -1 AND c = {c}")).await;
    db.execute("INSERT INTO $a.t (p, c) VALUES (-1, 9); CREATE TABLE $a.probe (p int PRIMARY KEY); INSERT INTO $a.probe (p) VALUES (-1)").await;
    let token = db.query_rows::<(i64,)>("SELECT token(p) FROM $a.probe").await[0].0;

    let report = migrate(&db.source(), &db.target(), create_options()).await.unwrap();
    let [failure] = &report.failures[..] else { panic!("{report:?}") };
    assert_eq!((report.complete, failure.range, failure.side), (false, TokenRange::single(token), Side::Source));
    assert!(failure.cause.contains("TOMBSTONES") && failure.remedy.contains("compact"), "{failure}");
    assert_eq!(db.count_rows("$b.t").await, 200);
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn reports_rejected_row_and_copies_only_that_row_in_next_run() {
    let db = create_populated_fixture(300, 300).await;
    let directory = tempfile::tempdir().unwrap();
    let options = create_checkpoint_options(&directory.path().join("checkpoint"), create_limits());
    let to = start_proxy(&db.target_keyspace, |request| {
        if request.contains("row 123") { ProxyAction::Reject(InjectedError::Invalid) } else { ProxyAction::Forward }
    })
    .await;
    let report = migrate(&db.source(), &to, options.clone()).await.unwrap();
    assert!(!report.complete && report.failures[0].cause.contains("p = 123 AND c = 123"), "{report:?}");
    assert_eq!(db.count_rows("$b.t").await, 299);
    assert_eq!(migrate(&db.source(), &db.target(), options).await.unwrap().rows, 1);
    db.assert_same(SELECT_ROWS).await;
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn unavailable_target_aborts_run_and_next_run_completes() {
    let db = create_populated_fixture(300, 300).await;
    let directory = tempfile::tempdir().unwrap();
    let options = create_checkpoint_options(
        &directory.path().join("checkpoint"),
        Limits { retry_timeout: Duration::from_millis(500), ..create_limits() },
    );
    let down = Arc::new(AtomicBool::new(true));
    let (is_down, mut writes) = (down.clone(), 0..);
    let to = start_proxy(&db.target_keyspace, move |request| {
        if request.is_write() && writes.next() > Some(10) && is_down.load(Relaxed) {
            ProxyAction::Reject(InjectedError::Overloaded)
        } else {
            ProxyAction::Forward
        }
    })
    .await;
    let report = migrate(&db.source(), &to, options.clone()).await.unwrap();
    assert!(!report.complete && report.failures[0].side == Side::Target, "{report:?}");
    down.store(false, Relaxed);
    assert!(migrate(&db.source(), &to, options).await.unwrap().complete);
    db.assert_same(SELECT_ROWS).await;
    db.drop_keyspaces().await;
}
