//! The schema objects that are created on the target, and the mismatches that are rejected before the first write.

use throng_migrate::{Error, Migration};

use crate::fixture::{Fixture, create_endpoint, create_options, get_server_address, migrate};
use crate::proxy::{InjectedError, ProxyAction, start_proxy};

#[tokio::test]
async fn copies_quoted_names_options_indexes_and_views() {
    let db = Fixture::new(
        r#"CREATE TYPE $a."Z, Inner" ("From" int);
           CREATE TYPE $a.outer (inner frozen<"Z, Inner">);
           CREATE TYPE $a.unused (x int);
           CREATE TABLE $a."Order" ("Key" int, "select" int, "a ""b""" outer, "U" "Z, Inner", v int, w text, PRIMARY KEY ("Key", "select"))
               WITH CLUSTERING ORDER BY ("select" DESC) AND comment = 'it''s' AND default_time_to_live = 90000
               AND compaction = {'class': 'LeveledCompactionStrategy'};
           INSERT INTO $a."Order" ("Key", "select", "a ""b""", "U", v) VALUES (1, 1, {inner: {"From": 1}}, {"From": 2}, 7);
           CREATE INDEX "ByV" ON $a."Order" (v);
           CREATE INDEX by_w ON $a."Order" (w) USING 'sai' WITH OPTIONS = {'case_sensitive': 'false'};
           CREATE MATERIALIZED VIEW $a.flipped AS SELECT "Key", "select", v FROM $a."Order"
               WHERE "Key" IS NOT NULL AND "select" IS NOT NULL PRIMARY KEY ("select", "Key")"#,
    )
    .await;
    let plan = Migration::prepare(&db.source(), &db.target(), create_options()).await.unwrap().build_plan();
    assert_eq!((plan.before_rows.len(), plan.after_rows.len()), (4, 3), "{plan:?}");
    assert_eq!(db.count_rows("system_schema.keyspaces WHERE keyspace_name = '$b'").await, 0);

    assert_eq!(db.copy().await.left_out, [""; 0]);
    db.assert_same(r#"SELECT * FROM $a."Order""#).await;
    for (table, columns) in [
        ("tables", "table_name, comment, compaction, compression, caching, default_time_to_live"),
        ("columns", "table_name, column_name, kind, position, type, clustering_order"),
        ("types", "type_name, field_names, field_types"),
        ("indexes", "table_name, index_name, kind, options"),
        ("views", "view_name, base_table_name, where_clause, include_all_columns"),
    ] {
        db.assert_same(&format!("SELECT {columns} FROM system_schema.{table} WHERE keyspace_name = '$a'")).await;
    }
    let second_report = db.copy().await;
    assert!(second_report.created.is_empty() && second_report.left_out.is_empty(), "{second_report:?}");
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn copies_table_to_other_name_but_not_onto_itself() {
    let db = Fixture::new("CREATE TABLE $a.t (p int PRIMARY KEY, v int); CREATE INDEX by_v ON $a.t (v); INSERT INTO $a.t (p, v) VALUES (1, 2)").await;
    let table = |name: &str| create_endpoint(&get_server_address(), &format!("{}.{name}", db.source_keyspace));
    assert_eq!(migrate(&table("t"), &table("u"), create_options()).await.unwrap().created, ["table u", "index u_by_v"]);
    assert_eq!(db.query_rows::<(i32, i32)>("SELECT p, v FROM $a.u").await, [(1, 2)]);

    let by_another_address = start_proxy(&db.source_keyspace, |_| ProxyAction::Forward).await;
    assert!(matches!(migrate(&table("t"), &by_another_address, create_options()).await, Err(Error::SameTable(_))));
    assert!(matches!(migrate(&db.source(), &table("u"), create_options()).await, Err(Error::KeyspaceIntoTable { .. })));
    let wrong_case_error = migrate(&table("T"), &db.target(), create_options()).await.unwrap_err().to_string();
    assert!(wrong_case_error.contains("[t, u]"), "{wrong_case_error}");
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn reports_every_mismatch_before_writing() {
    let db = Fixture::new(
        "CREATE TYPE $a.u (x int, y int);
         CREATE TABLE $a.t (p int, c int, lost int, retyped int, u frozen<u>, PRIMARY KEY (p, c));
         CREATE TABLE $a.fine (p int PRIMARY KEY)",
    )
    .await;
    db.create_target_keyspace().await;
    db.execute(
        "CREATE TYPE $b.u (y int, x int);
         CREATE TABLE $b.t (p int, c int, retyped bigint, u frozen<u>, more int, PRIMARY KEY (p, c))
             WITH CLUSTERING ORDER BY (c DESC) AND gc_grace_seconds = 60",
    )
    .await;
    let Err(Error::Mismatch(mismatches)) = migrate(&db.source(), &db.target(), create_options()).await else {
        panic!("expected a schema mismatch")
    };
    let expected = ["type u", "c int desc", "lacks the column lost", "retyped is bigint", "gc_grace_seconds"];
    assert!(
        mismatches.len() == expected.len() && mismatches.iter().zip(expected).all(|(line, text)| line.contains(text)),
        "{mismatches:#?}"
    );
    assert_eq!(db.count_rows("system_schema.tables WHERE keyspace_name = '$b'").await, 1);
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn reports_rejected_options_and_indexes() {
    let db = Fixture::new(
        "CREATE TABLE $a.t (p int PRIMARY KEY, v int) WITH comment = 'kept' AND gc_grace_seconds = 5;
         CREATE INDEX by_v ON $a.t (v)",
    )
    .await;
    let rejected_fragments = ["additional_write_policy =", "CREATE INDEX"];
    let to = start_proxy(&db.target_keyspace, move |request| {
        if rejected_fragments.iter().any(|text| request.contains(text)) {
            ProxyAction::Reject(InjectedError::Invalid)
        } else {
            ProxyAction::Forward
        }
    })
    .await;
    let warnings = Migration::prepare(&db.source(), &to, create_options()).await.unwrap().build_plan().warnings;
    assert!(warnings[0].contains("only 5 s"), "{warnings:?}");
    let report = migrate(&db.source(), &to, create_options()).await.unwrap();
    assert!(report.complete && report.left_out.len() == 2, "{report:?}");
    assert!(report.left_out.iter().zip(rejected_fragments).all(|(line, text)| line.contains(text)), "{report:?}");
    db.assert_same("SELECT comment, gc_grace_seconds FROM system_schema.tables WHERE keyspace_name = '$a'").await;
    db.drop_keyspaces().await;
}
