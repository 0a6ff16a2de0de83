//! The JDK for Cassandra 5 and Spark 3.5, which do not start on a current Java release.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::toolchains::parse_version;
use crate::tools;
use crate::workspace::{self, RunCommand, create_command};

pub(crate) const MAJOR_VERSION: u32 = 17;
/// The environment variable that overrides the search.
const HOME_VARIABLE: &str = "JAVA17_HOME";
const APT_PACKAGE: &str = "openjdk-17-jdk-headless";
/// The paths from an installation directory to its JDK: on Linux, in a macOS bundle, in a Homebrew keg, and in a
/// conda environment.
const HOME_SUFFIXES: [&str; 4] = ["", "Contents/Home", "libexec/openjdk.jdk/Contents/Home", "lib/jvm"];

/// Returns the path of a JDK 17's `java`. Installs the JDK with micromamba or apt if the system has none.
pub(crate) fn find_or_install_java() -> Result<PathBuf> {
    if let Some(home) = env::var_os(HOME_VARIABLE) {
        let java = find_java([std::path::absolute(&home)?]);
        return java.with_context(|| format!("{HOME_VARIABLE} is {home:?}, which is not a JDK {MAJOR_VERSION}"));
    }
    // Clusters start in parallel, and only one thread may install.
    static INSTALL_LOCK: Mutex<()> = Mutex::new(());
    let _guard = INSTALL_LOCK.lock();
    if let Some(java) = find_java(list_installations()) {
        return Ok(java);
    }
    install_jdk().and_then(|()| find_java(list_installations()).context("the installed package has no JDK")).context(
        format!(
            "Cassandra and Spark need JDK {MAJOR_VERSION}. Run `sudo apt-get install {APT_PACKAGE}` or \
             `brew install openjdk@{MAJOR_VERSION}`, or set {HOME_VARIABLE} to its directory"
        ),
    )
}

fn install_jdk() -> Result<()> {
    if tools::is_on_path("micromamba") {
        let options = ["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"];
        let package = format!("openjdk={MAJOR_VERSION}");
        return create_command("micromamba").args(options).arg(get_conda_prefix()).arg(package).run();
    }
    ensure!(tools::can_use_apt()?, "installing it needs micromamba, or apt and root privileges");
    tools::install_with_apt(APT_PACKAGE)
}

fn get_conda_prefix() -> PathBuf {
    workspace::get_target_directory().join(format!("jdk-{MAJOR_VERSION}"))
}

/// Lists the directories that can contain a JDK of any version.
fn list_installations() -> Vec<PathBuf> {
    let user_home = env::home_dir().unwrap_or_default();
    let parents = [
        "/usr/lib/jvm".into(),
        "/Library/Java/JavaVirtualMachines".into(),
        "/opt/homebrew/opt".into(),
        "/usr/local/opt".into(),
        user_home.join("Library/Java/JavaVirtualMachines"),
        user_home.join(".sdkman/candidates/java"),
    ];
    let children = parents.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    env::var_os("JAVA_HOME").map(PathBuf::from).into_iter().chain(children).chain([get_conda_prefix()]).collect()
}

/// Returns the `java` of the first of `installations` that contains a JDK 17.
fn find_java(installations: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    installations
        .into_iter()
        .flat_map(|installation| HOME_SUFFIXES.map(|suffix| installation.join(suffix)))
        .filter(|home| read_major_version(home) == Some(MAJOR_VERSION))
        .map(|home| home.join("bin/java"))
        .find(|java| java.is_file())
}

fn read_major_version(home: &Path) -> Option<u32> {
    let release = fs::read_to_string(home.join("release")).ok()?;
    let version = release.lines().find_map(|line| line.strip_prefix("JAVA_VERSION="))?;
    parse_version(version).first().copied()
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn create_jdk(home: &Path, version: &str) -> PathBuf {
        let java = home.join("bin/java");
        fs::create_dir_all(home.join("bin")).unwrap();
        fs::write(&java, "").unwrap();
        let release = format!("JAVA_VERSION_DATE=\"2025-04-15\"\nJAVA_VERSION=\"{version}\"\n");
        fs::write(home.join("release"), release).unwrap();
        java
    }

    #[test]
    fn skips_other_versions_and_incomplete_installations() {
        let directory = TempDir::new().unwrap();
        let homes = ["absent", "newer", "older", "incomplete", "matching"].map(|name| directory.path().join(name));
        create_jdk(&homes[1], "25.0.17");
        create_jdk(&homes[2], "1.8.0_17");
        fs::remove_file(create_jdk(&homes[3], "17.0.15")).unwrap();
        assert_eq!(find_java(homes.clone()), None);

        let expected = create_jdk(&homes[4], "17");
        assert_eq!(find_java(homes), Some(expected));
    }

    #[test]
    fn finds_the_jdk_inside_a_macos_bundle() {
        let bundle = TempDir::new().unwrap();
        let expected = create_jdk(&bundle.path().join("Contents/Home"), "17.0.15");
        assert_eq!(find_java([bundle.path().to_owned()]), Some(expected));
    }
}
