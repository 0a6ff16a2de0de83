//! Copies one table between two single-node clusters with Throng, Spark and DSBulk, timing each whole process.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use tempfile::TempDir;

use crate::cassandra::{Cluster, Options};
use crate::toolchains::{self, JAVA};
use crate::tools::{self, TIME};
use crate::workspace::{self, RunCommand, create_command};
use crate::{jdk17, maven};

/// The packages of the JDK that Spark's own launcher opens.
const SPARK_OPENS: &[&str] = &[
    "java.io",
    "java.lang",
    "java.lang.invoke",
    "java.net",
    "java.nio",
    "java.util",
    "java.util.concurrent",
    "sun.nio.ch",
    "sun.util.calendar",
];
/// Its arguments are the jar, the source port and the target port. DSBulk copies through CSV, without write times.
const DSBULK_SCRIPT: &str = r#"set -o pipefail
common="-h 127.0.0.1 -k bench -t messages -verbosity 0"
java -jar "$0" unload $common -port "$1" | java -jar "$0" load $common -port "$2""#;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The tables to copy [default: all]
    #[arg(value_enum)]
    cases: Vec<Case>,
    /// The rows of the wide and the narrow table
    #[arg(long, default_value_t = 1_000_000)]
    rows: u64,
    /// The tools to measure on those two
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Tool::value_variants().to_vec())]
    tools: Vec<Tool>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Case {
    /// 100 rows per partition
    Wide,
    /// One row per partition
    Narrow,
    /// The wide table with ten times the rows; Throng only
    Tenfold,
    /// One partition with five times the rows; Throng only
    Partition,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Tool {
    Throng,
    /// 64 concurrent writes, and batches of up to 100 rows of a partition
    Spark,
    /// The same, with batches across partitions
    SparkMixed,
    Dsbulk,
}

pub(crate) fn run(args: Args, throng: &Path) -> Result<()> {
    tools::require(&[TIME])?;
    let cluster = || Cluster::start(Options { heap_mib: 4096, ..Options::default() });
    let classpath = compile_baselines()?;
    let dsbulk = maven::fetch_jars("dsbulk", include_str!("../../../bench/migrate/dsbulk/pom.xml"))?;
    let (source, target) = thread::scope(|scope| {
        let source = scope.spawn(cluster);
        let target = cluster();
        (source.join().expect("starting a cluster does not panic"), target)
    });
    let bench = Benchmark { throng, classpath, dsbulk, source: source?, target: target?, directory: TempDir::new()? };
    bench.populate_table(&bench.target, 0, 1)?;
    println!(
        "| table | rows | tool | seconds | rows/s | rows per CPU second | peak memory, MB |\n|---|---|---|---|---|---|---|"
    );
    let cases = if args.cases.is_empty() { Case::value_variants() } else { &args.cases };
    for &case in cases {
        let (rows, per_partition, tools) = match case {
            Case::Wide => (args.rows, 100, &args.tools[..]),
            Case::Narrow => (args.rows, 1, &args.tools[..]),
            Case::Tenfold => (args.rows * 10, 100, &[Tool::Throng][..]),
            Case::Partition => (args.rows * 5, u64::from(u32::MAX), &[Tool::Throng][..]),
        };
        bench.populate_table(&bench.source, rows, per_partition)?;
        if matches!(case, Case::Wide | Case::Narrow) {
            // A warm-up run, so that JIT compilation in the two servers does not penalize the first tool.
            bench.measure_copy(Tool::Throng, rows)?;
        }
        for &tool in tools {
            let Usage { seconds, cpu_seconds, peak_kib } = bench.measure_copy(tool, rows)?;
            let rate = rows as f64 / seconds;
            let cpu_rate = rows as f64 / cpu_seconds;
            let peak_mb = peak_kib * 1024.0 / 1e6;
            println!("| {case:?} | {rows} | {tool:?} | {seconds:.1} | {rate:.0} | {cpu_rate:.0} | {peak_mb:.0} |");
        }
    }
    Ok(())
}

/// Compiles the Java in `bench/migrate` with every warning an error, and returns its class path.
pub(crate) fn compile_baselines() -> Result<OsString> {
    toolchains::require(&[JAVA])?;
    let jars = maven::fetch_jars("spark", include_str!("../../../bench/migrate/spark/pom.xml"))?;
    let classes = jars.with_file_name("classes");
    let classpath = env::join_paths([&classes, &jars.join("*")])?;
    let mut javac = create_command("javac");
    javac.arg(format!("--release={}", jdk17::MAJOR_VERSION));
    // `path` and `classfile` are about what Spark's jars hold.
    javac.args(["-Xlint:all,-path,-classfile", "-Werror", "-proc:none", "-cp"]).arg(&classpath).arg("-d").arg(classes);
    javac.args(["bench/migrate/Rows.java", "bench/migrate/SparkCopy.java"]).run()?;
    Ok(classpath)
}

struct Benchmark<'a> {
    throng: &'a Path,
    classpath: OsString,
    dsbulk: PathBuf,
    source: Cluster,
    target: Cluster,
    directory: TempDir,
}

