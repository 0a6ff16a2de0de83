//! `throng bench`: each scenario at a tiny size.

use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::harness::{Node, Store, build_serve_command, build_throng_command, collect_field};

/// Each scenario's arguments, the name of its first load, and that load's success count if it is fixed.
const SCENARIOS: [(&str, &str, Option<u64>); 8] = [
    ("stampede --readers 200 --messages 300 --connections 8 --sends 20", "readers", Some(200)),
    ("send --channels 3 --seconds 1 --connections 2", "sends", None),
    ("history --channels 2 --messages 300 --seconds 1 --rate 20", "pages", None),
    ("mixed --channels 3 --seconds 1 --rate 20", "calls", None),
    ("reactions --seconds 1 --rate 50 --pages 10 --connections 4", "reactions", None),
    ("read-states --users 10 --channels 3 --messages 2 --batch 5 --seconds 60", "acks", Some(60)),
    ("events --streams 20 --messages 3 --rate 50", "deliveries", Some(60)),
    ("announcement --members 30 --connections 4", "members", Some(30)),
];

fn build_bench_command(args: &str) -> Command {
    let mut command = build_throng_command();
    command.arg("bench").args(args.split(' '));
    command
}

#[track_caller]
fn run_for_report(command: &mut Command) -> Value {
    let Output { status, stdout, stderr } = command.arg("--json").output().unwrap();
    assert!(status.success(), "{command:?}: {}", String::from_utf8_lossy(&stderr));
    serde_json::from_slice(&stdout).unwrap()
}

#[track_caller]
fn run_for_error(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn every_scenario_runs_and_deletes_its_channels() {
    let store = Store::new_directory();
    let node = Node::start(
        build_serve_command(&store).args(["--timeout", "30s"]).env("THRONG_API_KEY", "a-key-for-the-benchmark"),
    );
    let api = node.api().with_key("a-key-for-the-benchmark");
    let channel = api.new_channel();
    channel.send_text("hi").await;
    for (args, name, expected_count) in SCENARIOS {
        let report = run_for_report(
            build_bench_command(args).args(["--server", &node.url]).env("THRONG_API_KEY", "a-key-for-the-benchmark"),
        );
        let load = &report["loads"][0];
        assert_eq!((&load["name"], &load["errors"]), (&json!(name), &json!(0)), "{report}");
        let succeeded = load["succeeded"].as_u64().unwrap();
        assert!(succeeded > 0 && expected_count.is_none_or(|expected_count| succeeded == expected_count), "{report}");
        assert_eq!(report["store_writes"] == 0, name == "pages", "{report}");
    }
    assert_eq!(collect_field(&api.list_all("/v1/channels", "channels").await, "channel_id"), [channel.id.as_str()]);
    assert_eq!(channel.get_contents("").await, ["hi"]);
}

#[test]
fn stampede_on_cold_local_server_needs_few_store_reads() {
    for page in [None, Some("--deep")] {
        let report =
            run_for_report(build_bench_command("stampede --readers 300 --messages 300 --connections 30").args(page));
        assert!((1..=10).contains(&report["store_reads"].as_u64().unwrap()), "{report}");
        assert_eq!(report["requests"], 300);
    }
}

#[tokio::test]
async fn stampede_channel_flag_requires_existing_channel() {
    let store = Store::new_directory();
    let node = Node::start(&mut build_serve_command(&store));
    let channel = node.api().channel("team/общий");
    channel.send_text("hi").await;
    let stampede =
        |channel| build_bench_command(&format!("stampede --readers 50 --server {} --channel {channel}", node.url));

    let text = String::from_utf8(stampede("team/общий").output().unwrap().stdout).unwrap();
    assert!(
        text.starts_with("50 readers opened the newest page of team/общий") && text.contains("store reads"),
        "{text}"
    );
    assert_eq!(channel.get_contents("").await, ["hi"]);
    assert!(run_for_error(&mut stampede("missing")).contains("has no messages"));
    assert!(run_for_error(stampede("team/общий").args(["--sends", "5"])).contains("--sends"));
}

#[tokio::test]
async fn keep_flag_retains_messages_from_text_file() {
    let store = Store::new_directory();
    let text = tempfile::NamedTempFile::new().unwrap();
    let node = Node::start(&mut build_serve_command(&store));
    let history = || build_bench_command(&format!("history --existing --seconds 1 --rate 20 --server {}", node.url));
    let mut stampede =
        build_bench_command(&format!("stampede --readers 1 --messages 2 --keep --server {} --text", node.url));
    assert!(run_for_error(&mut history()).contains("has no messages"));
    assert!(run_for_error(stampede.arg(text.path())).contains("is empty"));

    std::fs::write(&text, "\r\n\"привет\"\r\n").unwrap();
    run_for_report(&mut stampede);
    let channels = node.api().list_all("/v1/channels", "channels").await;
    let kept = node.api().channel(channels[0]["channel_id"].as_str().unwrap());
    assert_eq!(kept.get_contents("").await, ["\"привет\""; 2]);
    assert_eq!(run_for_report(&mut history())["store_writes"], 0);
}

#[test]
fn rejected_requests_fail_the_run() {
    let store = Store::new_directory();
    let keys = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&keys, "read a-key-that-only-reads").unwrap();
    let node = Node::start(build_serve_command(&store).arg("--keys-file").arg(keys.path()));
    let mut sends = build_bench_command("send --channels 1 --seconds 1 --rate 5 --connections 1");
    let output = run_for_error(sends.args(["--server", &node.url]).env("THRONG_API_KEY", "a-key-that-only-reads"));
    assert!(output.contains("sends failed, the first with: 403"), "{output}");
}
