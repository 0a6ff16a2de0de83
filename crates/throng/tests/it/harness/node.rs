//! A `throng serve` process.

use std::{
    env,
    io::{BufRead, BufReader},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Condvar, Mutex},
    thread,
};

use serde_json::Value;

use super::{api::Api, store::Store, wait::TIMEOUT};

/// The binary, without the inherited `THRONG_*` variables.
pub(crate) fn build_throng_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_throng"));
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"THRONG_")) {
        command.env_remove(name);
    }
    command
}

/// `throng serve` on `store` and a free port. Both are given as variables, so that a flag can replace either.
pub(crate) fn build_serve_command(store: &Store) -> Command {
    let mut command = build_throng_command();
    command.arg("serve").env("THRONG_STORE", store.location()).env("THRONG_LISTEN", "127.0.0.1:0");
    command
}

/// Asserts that the server fails to start, and returns its standard error.
#[track_caller]
pub(crate) fn expect_startup_failure(command: &mut Command) -> String {
    let mut node = Node::spawn(command);
    assert!(node.find_line("\"listening\"").is_none(), "the server started:\n{}", node.log());
    assert!(!node.wait().success());
    node.log()
}

/// A server that is killed when this is dropped, or when the test process ends in any way.
pub(crate) struct Node {
    process: Child,
    /// Kills the server once its input closes, which covers statics and a test process that is itself killed.
    reaper: Child,
    log: Arc<(Mutex<Log>, Condvar)>,
    pub(crate) url: String,
}

#[derive(Default)]
struct Log {
    text: String,
    is_closed: bool,
}

impl Node {
    /// Returns once the server has logged its URL.
    #[track_caller]
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut node = Self::spawn(command);
        node.url = node.wait_for_log_line("\"listening\"")["url"].as_str().unwrap().replace("0.0.0.0", "127.0.0.1");
        node
    }

    fn spawn(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let store = command.get_envs().find(|(name, _)| *name == "THRONG_STORE").and_then(|(_, value)| value);
        let reaper = Command::new("sh")
            .args(["-c", r#"read -r _; kill -9 "$0"; case "$1" in "$2"/*) rm -rf "$1"; esac"#])
            .arg(process.id().to_string())
            .arg(store.unwrap_or_default())
            .arg(env!("CARGO_TARGET_TMPDIR"))
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let log = Arc::new((Mutex::new(Log::default()), Condvar::new()));
        let lines = BufReader::new(process.stderr.take().unwrap()).lines();
        let shared = Arc::clone(&log);
        thread::spawn(move || {
            let (log, changed) = &*shared;
            for line in lines.map_while(Result::ok) {
                log.lock().unwrap().text += &(line + "\n");
                changed.notify_all();
            }
            log.lock().unwrap().is_closed = true;
            changed.notify_all();
        });
        Self { process, reaper, log, url: String::new() }
    }

    pub(crate) fn api(&self) -> Api {
        Api::new(&self.url)
    }

    /// `host:port`
    pub(crate) fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.id()
    }

    /// All that the server has written to standard error so far.
    pub(crate) fn log(&self) -> String {
        self.log.0.lock().unwrap().text.clone()
    }

    /// Waits for a line of the log that contains `text`.
    #[track_caller]
    pub(crate) fn wait_for_log_line(&self, text: &str) -> Value {
        let Some(line) = self.find_line(text) else { panic!("{text} is not in the log:\n{}", self.log()) };
        serde_json::from_str(&line).unwrap()
    }

    fn find_line(&self, text: &str) -> Option<String> {
        self.wait_for_log(|log| log.text.contains(text));
        self.log().lines().find(|line| line.contains(text)).map(str::to_owned)
    }

    /// Waits until `condition` is true or the log is closed. Returns whether it is closed.
    fn wait_for_log(&self, condition: impl Fn(&Log) -> bool) -> bool {
        let (log, changed) = &*self.log;
        changed
            .wait_timeout_while(log.lock().unwrap(), TIMEOUT, |log| !log.is_closed && !condition(log))
            .unwrap()
            .0
            .is_closed
    }

    /// Sends a signal by its name, such as `TERM`.
    pub(crate) fn send_signal(&self, name: &str) {
        let kill = Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.pid())).status();
        assert!(kill.unwrap().success());
    }

    /// Sends SIGTERM, and expects a clean exit.
    #[track_caller]
    pub(crate) fn stop(&mut self) {
        self.send_signal("TERM");
        assert!(self.wait().success(), "{}", self.log());
    }

    /// Sends SIGKILL.
    pub(crate) fn kill(&mut self) {
        self.process.kill().unwrap();
        self.wait();
    }

    pub(crate) fn wait(&mut self) -> ExitStatus {
        assert!(self.wait_for_log(|_| false), "the server did not exit:\n{}", self.log());
        // Once the server is reaped, its id may become another process's.
        self.reaper.kill().unwrap();
        self.reaper.wait().unwrap();
        self.process.wait().unwrap()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log.lines().rev().take(30).collect();
            eprintln!("the log of {}, newest first:\n{}", self.url, last.join("\n"));
        }
    }
}
