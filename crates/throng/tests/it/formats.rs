//! Compatibility with what a release stored and published. Never regenerate `tests/formats/N`: add a directory.
//!
//! The server of commit 8f7382b wrote the fixtures in `tests/formats/1`:
//!
//! - `store`: a data directory with tables and a WAL, after a stop, a restart, more writes and a SIGKILL.
//! - `keyspace`: its `CREATE TABLE` statements, and `SELECT JSON` of every row. A proxy dropped all requests after a
//!   job checkpoint or a journal row, and the server was killed. The job rows of four such crashes are combined.
//! - `export`: `throng export` of that keyspace after recovery. Each `responses.json` has the recovered server's reads.
//! - `migrate-checkpoint.json`: `throng migrate`, interrupted inside a partition. Names and ids are placeholders.
//! - `openapi.json`: operations and schemas by JSON pointer, without prose, examples and error responses.
//! - `metrics.json`: the label names of each series in `/metrics`.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Map, Value, json};
use throng_service::SCHEMA;
use tokio::net::TcpSocket;

use crate::harness::{Api, Keyspace, Node, SHARED_CQL, Store, TempDirectory, build_serve_command, wait_until};

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/1").join(name)
}

fn read_fixture(name: &str) -> String {
    fs::read_to_string(get_fixture_path(name)).unwrap()
}

fn read_json_fixture(name: &str) -> Map<String, Value> {
    let entries: Map<_, _> = serde_json::from_str(&read_fixture(name)).unwrap();
    assert!(entries.len() > 10, "{name} has only {} entries", entries.len());
    entries
}

async fn assert_responses_match(api: &Api, fixture_name: &str) {
    for (path, expected) in read_json_fixture(fixture_name) {
        assert_eq!(api.get(&path).await.expect_status(200), expected, "{path}");
    }
}

#[tokio::test]
async fn released_data_directory_returns_same_responses() {
    let store = Store::new_directory();
    assert!(
        Command::new("cp").arg("-R").arg(get_fixture_path("store/.")).arg(store.path()).status().unwrap().success()
    );
    let node = Node::start(&mut build_serve_command(&store));
    assert_responses_match(&node.api(), "answers.json").await;
    assert_eq!(fs::read_to_string(store.path().join("throng-store")).unwrap(), "format 1.2\n");
    let channel = node.api().channel("general");
    channel.send_text("later").await;
    assert_eq!(channel.get_contents("limit=1").await, ["later"]);
}

/// Restores the `keyspace` fixture, with `crashed_node_address` as the only node in its slot map.
async fn restore_keyspace(keyspace: &Keyspace, crashed_node_address: &str) {
    for statement in read_fixture("keyspace/schema.cql").lines() {
        keyspace.execute(statement).await;
    }
    for line in read_fixture("keyspace/rows.jsonl").replace("$ADDRESS", crashed_node_address).lines() {
        let entry: Value = serde_json::from_str(line).unwrap();
        let table = entry["table"].as_str().unwrap();
        let row = throng_cql::quote_literal(&entry["row"].to_string());
        keyspace.execute(&format!("INSERT INTO {table} JSON {row} DEFAULT UNSET USING TIMESTAMP 1")).await;
    }
}

async fn list_columns(keyspace: &Keyspace) -> Vec<Value> {
    let fields = "table_name, column_name, kind, position, clustering_order, type";
    keyspace.select(&format!("{fields} FROM system_schema.columns WHERE keyspace_name = '{}'", keyspace.name())).await
}

#[tokio::test]
async fn released_keyspace_replays_journal_and_resumes_jobs_from_checkpoints() {
    let store = Store::new_keyspace();
    let keyspace = Keyspace::open(&store).await;
    // Bound and not listening, so that connections to the crashed node are refused.
    let crashed_node = TcpSocket::new_v4().unwrap();
    crashed_node.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    restore_keyspace(&keyspace, &crashed_node.local_addr().unwrap().to_string()).await;
    let released_columns = list_columns(&keyspace).await;
    let is_journaled_message_stored =
        async || keyspace.select("content FROM messages").await.contains(&json!({"content": "only in the journal"}));
    assert!(!is_journaled_message_stored().await);
    assert_eq!(keyspace.select("* FROM chores").await.len(), 4);

    let node = Node::start(build_serve_command(&store).args(["--timeout", "30s"]));
    wait_until("the jobs finish", async || keyspace.select("* FROM chores").await.is_empty()).await;

    // Three rows were added behind the jobs' checkpoints, where only a job that restarted would delete them. One is a
    // reaction by `rex`, which must be absent from `responses.json`, since a resumed erasure starts a new pass. The
    // purges must leave only the other two.
    let mut remaining_rows = Vec::new();
    for table in ["buckets", "footprints", "members", "messages", "reactors", "read_states", "user_reactions"] {
        let rows = keyspace.select(&format!("* FROM {table}")).await;
        let deleted = rows.iter().filter(|row| row["channel_id"].as_str().unwrap().starts_with("deleted-"));
        remaining_rows.extend(deleted.map(|row| json!([table, row["user_id"]])));
    }
    assert_eq!(remaining_rows, [json!(["members", "lee"]), json!(["reactors", "u0000"])]);

    assert_responses_match(&node.api(), "keyspace/responses.json").await;
    assert!(is_journaled_message_stored().await);
    assert_eq!(keyspace.select("value FROM registers WHERE name = 'throng.format'").await, [json!({"value": "2"})]);
    for table in SCHEMA.retired_tables {
        assert_eq!(keyspace.select(&format!("* FROM {}", table.name)).await, [] as [Value; 0], "{}", table.name);
    }
    let mut columns = list_columns(&keyspace).await;
    assert!(released_columns.iter().all(|column| columns.contains(column)), "{columns:?}");
    columns.retain(|column| SCHEMA.retired_tables.iter().all(|table| column["table_name"] != table.name));
    assert_eq!(list_columns(&Keyspace::open(&SHARED_CQL.store).await).await, columns, "a new keyspace differs");
}

