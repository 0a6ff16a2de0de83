//! Flags, variables and the config file, and startup errors.

use std::{fs, net::TcpListener, process::Command};

use tempfile::NamedTempFile;

use crate::harness::{Node, Store, build_serve_command, build_throng_command, expect_startup_failure};

fn build_command_with_config(store: &Store, text: &str) -> (Command, NamedTempFile) {
    let mut command = build_serve_command(store);
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    command.env("THRONG_CONFIG", file.path());
    (command, file)
}

fn start_and_get_memory(command: &mut Command) -> String {
    Node::start(command).wait_for_log_line("\"listening\"")["memory"].as_str().unwrap().into()
}

#[test]
fn flag_overrides_variable_and_variable_overrides_file() {
    let store = Store::new_directory();
    assert_eq!(start_and_get_memory(&mut build_serve_command(&store)), "1.0 GiB");
    let (mut command, _file) = build_command_with_config(&store, "memory = '100MiB'");
    assert_eq!(start_and_get_memory(&mut command), "100.0 MiB");
    assert_eq!(start_and_get_memory(command.env("THRONG_MEMORY", "200MiB")), "200.0 MiB");
    assert_eq!(start_and_get_memory(command.args(["--memory", "300MiB"])), "300.0 MiB");
}

#[tokio::test]
async fn config_file_accepts_bom_crlf_and_key_variants() {
    let store = Store::new_directory();
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("данные чата");
    let lines = format!(
        "\u{feff}# Ours\n\nstore = '{}'\napi-key = 'k'\nAck_Write_Behind = '30s'\nmax_connections = 9\nconfirm-move = false\n",
        directory.display()
    );
    let (mut command, _file) = build_command_with_config(&store, &lines.replace('\n', "\r\n"));
    let node = Node::start(command.env_remove("THRONG_STORE"));
    node.api().get("/v1/channels").await.expect_problem(401, "");
    node.api().with_key("k").new_channel().send_text("hi").await;
    assert!(directory.is_dir());
}

#[test]
fn config_file_error_names_setting_and_hides_api_key() {
    let store = Store::new_directory();
    let invalid_configs = [
        ("memroy = '1GiB'", "unknown key `memroy`"),
        ("timeout = 3", "`timeout`"),
        ("memory = 'plenty'", "`memory`"),
        ("listen = ['a']", "`listen`"),
        ("api-key = 'hunter2'\napi_key = 'hunter2'", "twice"),
        ("\napi-key = hunter2", "line 2"),
    ];
    for (text, expected_text) in invalid_configs {
        let (mut command, file) = build_command_with_config(&store, text);
        let output = expect_startup_failure(&mut command);
        assert!(
            output.contains(expected_text)
                && output.contains(file.path().to_str().unwrap())
                && !output.contains("hunter2"),
            "{output}"
        );
    }
}

#[tokio::test]
async fn minimum_memory_serves_largest_request() {
    let store = Store::new_directory();
    assert!(expect_startup_failure(build_serve_command(&store).args(["--memory", "63MiB"])).contains("64MiB"));
    let node = Node::start(build_serve_command(&store).args(["--memory", "64MiB", "--timeout", "30s"]));
    let channel = node.api().new_channel();
    let large = |id| {
        let mut record = channel.build_record(id);
        record["content"] = "x".repeat(128 << 10).into();
        record
    };
    assert_eq!(channel.api.import((1..32).map(large)).await.expect_status(200)["added"], 31);
    assert_eq!(channel.get_contents("").await.len(), 31);
}

#[test]
fn startup_error_names_cause_and_hides_secrets() {
    let store = Store::new_directory();
    let running = Node::start(&mut build_serve_command(&store));
    let closed = TcpListener::bind("127.0.0.1:0").unwrap();
    let unreachable = format!("cql://ada:hunter2@{}/chat", closed.local_addr().unwrap());
    drop(closed);
    let cases = [
        (["--listen", running.address()], "--listen"),
        (["--listen", "7470"], "HOST:PORT"),
        (["--listen", "127.0.0.1:0"], "in use by another process"),
        (["--store", "postgres://ada:hunter2@db/chat"], "cql://host/keyspace"),
        (["--store", &unreachable], "127.0.0.1"),
        (["--keys-file", "no-such-file"], "no-such-file"),
        (["--api-key", "hunter2 and more"], "without spaces"),
        (["--timeout", "0s"], "such as 30s"),
        (["--memory", "100TiB"], "1TiB"),
        (["--log", "warning"], "warn, info"),
    ];
    for (flags, expected_text) in cases {
        let output = expect_startup_failure(build_serve_command(&store).args(flags));
        assert!(output.contains(expected_text) && !output.contains("hunter2"), "{flags:?}: {output}");
    }
}

#[test]
fn help_and_completions_list_flags_without_secrets() {
    let output = |arguments: [&str; 2]| {
        let output = build_throng_command().args(arguments).env("THRONG_API_KEY", "hunter2").output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    };
    let help = output(["serve", "--help"]);
    assert!(help.contains("Examples:") && help.contains("THRONG_API_KEY") && !help.contains("hunter2"), "{help}");
    let documentation = include_str!("../../../../docs/configuration.md");
    for flag in help.split_whitespace().filter(|word| word.starts_with("--") && *word != "--help") {
        assert!(documentation.contains(&format!("`{flag}`")), "docs/configuration.md lacks {flag}");
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(output(["completions", shell]).contains("ack-write-behind"));
    }
}
