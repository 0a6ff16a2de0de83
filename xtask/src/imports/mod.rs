//! `cargo xtask imports`: fails if the modules of a crate import each other in a cycle.

mod cycles;
mod modules;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Deserialize;

use self::cycles::Cycle;
use self::modules::ModuleTree;
use crate::workspace::{RunCommand, create_cargo_command};

#[derive(Default, clap::Args)]
pub(crate) struct Args {
    /// A crate's directory, or the directory of its lib.rs or main.rs [default: every workspace member]
    #[arg(value_name = "CRATE_DIRECTORY")]
    crate_directories: Vec<PathBuf>,
}

pub(crate) fn run(Args { mut crate_directories }: Args) -> Result<()> {
    if crate_directories.is_empty() {
        crate_directories.extend(list_source_directories()?);
    }
    let mut cycle_count = 0;
    for directory in &crate_directories {
        for cycle in check_crate(directory)? {
            eprintln!("{cycle}");
            cycle_count += 1;
        }
    }
    ensure!(cycle_count == 0, "found {cycle_count} import cycle(s)");
    Ok(())
}

/// Returns the import cycles of the library and the binary in `directory`, or in its `src` if it has one.
fn check_crate(directory: &Path) -> Result<Vec<Cycle>> {
    let source_directory = Some(directory.join("src")).filter(|path| path.is_dir()).unwrap_or_else(|| directory.into());
    let mut root_files = vec![source_directory.join("lib.rs"), source_directory.join("main.rs")];
    root_files.retain(|file| file.is_file());
    ensure!(!root_files.is_empty(), "{} contains neither lib.rs nor main.rs", source_directory.display());
    let mut cycles = Vec::new();
    for root_file in root_files {
        cycles.extend(cycles::find_cycles(&ModuleTree::parse(&root_file)?));
    }
    Ok(cycles)
}

/// Returns the `src` directory of each workspace member that has a `lib.rs` or a `main.rs`.
fn list_source_directories() -> Result<BTreeSet<PathBuf>> {
    #[derive(Deserialize)]
    struct Metadata {
        packages: Vec<Package>,
    }
    #[derive(Deserialize)]
    struct Package {
        targets: Vec<Target>,
    }
    #[derive(Deserialize)]
    struct Target {
        src_path: PathBuf,
    }
    let json = create_cargo_command().args(["metadata", "--no-deps", "--format-version=1"]).capture_output()?;
    let packages = serde_json::from_str::<Metadata>(&json)?.packages;
    let root_files = packages.into_iter().flat_map(|package| package.targets).map(|target| target.src_path);
    let root_files = root_files.filter(|file| file.ends_with("src/lib.rs") || file.ends_with("src/main.rs"));
    Ok(root_files.map(|file| file.with_file_name("")).collect())
}