#[tokio::test]
async fn released_migration_checkpoint_resumes_with_uncopied_rows() {
    const ROW_COUNT: usize = 200;
    const COPIED_ROW_COUNT: usize = 69;
    let stores = [Store::new_keyspace(), Store::new_keyspace()];
    let source = Keyspace::open(&stores[0]).await;
    let target = Keyspace::open(&stores[1]).await;
    let cluster = source.select("cluster_name FROM system.local").await;
    let mut checkpoint =
        read_fixture("migrate-checkpoint.json").replace("$CLUSTER", cluster[0]["cluster_name"].as_str().unwrap());
    for (keyspace, prefix) in [(&source, "$SOURCE"), (&target, "$TARGET")] {
        keyspace.execute("CREATE TABLE t (p int, c int, v int, PRIMARY KEY (p, c))").await;
        let name = keyspace.name();
        let tables = keyspace.select(&format!("id FROM system_schema.tables WHERE keyspace_name = '{name}'")).await;
        checkpoint = checkpoint
            .replace(&format!("{prefix}_KEYSPACE"), name)
            .replace(&format!("{prefix}_TABLE_ID"), tables[0]["id"].as_str().unwrap());
    }
    for index in 0..ROW_COUNT {
        source.execute(&format!("INSERT INTO t (p, c, v) VALUES ({}, {index}, {index})", index % 4)).await;
    }
    let directory = TempDirectory::new();
    directory.write("checkpoint.json", checkpoint);

    let [from, to] = stores.each_ref().map(Store::location);
    let output =
        directory.run("", &format!("migrate --from {from} --to {to} --checkpoint checkpoint.json --json")).await;
    let report: Value = serde_json::from_slice(&output.expect_success("checkpoint.json").0.stdout).unwrap();
    assert_eq!(report["tables"][0]["rows"], ROW_COUNT, "{report}");
    // The target began empty, so it has only the rows after the checkpoint, in token order.
    assert_eq!(target.select("* FROM t").await, source.select("* FROM t").await[COPIED_ROW_COUNT..]);
}

#[tokio::test]
async fn released_export_imports_completely() {
    let store = Store::new_directory();
    let node = Node::start(&mut build_serve_command(&store));
    let directory = TempDirectory::new();
    directory.write("export.jsonl", read_fixture("export/export.jsonl"));
    directory.run(&node.url, "import export.jsonl").await.expect_success("Loaded 8 messages");
    assert_responses_match(&node.api(), "export/responses.json").await;
}

/// Whether `actual` has all of `released`. It may have more fields and array items, but no other `required` fields.
fn is_superset(actual: &Value, released: &Value) -> bool {
    match (actual, released) {
        (Value::Object(actual), Value::Object(released)) => {
            actual.get("required") == released.get("required")
                && released.iter().all(|(name, value)| actual.get(name).is_some_and(|field| is_superset(field, value)))
        }
        (Value::Array(actual), Value::Array(released)) => {
            released.iter().all(|value| actual.iter().any(|item| is_superset(item, value)))
        }
        _ => actual == released,
    }
}

#[tokio::test]
async fn openapi_document_keeps_released_operations_and_schemas() {
    let document = SHARED_CQL.node.api().get("/openapi.json").await.expect_status(200);
    for (pointer, released) in read_json_fixture("openapi.json") {
        let actual = document.pointer(&pointer).unwrap_or(&Value::Null);
        assert!(is_superset(actual, &released), "{pointer}\nreleased: {released}\nactual: {actual}");
    }
}

#[tokio::test]
async fn metrics_keep_released_names_and_labels() {
    let store = Store::new_directory();
    let node = Node::start(&mut build_serve_command(&store));
    let api = node.api();
    api.new_channel().send_text("hi").await;
    api.get("/unknown").await.expect_problem(404, "");
    let response = api.get("/metrics").await;
    for (name, released_labels) in read_json_fixture("metrics.json") {
        let mut samples = response.expect_text().lines().filter_map(|line| line.strip_prefix(&name));
        let sample = samples.find(|rest| rest.starts_with([' ', '{'])).unwrap_or_else(|| panic!("no series {name}"));
        let labels: BTreeSet<_> = sample.split(['{', ',']).filter_map(|pair| Some(pair.split_once('=')?.0)).collect();
        assert_eq!(json!(labels), released_labels, "{name}");
    }
}
