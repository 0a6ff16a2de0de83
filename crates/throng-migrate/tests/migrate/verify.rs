//! Each kind of difference is reported once, and only if it persists.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use throng_migrate::{DiffCounts, DifferenceKind, Progress, VerifyOptions, verify};
use tokio::sync::Notify;

use crate::fixture::{Fixture, create_verify_options};
use crate::proxy::{InjectedError, ProxyAction, start_proxy};

/// Rows (n % 10, n) for n below 500, copied.
async fn create_copied_fixture() -> Fixture {
    let db = Fixture::new("CREATE TABLE $a.t (p int, c int, s int STATIC, v int, m map<int, int>, PRIMARY KEY (p, c))")
        .await;
    db.execute_for_each(500, |n| {
        format!("INSERT INTO $a.t (p, c, s, v, m) VALUES ({}, {n}, 0, 0, {{0: 0}}) USING TIMESTAMP 100", n % 10)
    })
    .await;
    db.copy().await;
    db
}

fn get_counts(diff_counts: &DiffCounts) -> [u64; 4] {
    [diff_counts.missing, diff_counts.extra, diff_counts.different, diff_counts.repaired]
}

#[tokio::test]
async fn reports_each_kind_of_difference_with_its_key() {
    let db = create_copied_fixture().await;
    db.execute(
        "DELETE FROM $b.t WHERE p = 1 AND c = 1;
         INSERT INTO $b.t (p, c) VALUES (2, -2);
         UPDATE $b.t USING TIMESTAMP 100 SET v = 1 WHERE p = 3 AND c = 3;
         UPDATE $b.t USING TIMESTAMP 101 SET m[0] = 0 WHERE p = 4 AND c = 4;
         UPDATE $a.t USING TIMESTAMP 200 AND TTL 5000 SET v = 0 WHERE p = 5 AND c = 5;
         UPDATE $b.t USING TIMESTAMP 200 AND TTL 6000 SET v = 0 WHERE p = 5 AND c = 5;
         UPDATE $b.t SET s = 1 WHERE p = 6",
    )
    .await;
    let report = db.verify(create_verify_options()).await;
    let mut lines: Vec<_> = report.tables[0].diff_counts.examples.iter().map(ToString::to_string).collect();
    lines.sort();
    let expected = [
        "p = 1 AND c = 1: missing on the target",
        "p = 2 AND c = -2: only on the target",
        "p = 3 AND c = 3: the value of v differs",
        "p = 4 AND c = 4: the write time of m differs",
        "p = 5 AND c = 5: the TTL of v differs",
        "p = 6: the value of s differs",
    ];
    assert_eq!(lines, expected);
    assert_eq!((report.equal, report.tables[0].diff_counts.rows), (false, 500));

    let values = db.verify(VerifyOptions { values_only: true, ..create_verify_options() }).await;
    assert_eq!(get_counts(&values.tables[0].diff_counts), [1, 1, 2, 0]);
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn repair_copies_missing_and_older_rows_and_reports_shadowed_rows() {
    let db = create_copied_fixture().await;
    db.execute_for_each(150, |n| format!("INSERT INTO $a.t (p, c, v) VALUES ({}, {}, 1)", n % 20, n + 1000)).await;
    db.execute(
        "UPDATE $a.t SET v = 1 WHERE p = 1 AND c = 1;
         DELETE FROM $b.t WHERE p = 2 AND c = 2;
         UPDATE $b.t SET v = 9 WHERE p = 3 AND c = 3;
         INSERT INTO $b.t (p, c) VALUES (99, 99)",
    )
    .await;
    let before = db.verify(create_verify_options()).await;
    assert_eq!(
        (get_counts(&before.tables[0].diff_counts), before.tables[0].diff_counts.examples.len()),
        ([151, 1, 2, 0], 100)
    );

    let repair = db.verify(VerifyOptions { repair: true, ..create_verify_options() }).await;
    assert_eq!((repair.equal, get_counts(&repair.tables[0].diff_counts)), (false, [1, 1, 1, 151]));
    let shadowed = repair.tables[0].diff_counts.examples.iter().find(|row| row.kind == DifferenceKind::Missing);
    assert_eq!(shadowed.unwrap().key, "p = 2 AND c = 2");
    assert_eq!(db.query_rows::<(i32,)>("SELECT v FROM $b.t WHERE p IN (1, 3) AND c IN (1, 3)").await, [(1,), (9,)]);
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn delayed_write_to_target_is_not_reported() {
    let db = Fixture::new("CREATE TABLE $a.t (p text PRIMARY KEY, v int)").await;
    db.create_target().await;
    let write = "INSERT INTO $a.t (p, v) VALUES ('in flight', 1) USING TIMESTAMP 100";
    db.execute(write).await;
    // When the row is rechecked, the scan has already missed it on the target. Rechecks fail until it is written.
    let (recheck_started, is_written) = (Arc::new(Notify::new()), Arc::new(AtomicBool::new(false)));
    let (signal, gate) = (recheck_started.clone(), is_written.clone());
    let to = start_proxy(&db.target_keyspace, move |request| {
        if !request.contains("in flight") {
            return ProxyAction::Forward;
        }
        signal.notify_one();
        if gate.load(Relaxed) { ProxyAction::Forward } else { ProxyAction::Reject(InjectedError::Overloaded) }
    })
    .await;
    let late_write = async {
        recheck_started.notified().await;
        db.execute(&write.replace("$a", "$b")).await;
        is_written.store(true, Relaxed);
    };
    let (from, progress) = (db.source(), Progress::default());
    let (report, ()) = tokio::join!(verify(&from, &to, create_verify_options(), &progress), late_write);
    assert!(report.unwrap().equal);
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn sample_reads_approximately_requested_fraction() {
    let db = Fixture::new("CREATE TABLE $a.t (p int PRIMARY KEY)").await;
    db.execute_for_each(1000, |p| format!("INSERT INTO $a.t (p) VALUES ({p})")).await;
    db.create_target().await;
    let report = db.verify(VerifyOptions { sample: Some(0.1), ..VerifyOptions::default() }).await;
    let DiffCounts { rows, missing, .. } = report.tables[0].diff_counts;
    assert!(missing == rows && (30..200).contains(&rows), "{missing} of {rows}");
    db.drop_keyspaces().await;
}
