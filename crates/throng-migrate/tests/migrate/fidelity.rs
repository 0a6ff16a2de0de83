//! The target equals the source for every type, write time and TTL.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use throng_migrate::{MigrateOptions, Progress, verify};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::fixture::{Fixture, create_options, create_verify_options, migrate};
use crate::proxy::{InjectedError, ProxyAction, start_proxy};

const TYPES: &[(&str, &str)] = &[
    ("ascii", "'a'"),
    ("bigint", "-9223372036854775808"),
    ("blob", "0x00ff"),
    ("boolean", "true"),
    ("date", "'1969-07-20'"),
    ("decimal", "123456789012345678901234567890.10"),
    ("double", "NaN"),
    ("duration", "1mo2d3ns"),
    ("float", "-0.0"),
    ("inet", "'::1'"),
    ("int", "1"),
    ("smallint", "2"),
    ("text", "'общий 👍'"),
    ("time", "'23:59:59.999999999'"),
    ("timestamp", "-1"),
    ("timeuuid", "now()"),
    ("tinyint", "3"),
    ("uuid", "uuid()"),
    ("varint", "-123456789012345678901234567890"),
    ("tuple<int, text>", "(null, 'b')"),
    ("vector<float, 2>", "[1.5, 2.5]"),
    ("vector<text, 2>", "['a', 'bc']"),
    ("frozen<list<int>>", "[]"),
    ("frozen<map<text, frozen<set<int>>>>", "{'a': {1}}"),
    ("frozen<site>", "{name: 'x'}"),
    ("site", "{name: '', at: {x: 1}}"),
    ("list<frozen<point>>", "[{x: 2}, {x: 1}, {x: 2}]"),
    ("set<text>", "{'', 'b'}"),
    ("map<frozen<point>, blob>", "{{x: 1}: 0x, {y: 2}: 0x01}"),
];

