//! Jars from Maven, fetched once and cached in the build directory.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::Result;

use crate::toolchains::{self, MAVEN};
use crate::workspace::{self, RunCommand, create_command};

/// Returns a directory with the jars that `pom` depends on. They are fetched again only when `pom` changes.
pub(crate) fn fetch_jars(name: &str, pom: &str) -> Result<PathBuf> {
    let directory = workspace::get_target_directory().join("maven").join(name);
    let jars = directory.join("jars");
    let fetched = directory.join("fetched.xml");
    fs::create_dir_all(&directory)?;
    let lock = File::create(directory.join("lock"))?;
    lock.lock()?;
    if fs::read_to_string(&fetched).is_ok_and(|fetched| fetched == pom) {
        return Ok(jars);
    }
    toolchains::require(&[MAVEN])?;
    if jars.exists() {
        fs::remove_dir_all(&jars)?;
    }
    fs::write(directory.join("pom.xml"), pom)?;
    create_command("mvn")
        .current_dir(&directory)
        .args(["--quiet", "--batch-mode", "dependency:copy-dependencies", "-DoutputDirectory=jars"])
        .run()?;
    fs::rename(directory.join("pom.xml"), fetched)?;
    Ok(jars)
}
