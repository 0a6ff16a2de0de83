//! The flags of `throng migrate` and `throng verify`.

use std::num::{NonZeroU16, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use throng_cql::{Consistency, Password, Settings};
use throng_migrate::{Endpoint, JobShard, Limits, VerifyOptions};

#[derive(Args)]
#[command(after_help = "\
Examples:
  throng migrate --from cql://old/chat --to cql://new/chat --dry-run
  throng migrate --from cql://old/chat.messages --to cql://new/chat --max-rows-per-second 50000")]
pub(crate) struct MigrateArgs {
    /// Show the plan, and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Create what is missing, indexes and views included, and copy no rows
    #[arg(long)]
    pub(super) schema_only: bool,
    /// Where progress is saved until the copy is complete [default: throng-migrate.*.json in the current directory]
    #[arg(long, value_name = "FILE", env = "THRONG_CHECKPOINT")]
    pub(super) checkpoint: Option<PathBuf>,
    #[command(flatten)]
    pub(super) job: JobArgs,
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  throng verify --from cql://old/chat --to cql://new/chat --sample 1%
  throng verify --from cql://old/chat.messages --to cql://new/chat --repair")]
pub(crate) struct VerifyArgs {
    /// Copy the rows that are missing or older, and read them back; nothing is deleted
    #[arg(long)]
    pub(super) repair: bool,
    /// Compare only this fraction of the partitions, chosen at random, such as 1% or 0.01
    #[arg(long, value_name = "FRACTION", value_parser = parse_fraction)]
    pub(super) sample: Option<f64>,
    /// Ignore write times and TTLs
    #[arg(long)]
    pub(super) values_only: bool,
    /// How far apart two cells may expire
    #[arg(long, value_name = "SECONDS", default_value_t = VerifyOptions::default().ttl_tolerance.as_secs())]
    pub(super) ttl_tolerance: u64,
    #[command(flatten)]
    pub(super) job: JobArgs,
}

#[derive(Args)]
pub(super) struct JobArgs {
    /// Run only this shard of the job, so that N machines can split it
    #[arg(long, value_name = "I/N", env = "THRONG_PART", default_value_t = JobShard::WHOLE)]
    pub(super) part: JobShard,
    /// Read no more rows than this from the source
    #[arg(long, value_name = "N", env = "THRONG_MAX_ROWS_PER_SECOND")]
    max_rows_per_second: Option<NonZeroU64>,
    /// Token ranges to work on at once [default: two for each source node, from 8 to 32]
    #[arg(long, value_name = "N", env = "THRONG_WORKERS")]
    workers: Option<NonZeroU16>,
    /// How long to retry a failing request
    #[arg(long = "patience", value_name = "SECONDS", env = "THRONG_PATIENCE")]
    #[arg(default_value_t = Limits::default().retry_timeout.as_secs())]
    retry_timeout_seconds: u64,
    /// Write rows with UPDATE, so that a row ends with its last cell, as it does if it was never inserted
    #[arg(long)]
    pub(super) as_updates: bool,
    /// Print the result as JSON
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    target: TargetArgs,
}

impl JobArgs {
    pub(super) fn parse_endpoints(&self) -> Result<(Endpoint, Endpoint)> {
        Ok((self.source.parse_endpoint()?, self.target.parse_endpoint()?))
    }

    pub(super) fn get_limits(&self) -> Limits {
        let Self { part, workers, max_rows_per_second, .. } = *self;
        Limits {
            shard: part,
            workers,
            max_rows_per_second,
            retry_timeout: Duration::from_secs(self.retry_timeout_seconds),
        }
    }
}

/// Source and target take the same flags, and clap has no prefix for a flattened struct.
macro_rules! endpoint_args {
    ($name:ident, $heading:literal, $flag:literal, $variable:literal) => {
        #[derive(Args)]
        #[command(next_help_heading = $heading)]
        struct $name {
            // Text, because clap would print a URL that it could not parse, password and all.
            /// cql://host[:port][,host...]/keyspace[.table]
            #[arg(id = $flag, long = $flag, value_name = "CQL_URL", env = $variable, hide_env_values = true)]
            url: String,
            /// The user to log in as
            #[arg(id = concat!($flag, "-user"), long = concat!($flag, "-user"), value_name = "USER")]
            #[arg(env = concat!($variable, "_USER"))]
            user: Option<String>,
            /// The password; prefer the variable, which other users of this machine cannot see
            #[arg(id = concat!($flag, "-password"), long = concat!($flag, "-password"), value_name = "PASSWORD")]
            #[arg(env = concat!($variable, "_PASSWORD"), hide_env_values = true, allow_hyphen_values = true)]
            password: Option<Password>,
            /// Use TLS, trusting the CA certificates in this PEM file
            #[arg(id = concat!($flag, "-tls-ca"), long = concat!($flag, "-tls-ca"), value_name = "FILE")]
            #[arg(env = concat!($variable, "_TLS_CA"))]
            tls_ca: Option<PathBuf>,
            /// A client certificate, as a PEM file
            #[arg(id = concat!($flag, "-tls-cert"), long = concat!($flag, "-tls-cert"), value_name = "FILE")]
            #[arg(env = concat!($variable, "_TLS_CERT"))]
            tls_cert: Option<PathBuf>,
            /// That certificate's key, unless it is in the same file
            #[arg(id = concat!($flag, "-tls-key"), long = concat!($flag, "-tls-key"), value_name = "FILE")]
            #[arg(env = concat!($variable, "_TLS_KEY"))]
            tls_key: Option<PathBuf>,
            /// Connect only to the nodes of this datacenter
            #[arg(id = concat!($flag, "-datacenter"), long = concat!($flag, "-datacenter"), value_name = "NAME")]
            #[arg(env = concat!($variable, "_DATACENTER"))]
            datacenter: Option<String>,
            /// [default: quorum, or local_quorum with a datacenter]
            #[arg(id = concat!($flag, "-consistency"), long = concat!($flag, "-consistency"), value_name = "LEVEL")]
            #[arg(env = concat!($variable, "_CONSISTENCY"))]
            consistency: Option<Consistency>,
        }

        impl $name {
            fn parse_endpoint(&self) -> Result<Endpoint> {
                let settings = Settings {
                    user: self.user.clone(),
                    password: self.password.clone(),
                    tls_ca: self.tls_ca.clone(),
                    tls_cert: self.tls_cert.clone(),
                    tls_key: self.tls_key.clone(),
                    datacenter: self.datacenter.clone(),
                    consistency: self.consistency,
                };
                Ok(Endpoint { url: self.url.parse().context(concat!("--", $flag))?, settings })
            }
        }
    };
}

endpoint_args!(SourceArgs, "Source", "from", "THRONG_FROM");
endpoint_args!(TargetArgs, "Target", "to", "THRONG_TO");

fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    let (number, scale) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let fraction = number.parse().map(|number: f64| number / scale);
    fraction
        .ok()
        .filter(|&fraction| fraction > 0.0 && fraction <= 1.0)
        .ok_or("expected a fraction above 0 and up to 100%, such as 1% or 0.01")
}
