//! `cargo xtask e2e`: lints all JavaScript and Python, then runs the tests in `e2e/` against the real binaries.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::toolchains::{self, NODE, PYTHON};
use crate::tools::{self, CHROMIUM};
use crate::workspace::{self, RunCommand, create_cargo_command, create_command};

#[derive(Default, clap::Args)]
#[command(after_help = "Set CHROMIUM to the path of a Chrome or Chromium that is not on PATH as `chromium`.")]
pub(crate) struct Args {
    /// Run only the test files whose names contain this, and no lints
    filter: Option<String>,
    /// Use the `throng` and `throng-chat` in this directory instead of building them
    #[arg(long, value_name = "DIRECTORY")]
    binaries: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let environment = Environment::install()?;
    if args.filter.is_none() {
        environment.run_linters()?;
    }
    if args.binaries.is_none() {
        build_binaries()?;
    }
    environment.run_tests(args)
}

/// Also builds the Rust tests, so that dependencies are built once, with the features that `cargo test` enables.
pub(crate) fn build_binaries() -> Result<()> {
    create_cargo_command()
        .args(["build", "--workspace", "--bin", "throng", "--bin", "throng-chat", "--tests", "--locked"])
        .run()
}

/// An installation of the browser and of the pinned Node.js and Python packages.
pub(crate) struct Environment {
    /// A value for `PATH` that starts with the packages' program directories.
    search_path: OsString,
}

impl Environment {
    /// Checks the toolchains, and installs whatever is missing or outdated.
    pub(crate) fn install() -> Result<Self> {
        toolchains::require(&[NODE, PYTHON])?;
        if env::var_os("CHROMIUM").is_none() {
            tools::require(&[CHROMIUM])?;
        }
        let directory = get_e2e_directory();
        let node_modules = directory.join("node_modules");
        install_if_outdated(&directory.join("package-lock.json"), &node_modules, || {
            create_command("npm").current_dir(&directory).arg("ci").run()
        })?;
        let virtualenv = workspace::get_target_directory().join("e2e-python");
        let requirements = directory.join("requirements.txt");
        install_if_outdated(&requirements, &virtualenv, || {
            create_command("python3").args(["-m", "venv", "--clear"]).arg(&virtualenv).run()?;
            let options = ["--quiet", "--disable-pip-version-check", "--no-compile", "--no-deps", "--requirement"];
            create_command(virtualenv.join("bin/pip")).arg("install").args(options).arg(&requirements).run()
        })?;
        let program_directories = [node_modules.join(".bin"), virtualenv.join("bin")];
        let search_path = env::join_paths(program_directories.into_iter().chain(env::split_paths(&env::var("PATH")?)))?;
        Ok(Self { search_path })
    }

    pub(crate) fn run_linters(&self) -> Result<()> {
        self.create_command("biome")
            .current_dir(workspace::get_root_directory())
            .args(["ci", "--error-on-warnings"])
            .run()?;
        self.create_command("tsc").run()?;
        self.create_command("ruff").args(["format", "--check", "--no-cache", "clients", "contract"]).run()?;
        self.create_command("ruff").args(["check", "--no-cache", "clients", "contract"]).run()
    }

    pub(crate) fn run_tests(&self, Args { filter, binaries }: Args) -> Result<()> {
        let binaries = path::absolute(binaries.unwrap_or_else(|| workspace::get_target_directory().join("debug")))?;
        let filter = filter.unwrap_or_default();
        let mut test_files = Vec::new();
        for entry in fs::read_dir(get_e2e_directory())? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if name.ends_with(".test.js") && name.contains(&filter) {
                test_files.push(name);
            }
        }
        ensure!(!test_files.is_empty(), "no test file in e2e/ has a name that contains {filter:?}");
        self.create_command("node")
            .env("E2E_BINARIES", binaries)
            .args(["--test", "--test-concurrency=2", "--test-reporter=spec"])
            .args(test_files)
            .run()
    }

    /// Returns a command that runs in `e2e/`, with the pinned packages on its `PATH`.
    fn create_command(&self, program: &str) -> Command {
        let mut tool = create_command(program);
        tool.current_dir(get_e2e_directory()).env("PATH", &self.search_path);
        tool
    }
}

fn get_e2e_directory() -> PathBuf {
    workspace::get_root_directory().join("e2e")
}

/// Runs `install` unless `destination` was last installed from the current content of `lock_file`.
fn install_if_outdated(lock_file: &Path, destination: &Path, install: impl FnOnce() -> Result<()>) -> Result<()> {
    let expected = fs::read(lock_file)?;
    let marker_file = destination.join(".installed");
    if fs::read(&marker_file).is_ok_and(|installed| installed == expected) {
        return Ok(());
    }
    install()?;
    Ok(fs::write(marker_file, expected)?)
}