#[tokio::test]
async fn copies_every_type_byte_for_byte_and_distinguishes_empty_from_null() {
    let join_columns = |item: &dyn Fn(usize) -> String| (0..TYPES.len()).map(item).collect::<Vec<_>>().join(", ");
    let (columns, names) = (join_columns(&|n| format!("c{n} {}", TYPES[n].0)), join_columns(&|n| format!("c{n}")));
    let values = join_columns(&|n| TYPES[n].1.to_owned());
    let db = Fixture::new(&format!(
        "CREATE TYPE $a.point (x int, y int);
         CREATE TYPE $a.site (name text, note text, at frozen<point>);
         CREATE TABLE $a.t (p int, q text, c text, {columns}, PRIMARY KEY ((p, q), c));
         INSERT INTO $a.t (p, q, c, {names}) VALUES (1, '', '', {values});
         INSERT INTO $a.t (p, q, c, c2, c10, c12, c17) VALUES (2, 'q', 'c', 0x, blobAsInt(0x), '', blobAsUuid(0x))"
    ))
    .await;
    assert_eq!(db.copy().await.rows, 2);
    db.assert_same(&format!("SELECT p, q, c, {names}, {} FROM $a.t", join_columns(&|n| format!("WRITETIME(c{n})"))))
        .await;
    db.assert_verified().await;
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn preserves_write_time_and_ttl_of_each_cell_and_element() {
    let db = Fixture::new(
        "CREATE TYPE $a.u (x int, y int, z int);
         CREATE TABLE $a.t (p int PRIMARY KEY, v int, w int, m map<int, int>, s set<int>, l list<int>, u u)
             WITH default_time_to_live = 500;
         INSERT INTO $a.t (p, v, m, s, l, u) VALUES (1, 1, {2: 2}, {2}, [2], {z: 1}) USING TIMESTAMP 100 AND TTL 0;
         UPDATE $a.t USING TIMESTAMP 300 AND TTL 9000 SET w = 1, m = m + {1: 1}, s = s + {3}, l = [1] + l, u.x = 1 WHERE p = 1;
         UPDATE $a.t USING TIMESTAMP 200 AND TTL 0 SET m = m + {3: 3}, s = s + {1}, l = l + [3] WHERE p = 1",
    )
    .await;
    db.copy().await;
    db.assert_same("SELECT v, w, m, s, l, u, WRITETIME(v), WRITETIME(w), WRITETIME(m), WRITETIME(s), WRITETIME(l), WRITETIME(u) FROM $a.t").await;
    type Ttls = Vec<Option<i32>>;
    let rows = db
        .query_rows::<(Option<i32>, Option<i32>, Ttls, Ttls, Ttls, Ttls)>(
            "SELECT TTL(v), TTL(w), TTL(m), TTL(s), TTL(l), TTL(u) FROM $b.t",
        )
        .await;
    let (v, w, m, s, l, u) = rows[0].clone();
    let expiring = |ttls: Ttls| {
        ttls.iter().map(|ttl| ttl.inspect(|ttl| assert!((8800..=9000).contains(ttl))).is_some()).collect::<Vec<_>>()
    };
    assert_eq!(expiring(vec![v, w]), [false, true]);
    assert_eq!(
        [m, s, l, u].map(expiring),
        [[true, false, false], [false, false, true], [true, false, false], [true, false, false]]
    );
    db.assert_verified().await;
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn cell_that_expires_during_copy_keeps_ttl() {
    let db = Fixture::new("CREATE TABLE $a.t (p int PRIMARY KEY, v text)").await;
    db.create_target().await;
    // The target rejects every write until the cell has expired on the source.
    let (read, expired) = (Arc::new(Notify::new()), Arc::new(AtomicBool::new(false)));
    let (signal, gate) = (read.clone(), expired.clone());
    let to = start_proxy(&db.target_keyspace, move |request| {
        if !request.is_write() || gate.load(Relaxed) {
            return ProxyAction::Forward;
        }
        signal.notify_one();
        ProxyAction::Reject(InjectedError::Overloaded)
    })
    .await;
    let expiry = async {
        read.notified().await;
        while db.count_rows("$a.t").await > 0 {
            sleep(Duration::from_millis(50)).await;
        }
        expired.store(true, Relaxed);
    };
    // On a busy machine the cell may expire before it is read.
    let copy = async {
        for ttl in 2.. {
            db.execute(&format!("INSERT INTO $a.t (p, v) VALUES (1, 'brief') USING TTL {ttl}")).await;
            if migrate(&db.source(), &to, create_options()).await.unwrap().rows == 1 {
                break;
            }
        }
    };
    tokio::join!(copy, expiry);
    let ttls = db.query_rows::<(Option<i32>,)>("SELECT TTL(v) FROM $b.t").await;
    assert!(ttls.iter().all(|(ttl,)| ttl.is_some()), "{ttls:?}");
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn null_or_empty_collection_writes_no_tombstone() {
    let db = Fixture::new(
        "CREATE TABLE $a.t (p int PRIMARY KEY, v int, w int, s set<int>, m map<int, int>, l list<int>);
         INSERT INTO $a.t (p, v, w, s, m, l) VALUES (1, 1, null, {}, {2: 2}, [2]) USING TIMESTAMP 100",
    )
    .await;
    db.copy().await;
    // Only a tombstone could hide these older writes.
    db.execute("UPDATE $b.t USING TIMESTAMP 50 SET w = 1, s = s + {1}, m = m + {1: 1}, l = l + [1] WHERE p = 1").await;
    let rows = db.query_rows::<(String,)>("SELECT JSON w, s, m, l FROM $b.t").await;
    assert_eq!(rows[0].0, r#"{"w": 1, "s": [1], "m": {"1": 1, "2": 2}, "l": [2, 1]}"#);
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn copies_key_only_rows_and_static_only_partitions() {
    let db = Fixture::new(
        "CREATE TABLE $a.t (p int, c int, s text STATIC, sl list<int> STATIC, sm map<int, int> STATIC, v int, PRIMARY KEY (p, c));
         INSERT INTO $a.t (p, c) VALUES (1, 1);
         INSERT INTO $a.t (p, s, sl, sm) VALUES (2, 'alone', [1, 2], {1: 1});
         INSERT INTO $a.t (p, s, sl) VALUES (3, 'shared', [3])",
    )
    .await;
    db.execute_for_each(200, |c| format!("INSERT INTO $a.t (p, c, v) VALUES (3, {c}, {c})")).await;
    let copied = db.copy().await.tables[0].copied;
    assert_eq!((copied.rows, copied.key_only_rows, copied.list_rows), (202, 1, 2));
    db.assert_same("SELECT p, c, s, sl, sm, v, WRITETIME(s), WRITETIME(sl), WRITETIME(v) FROM $a.t").await;
    db.assert_verified().await;
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn writes_row_marker_unless_copied_as_updates() {
    let db = Fixture::new("CREATE TABLE $a.t (p int PRIMARY KEY, v int); INSERT INTO $a.t (p, v) VALUES (1, 1)").await;
    migrate(&db.source(), &db.target(), MigrateOptions { as_updates: true, ..create_options() }).await.unwrap();
    assert_eq!(db.count_rows("$b.t").await, 1);
    db.execute("DELETE v FROM $b.t WHERE p = 1").await;
    assert_eq!(db.count_rows("$b.t").await, 0);
    db.copy().await;
    assert_eq!(db.query_rows::<(i32, Option<i32>)>("SELECT p, v FROM $b.t").await, [(1, None)]);
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn second_run_does_not_duplicate_list_items_or_counter_increments() {
    let db = Fixture::new(
        "CREATE TABLE $a.lists (p int PRIMARY KEY, l list<int>);
         CREATE TABLE $a.counts (p int, c int, total counter STATIC, n counter, m counter, PRIMARY KEY (p, c));
         INSERT INTO $a.lists (p, l) VALUES (1, [1, 1, 2]);
         UPDATE $a.counts SET n = n - 7, total = total + 3 WHERE p = 1 AND c = 1;
         UPDATE $a.counts SET m = m + 0 WHERE p = 1 AND c = 2",
    )
    .await;
    assert_eq!(db.copy().await.tables[0].copied.counter_rows, 3);
    db.execute("UPDATE $a.counts SET n = n + 2 WHERE p = 1 AND c = 1").await;
    db.copy().await;
    db.assert_same("SELECT l, WRITETIME(l) FROM $a.lists").await;
    db.assert_same("SELECT * FROM $a.counts").await;
    db.assert_verified().await;
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn elements_without_write_time_get_oldest_write_time_of_row() {
    let db = Fixture::new(
        "CREATE TABLE $a.t (p int PRIMARY KEY, v int, w int, m map<int, int>);
         INSERT INTO $a.t (p, v) VALUES (1, 1) USING TIMESTAMP 100;
         UPDATE $a.t USING TIMESTAMP 200 SET w = 1, m = m + {1: 1} WHERE p = 1",
    )
    .await;
    let older_server = start_proxy(&db.source_keyspace, |request| {
        if request.contains(r#"WRITETIME("m")"#) {
            ProxyAction::Reject(InjectedError::Invalid)
        } else {
            ProxyAction::Forward
        }
    })
    .await;
    let report = migrate(&older_server, &db.target(), create_options()).await.unwrap();
    assert_eq!(report.tables[0].copied.untimed_rows, 1);
    assert_eq!(db.query_rows::<(Vec<i64>,)>("SELECT WRITETIME(m) FROM $b.t").await, [(vec![100],)]);
    let check = verify(&older_server, &db.target(), create_verify_options(), &Progress::default()).await.unwrap();
    assert!(check.equal && check.tables[0].untimed_columns == ["m"], "{check:?}");
    db.drop_keyspaces().await;
}
