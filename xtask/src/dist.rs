//! `cargo xtask dist`: a release archive with the binary, licences, deployment files and completions.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::workspace::{self, RunCommand, create_cargo_command, create_command};

const INCLUDED_FILES: [&str; 6] = [
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "deploy/alerts.yml",
    "deploy/grafana-dashboard.json",
    "deploy/throng.service",
    "deploy/throng.toml",
];
const COMPLETIONS: [(&str, &str); 3] = [("bash", "throng.bash"), ("zsh", "_throng"), ("fish", "throng.fish")];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Pack this `throng`, and do not build one
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub(crate) fn run(Args { binary }: Args) -> Result<()> {
    if binary.is_none() {
        create_cargo_command().args(["build", "--release", "--locked", "--package", "throng"]).run()?;
    }
    let binary = binary.unwrap_or_else(|| workspace::get_target_directory().join("release/throng"));
    let platform = create_command("rustc").args(["--print", "host-tuple"]).capture_output()?.trim().to_owned();
    let name = format!("throng-{}-{platform}", env!("CARGO_PKG_VERSION"));

    let output_directory = workspace::get_target_directory().join("dist");
    fs::create_dir_all(&output_directory)?;
    let staging = tempfile::tempdir_in(&output_directory)?;
    let directory = staging.path().join(&name);
    fs::create_dir_all(directory.join("completions"))?;
    fs::copy(&binary, directory.join("throng")).with_context(|| format!("cannot copy {}", binary.display()))?;
    for file in INCLUDED_FILES.map(Path::new) {
        fs::copy(
            workspace::get_root_directory().join(file),
            directory.join(file.file_name().context("an included path has no file name")?),
        )?;
    }
    for (shell, file) in COMPLETIONS {
        let script = create_command(directory.join("throng")).args(["completions", shell]).capture_output()?;
        fs::write(directory.join("completions").join(file), script)?;
    }
    fs::write(directory.join("LICENSE-THIRD-PARTY"), collect_third_party_licences(&platform)?)?;

    let archive = output_directory.join(format!("{name}.tar.gz"));
    create_command("tar").arg("-czf").arg(&archive).arg("-C").arg(staging.path()).arg(&name).run()?;
    println!("{}", archive.display());
    Ok(())
}

/// Returns the licence texts of the crates linked into the binary, without duplicates.
fn collect_third_party_licences(platform: &str) -> Result<String> {
    let tree = ["tree", "--locked", "--package", "throng", "--edges", "normal,no-proc-macro", "--prefix", "none"];
    let tree = create_cargo_command().args(tree).capture_output()?;
    let linked: BTreeSet<_> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    let metadata = create_cargo_command()
        .args(["metadata", "--locked", "--format-version=1", "--filter-platform", platform])
        .capture_output()?;
    let metadata: Value = serde_json::from_str(&metadata)?;

    let mut crates_by_text = BTreeMap::<String, Vec<String>>::new();
    for package in metadata["packages"].as_array().context("`cargo metadata` printed no `packages` array")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let title = format!("{} v{}", field("name"), field("version"));
        if !linked.contains(title.as_str()) {
            continue;
        }
        let mut texts = read_licence_files(&Path::new(field("manifest_path")).with_file_name(""))?;
        if texts.is_empty() {
            texts.push("This crate is published without the text of its licence.".into());
        }
        for text in texts {
            crates_by_text.entry(text).or_default().push(format!("{title} ({})", field("license")));
        }
    }
    ensure!(!crates_by_text.is_empty(), "`cargo tree` and `cargo metadata` have no crate in common");
    let separator = "=".repeat(79);
    Ok(crates_by_text
        .iter()
        .map(|(text, crates)| format!("{separator}\n{}\n{separator}\n\n{text}\n\n", crates.join("\n")))
        .collect())
}

fn read_licence_files(directory: &Path) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if ["LICEN", "COPYING", "NOTICE"].iter().any(|prefix| name.starts_with(prefix)) && entry.path().is_file() {
            texts.push(String::from_utf8_lossy(&fs::read(entry.path())?).trim().to_owned());
        }
    }
    Ok(texts)
}