/// The resource usage of a process and its children. `peak_kib` is that of the largest single process.
struct Usage {
    seconds: f64,
    cpu_seconds: f64,
    peak_kib: f64,
}

impl Benchmark<'_> {
    fn create_rows_command(&self, cluster: &Cluster) -> Command {
        let mut java = workspace::create_command("java");
        java.arg("-XX:TieredStopAtLevel=1").arg("-cp").arg(&self.classpath).args(["Rows", &get_port(cluster)]);
        java
    }

    fn populate_table(&self, cluster: &Cluster, rows: u64, per_partition: u64) -> Result<()> {
        self.create_rows_command(cluster)
            .args(["fill", &rows.to_string(), &per_partition.to_string()])
            .capture_output()
            .map(drop)
    }

    /// Copies into an empty table, and fails unless every row arrives.
    fn measure_copy(&self, tool: Tool, rows: u64) -> Result<Usage> {
        let usage = self.directory.path().join("usage");
        let ports = [get_port(&self.source), get_port(&self.target)];
        let mut time_command = create_command("time");
        time_command.current_dir(self.directory.path()).args(["--format", "%e %U %S %M", "--output"]).arg(&usage);
        match tool {
            Tool::Throng => time_command.arg(self.throng).args([
                "migrate",
                "--from",
                &self.source.format_url("bench"),
                "--to",
                &self.target.format_url("bench"),
            ]),
            Tool::Spark | Tool::SparkMixed => time_command
                .arg(jdk17::find_or_install_java()?)
                .args(["-Xmx2g", "-XX:+UseParallelGC", "-Djava.io.tmpdir=."])
                .args(SPARK_OPENS.iter().map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")))
                .arg("-cp")
                .arg(&self.classpath)
                .arg("SparkCopy")
                .args(ports)
                .arg(if tool == Tool::Spark { "partition" } else { "replica_set" }),
            Tool::Dsbulk => time_command
                .args(["bash", "-c", DSBULK_SCRIPT])
                .arg(self.dsbulk.join("dsbulk-distribution-1.11.0.jar"))
                .args(ports),
        };
        time_command.capture_output()?;

        let copied_count = self.create_rows_command(&self.target).arg("count-and-truncate").capture_output()?;
        ensure!(
            copied_count.lines().last() == Some(&rows.to_string()),
            "{tool:?} copied {copied_count} rows, expected {rows}"
        );
        let values: Vec<f64> =
            fs::read_to_string(usage)?.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
        let &[seconds, user, system, peak_kib] = values.first_chunk().context("`time` is not GNU time")?;
        Ok(Usage { seconds, cpu_seconds: user + system, peak_kib })
    }
}

fn get_port(cluster: &Cluster) -> String {
    cluster.nodes()[0].address().port().to_string()
}
