//! `cargo xtask test`: everything that CI checks.

use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use anyhow::{Result, ensure};

use crate::cassandra::{Cluster, Options, Tuning};
use crate::e2e;
use crate::toolchains::{self, GO, JAVA, MAVEN, NODE, PYTHON};
use crate::workspace::{self, RunCommand, create_cargo_command, create_command};

/// The environment variable with the `host:port` of the database that tests use.
const SERVER_VARIABLE: &str = "THRONG_TEST_CQL";

#[derive(clap::Args)]
#[command(after_help = "Set THRONG_TEST_CQL=host:port to test against a server of your own, such as ScyllaDB.")]
pub(crate) struct Args {
    /// Run only the tests whose names contain this, and no lints
    filter: Option<String>,
}

pub(crate) fn run(Args { filter }: Args) -> Result<()> {
    let is_full_run = filter.is_none();
    if is_full_run {
        toolchains::require(&[GO, JAVA, MAVEN, NODE, PYTHON])?;
        create_cargo_command().args(["fmt", "--all", "--check"]).run()?;
        crate::imports::run(Default::default())?;
        // The checks of other languages mostly wait for downloads, so they run concurrently.
        let e2e_environment = thread::scope(|scope| {
            let other_languages = scope.spawn(check_other_languages);
            check_rust().and(other_languages.join().expect("a check does not panic"))
        })?;
        e2e_environment.run_tests(Default::default())?;
    } else {
        create_cargo_command().args(["test", "--workspace", "--locked", "--no-run"]).run()?;
    }

    let mut tests = create_cargo_command();
    tests.args(["test", "--workspace", "--locked", "--no-fail-fast"]).args(&filter);
    // Many tests wait for a timer or for another process.
    tests.arg("--").arg(format!("--test-threads={}", thread::available_parallelism()?.get() + 1));
    if env::var_os(SERVER_VARIABLE).is_some() {
        return tests.run();
    }
    let cluster = Cluster::start(Options { heap_mib: 2048, tuning: Tuning::Tests, ..Options::default() })?;
    tests.env(SERVER_VARIABLE, cluster.format_contact_points()).run()?;
    drop(cluster);
    if is_full_run {
        crate::chaos::run(crate::chaos::Args::after_tests())?;
    }
    Ok(())
}

fn check_rust() -> Result<()> {
    crate::deny::run()?;
    create_cargo_command()
        .args(["clippy", "--workspace", "--all-targets", "--locked", "--", "--deny", "warnings"])
        .run()?;
    e2e::build_binaries()
}

/// Returns the end-to-end environment, which it installs for the linters.
fn check_other_languages() -> Result<e2e::Environment> {
    for directory in ["bench", "xtask"] {
        find_go_modules(&workspace::get_root_directory().join(directory))?
            .iter()
            .try_for_each(|module| lint_go(module))?;
    }
    create_command("go")
        .current_dir(workspace::get_root_directory().join("xtask/checker"))
        .args(["test", "./..."])
        .run()?;
    crate::bench::migrate::compile_baselines()?;
    let environment = e2e::Environment::install()?;
    environment.run_linters()?;
    Ok(environment)
}

fn find_go_modules(directory: &Path) -> Result<Vec<PathBuf>> {
    if directory.join("go.mod").is_file() {
        return Ok(vec![directory.to_owned()]);
    }
    let mut modules = Vec::new();
    if directory.is_dir() {
        for entry in fs::read_dir(directory)? {
            modules.extend(find_go_modules(&entry?.path())?);
        }
    }
    Ok(modules)
}

fn lint_go(module: &Path) -> Result<()> {
    let unformatted = create_command("gofmt").arg("-l").arg(module).capture_output()?;
    ensure!(unformatted.is_empty(), "run `gofmt -w` on:\n{unformatted}");
    create_command("go").current_dir(module).args(["vet", "./..."]).run()
}
