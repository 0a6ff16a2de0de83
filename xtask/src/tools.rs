//! The system packages that tasks need in any version, installed where possible.

use std::env;

use anyhow::{Result, bail};

use crate::workspace::{RunCommand, create_command};

/// A program, and the packages that provide it.
pub(crate) struct Tool {
    /// A name on `PATH`, or an absolute path.
    pub(crate) program: &'static str,
    apt: &'static str,
    brew: &'static str,
}

pub(crate) const TIME: Tool = Tool { program: "time", apt: "time", brew: "gnu-time" };
pub(crate) const CHROMIUM: Tool = Tool { program: "chromium", apt: "chromium", brew: "chromium" };
pub(crate) const OPENSSL: Tool = Tool { program: "openssl", apt: "openssl", brew: "openssl" };
pub(crate) const WRK: Tool = Tool { program: "wrk", apt: "wrk", brew: "wrk" };
pub(crate) const NGINX: Tool = Tool { program: "/usr/sbin/nginx", apt: "nginx", brew: "nginx" };
pub(crate) const POSTGRES: Tool = Tool { program: "pg_ctlcluster", apt: "postgresql", brew: "postgresql" };
pub(crate) const REDIS: Tool = Tool { program: "redis-server", apt: "redis-server", brew: "redis" };
pub(crate) const FORTUNES: Tool = Tool { program: "/usr/share/games/fortunes/art", apt: "fortunes", brew: "fortune" };

/// Installs those of `tools` that are missing when run as root with apt; otherwise fails with the command that does.
pub(crate) fn require(tools: &[Tool]) -> Result<()> {
    let missing: Vec<_> = tools.iter().filter(|tool| !is_on_path(tool.program)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let list = |field: fn(&Tool) -> &str| missing.iter().map(|tool| field(tool)).collect::<Vec<_>>().join(" ");
    let programs = list(|tool| tool.program);
    let apt = list(|tool| tool.apt);
    let brew = list(|tool| tool.brew);
    if cfg!(target_os = "macos") {
        bail!("not on PATH: {programs}. Run `brew install {brew}`");
    }
    if !can_use_apt()? {
        bail!("not on PATH: {programs}. Run `sudo apt-get install {apt}`, or your system's equivalent");
    }
    install_with_apt(&apt)
}

/// Whether the system has apt and this process runs as root.
pub(crate) fn can_use_apt() -> Result<bool> {
    Ok(is_on_path("apt-get") && create_command("id").arg("-u").capture_output()?.trim() == "0")
}

/// Installs `packages`, whose names are separated by spaces.
pub(crate) fn install_with_apt(packages: &str) -> Result<()> {
    create_command("apt-get").args(["update", "-qq"]).run()?;
    create_command("apt-get")
        .env("DEBIAN_FRONTEND", "noninteractive")
        .args(["install", "-qq", "--yes", "--no-install-recommends"])
        .args(packages.split(' '))
        .run()
}

/// Whether a program of this name is installed.
pub(crate) fn is_on_path(program: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|directory| directory.join(program).is_file())
}
