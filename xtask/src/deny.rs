//! `cargo xtask deny`: checks the dependencies against `deny.toml`.

use std::path::PathBuf;

use anyhow::Result;

use crate::toolchains::parse_version;
use crate::workspace::{self, RunCommand, create_cargo_command, create_command};

const VERSION: &str = "0.22.3";

/// Advisories are left out: they change without a commit, and come from outside the package registries.
pub(crate) fn run() -> Result<()> {
    create_command(find_or_install_cargo_deny()?)
        .args(["--locked", "check", "--deny", "warnings", "licenses", "bans", "sources"])
        .run()
}

/// Returns the `cargo-deny` on `PATH` if it is at least `VERSION`, or else compiles one into the build directory.
fn find_or_install_cargo_deny() -> Result<PathBuf> {
    let version_output = create_command("cargo-deny").arg("--version").capture_output();
    if version_output.is_ok_and(|output| parse_version(&output) >= parse_version(VERSION)) {
        return Ok("cargo-deny".into());
    }
    let prefix = workspace::get_target_directory().join(format!("cargo-deny-{VERSION}"));
    let program = prefix.join("bin/cargo-deny");
    if !program.is_file() {
        // Optimizing it takes minutes, and the check takes seconds without.
        let options = ["install", "--locked", "--debug", "--config", "profile.dev.debug=false"];
        create_cargo_command().args(options).args(["cargo-deny", "--version", VERSION, "--root"]).arg(&prefix).run()?;
    }
    Ok(program)
}
