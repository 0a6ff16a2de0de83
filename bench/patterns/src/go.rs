//! Runs the baselines in `go/`, with the same keys and duration.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::load::{Load, WINDOW};

pub(crate) struct Baselines {
    program: PathBuf,
    _directory: TempDir,
}

impl Baselines {
    pub(crate) fn build() -> Result<Self> {
        let directory = TempDir::new()?;
        let program = directory.path().join("baselines");
        let mut build = Command::new("go");
        build.args(["build", "-buildvcs=false", "-o"]).arg(&program);
        let built = build.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/go")).status();
        ensure!(built.context("cannot run go: install it, and put it on the PATH")?.success(), "go build failed");
        Ok(Self { program, _directory: directory })
    }

    pub(crate) fn measure(&self, load: &Load, arguments: &[&str]) -> Result<f64> {
        let mut baseline = Command::new(&self.program)
            .args([format!("-callers={}", load.callers), format!("-window={}ms", WINDOW.as_millis())])
            .args(arguments)
            .env("GOMAXPROCS", load.threads.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let trace: Vec<_> = load.trace.iter().flat_map(|key| key.to_le_bytes()).collect();
        baseline.stdin.take().context("the Go baseline's stdin is not piped")?.write_all(&trace)?;
        let output = baseline.wait_with_output()?;
        ensure!(output.status.success(), "the Go baseline {arguments:?} failed");
        Ok(str::from_utf8(&output.stdout)?.trim().parse()?)
    }
}
