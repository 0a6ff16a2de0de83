//! Runs the commands in the README and the docs as written, except for their ports and keyspace.

use std::{env, fs, net::TcpListener, path::Path, process::Command};

use crate::harness::{Node, Store, build_serve_command};

/// The lines of a page's `sh` blocks.
fn extract_commands(page: &str) -> Vec<String> {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(page)).unwrap();
    let blocks = text.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0);
    blocks.flat_map(str::lines).map(String::from).collect()
}

/// Runs `script` in an empty directory, kills its background jobs, and returns its standard output.
fn run_script(script: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    let binaries = Path::new(env!("CARGO_BIN_EXE_throng")).parent().unwrap();
    let output = Command::new("bash")
        .args(["-ec", &format!("trap 'jobs -p | xargs -r kill -9' EXIT\n{script}")])
        .env_clear()
        .env("PATH", format!("{}:{}", binaries.display(), env::var("PATH").unwrap()))
        .current_dir(&directory)
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn has_message_in_last_page(stdout: &str) -> bool {
    stdout.rsplit_once(r#"{"messages":["#).is_some_and(|(_, page)| page.contains(r#""content":"hi""#))
}

#[test]
fn readme_commands_send_and_read_message() {
    let store = Store::new_directory();
    let lines = extract_commands("README.md");
    let node = Node::start(&mut build_serve_command(&store));
    assert!(lines[0].starts_with("cargo run --release -- serve ") && lines[1].starts_with("cargo xtask test "));
    let stdout = run_script(&lines[2..].join("\n").replace("127.0.0.1:7470", node.address()));
    assert!(has_message_in_last_page(&stdout), "{stdout}");
}

#[test]
fn move_guide_commands_turn_single_node_into_cluster() {
    let target = Store::new_keyspace();
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [first, second] = listeners.map(|socket| socket.local_addr().unwrap().to_string());
    let script = extract_commands("docs/moving.md").join("\n").replace("cql://db1/chat", &target.location());
    let script = script.replace("127.0.0.1:7470", &first).replace("127.0.0.1:7471", &second);
    let stdout = run_script(&format!("export THRONG_LISTEN={first} THRONG_SERVER=http://{first}\n{script}"));
    assert!(stdout.contains("Moved to cql://") && has_message_in_last_page(&stdout), "{stdout}");
}
