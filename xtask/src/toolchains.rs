//! The language toolchains besides Rust, and their minimum versions.
//!
//! They are checked and never installed: a system's package manager usually has an older release.

use anyhow::{Result, ensure};

use crate::workspace::{self, RunCommand, create_command};

/// A program, and the oldest release of it that the project supports.
pub(crate) struct Toolchain {
    name: &'static str,
    program: &'static str,
    version_argument: &'static str,
    minimum_version: &'static str,
    download_url: &'static str,
}

pub(crate) const GO: Toolchain = Toolchain {
    name: "Go",
    program: "go",
    version_argument: "version",
    minimum_version: "1.27",
    download_url: "https://go.dev/dl/",
};
pub(crate) const JAVA: Toolchain = Toolchain {
    name: "JDK",
    program: "javac",
    version_argument: "--version",
    minimum_version: "25",
    download_url: "https://adoptium.net/",
};
pub(crate) const MAVEN: Toolchain = Toolchain {
    name: "Maven",
    program: "mvn",
    version_argument: "--version",
    minimum_version: "3.10",
    download_url: "https://maven.apache.org/download.cgi",
};
pub(crate) const NODE: Toolchain = Toolchain {
    name: "Node.js",
    program: "node",
    version_argument: "--version",
    minimum_version: "26",
    download_url: "https://nodejs.org/en/download",
};
pub(crate) const PYTHON: Toolchain = Toolchain {
    name: "Python",
    program: "python3",
    version_argument: "--version",
    minimum_version: "3.15",
    download_url: "https://www.python.org/downloads/",
};

/// Fails with one line for each of `toolchains` that is missing or older than its minimum version.
pub(crate) fn require(toolchains: &[Toolchain]) -> Result<()> {
    let errors: Vec<_> = toolchains.iter().filter_map(|toolchain| toolchain.check_version().err()).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}

impl Toolchain {
    fn check_version(&self) -> Result<(), String> {
        let Self { name, program, version_argument, minimum_version, download_url } = self;
        // Inside a Go module, an older `go` switches to the release that `go.mod` requires.
        let go_module = workspace::get_root_directory().join("xtask/checker");
        let cause = match create_command(program).current_dir(go_module).arg(version_argument).capture_output() {
            Ok(output) if parse_version(&output) >= parse_version(minimum_version) => return Ok(()),
            Ok(output) => format!("`{program} {version_argument}` prints {:?}", output.lines().next().unwrap_or("")),
            Err(error) => format!("{error:#}"),
        };
        Err(format!("{name} {minimum_version} or later must be on PATH (see {download_url}), but {cause}"))
    }
}

/// Returns the components of the first dotted number in `text`, or an empty vector if it has none.
pub(crate) fn parse_version(text: &str) -> Vec<u32> {
    // Maven can print its name in bold.
    let text = text.trim_start_matches("\x1b[1m");
    let mut numbers = text.split(|character: char| !character.is_ascii_digit() && character != '.');
    let version = numbers.find(|number| number.starts_with(|character: char| character.is_ascii_digit()));
    version.unwrap_or("").split('.').map_while(|component| component.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn parses_the_version_output_of_each_toolchain() {
        assert_eq!(parse_version("go version go1.27.5 linux/amd64"), [1, 27, 5]);
        assert_eq!(parse_version("javac 25-ea"), [25]);
        assert_eq!(parse_version("\x1b[1mApache Maven 3.8.7\x1b[m\nJava version: 25.0.3"), [3, 8, 7]);
        assert_eq!(parse_version("v26.15.1\n"), [26, 15, 1]);
        assert_eq!(parse_version("Python 3.15.0rc1"), [3, 15, 0]);
        assert!(parse_version("No such file.").is_empty());
    }

    #[test]
    fn reports_every_missing_or_outdated_toolchain() {
        let mock = |version| Toolchain { program: "echo", version_argument: version, ..MAVEN };
        require(&[mock("3.10"), mock("3.10.3"), mock("4.0.0")]).unwrap();

        let missing = Toolchain { program: "throng-missing-program", ..GO };
        let error = require(&[mock("3.9.16"), mock("3.10.0"), mock("unknown"), missing]).unwrap_err().to_string();
        let lines: Vec<_> = error.lines().collect();
        assert_eq!(lines.len(), 3, "{error}");
        assert!(lines[0].starts_with("Maven 3.10 or later") && lines[0].ends_with(r#"prints "3.9.16""#), "{error}");
        assert!(lines[2].starts_with("Go 1.27 or later") && lines[2].contains("could not start"), "{error}");
    }

    #[test]
    fn project_files_require_the_same_versions() {
        let go_directive = format!("\ngo {}.0\n", GO.minimum_version);
        let rust_version = env!("CARGO_PKG_RUST_VERSION");
        let mut expectations = vec![
            ("bench/go/go.mod", go_directive.clone()),
            ("bench/patterns/go/go.mod", go_directive.clone()),
            ("xtask/checker/go.mod", go_directive),
            ("e2e/package.json", format!(r#""node": ">={}""#, NODE.minimum_version)),
            (".python-version", format!("{}\n", PYTHON.minimum_version)),
            ("e2e/requirements.txt", format!("--python-version {} ", PYTHON.minimum_version)),
            ("e2e/ruff.toml", format!(r#"target-version = "py{}""#, PYTHON.minimum_version.replace('.', ""))),
            ("deploy/Dockerfile", format!("FROM rust:{rust_version}-")),
            ("docs/installing.md", format!("Rust {rust_version} ")),
        ];
        for Toolchain { name, minimum_version, .. } in [GO, JAVA, MAVEN, NODE, PYTHON] {
            expectations.push(("docs/testing.md", format!("{name} {minimum_version}")));
        }
        for (path, expected) in expectations {
            let content = fs::read_to_string(workspace::get_root_directory().join(path)).unwrap();
            assert!(content.contains(&expected), "{path} does not contain {expected:?}");
        }
    }
}
