//! `throng migrate` and `throng verify` as an operator runs them. What they copy is tested in `throng-migrate`.

use std::fs;

use serde_json::Value;

use crate::harness::{CommandOutput, Keyspace, Store, TempDirectory, wait_until};

const ROW_COUNT: u64 = 600;
const CHECKPOINT: &str = "saved.json";

fn read_checkpoint_row_count(directory: &TempDirectory) -> u64 {
    let Ok(saved) = fs::read(directory.get_path(CHECKPOINT)) else { return 0 };
    serde_json::from_slice::<Value>(&saved).unwrap()["tables"]["t"]["copied"]["rows"].as_u64().unwrap()
}

fn parse_report(output: &CommandOutput) -> Value {
    serde_json::from_slice(&output.0.stdout).unwrap()
}

#[tokio::test]
async fn migrate_resumes_after_sigint_and_sigkill_and_verify_repairs_difference() {
    let from = Store::new_keyspace();
    let to = Store::new_keyspace();
    let directory = TempDirectory::new();
    let source = Keyspace::open(&from).await;
    source.execute("CREATE TABLE t (p int, c int, v int, l list<int>, PRIMARY KEY (p, c))").await;
    for n in 0..ROW_COUNT {
        source.execute(&format!("INSERT INTO t (p, c, v, l) VALUES ({}, {n}, {n}, [1, {n}])", n % 50)).await;
    }
    let endpoint_flags = format!("--from {} --to {} --workers 2", from.location(), to.location());
    let migrate = format!("migrate {endpoint_flags} --checkpoint {CHECKPOINT}");
    let verify = format!("verify {endpoint_flags}");

    directory.run("", &format!("{migrate} --dry-run")).await.expect_success("CREATE TABLE");
    directory.run("", &verify).await.expect_failure("does not exist");

    let start_slow_copy = async || {
        let before = read_checkpoint_row_count(&directory);
        let copy = directory.build_command("", &format!("{migrate} --max-rows-per-second 20")).spawn().unwrap();
        wait_until("progress is saved", async || read_checkpoint_row_count(&directory) > before).await;
        copy
    };
    CommandOutput::interrupt(start_slow_copy().await).await.expect_failure("run the same command");
    start_slow_copy().await.kill().await.unwrap();
    let last = parse_report(directory.run("", &format!("{migrate} --json")).await.expect_success("Resuming from"));
    assert!(last["complete"] == true && last["rows"].as_u64().unwrap() < ROW_COUNT, "{last}");
    assert_eq!(directory.list_names(), [""; 0]);
    directory.run("", &verify).await.expect_success("600 rows compared");

    source.execute("UPDATE t SET v = -1 WHERE p = 7 AND c = 7").await;
    directory.run("", &verify).await.expect_failure("p = 7 AND c = 7: the value of v differs");
    let repair = parse_report(directory.run("", &format!("{verify} --repair --json")).await.expect_success(""));
    assert!(repair["equal"] == true && repair["tables"][0]["repaired"] == 1, "{repair}");
}

#[tokio::test]
async fn invalid_url_error_hides_password() {
    let output =
        TempDirectory::new().run("", "migrate --from cql://ada:hunter2@127.0.0.1:x/a --to cql://127.0.0.1/b").await;
    assert!(!String::from_utf8_lossy(&output.expect_failure("--from").0.stderr).contains("hunter2"));
}
