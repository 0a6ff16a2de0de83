//! Every setting of `throng serve`. A field here is a flag, a `THRONG_*` variable and a key of the config file.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use bytesize::ByteSize;
use clap::{Arg, ArgAction, Args};
use jiff::SignedDuration;
use throng_cql::Password;

const EXAMPLES: &str = "\
A flag overrides its variable, and a variable overrides its key in the config file.

Examples:
  throng serve
  throng serve --store /var/lib/throng --memory 8GiB
  THRONG_API_KEY=... throng serve --listen 10.0.0.5:7470 --store cql://db1,db2/chat
  throng serve --config /etc/throng.toml";

#[derive(Args)]
#[command(after_help = EXAMPLES, mut_args = with_variable)]
pub(crate) struct Settings {
    /// The address to listen on. Any but loopback needs a key; port 0 takes a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7470")]
    pub(super) listen: String,

    /// A data directory, or cql://host[:port][,host...]/keyspace for Cassandra or ScyllaDB
    #[arg(long, value_name = "DIRECTORY|URL", default_value = "./throng-data")]
    pub(super) store: String,

    /// The memory of the whole process, at least 64MiB
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    pub(super) memory: ByteSize,

    /// Where the other nodes of a cluster reach this one [default: the address that it listens on]
    #[arg(long, value_name = "HOST:PORT")]
    pub(super) advertise: Option<String>,

    /// A TOML file with any of these settings
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,

    /// How long a request may wait for its response before it gets a 503
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = parse_duration)]
    pub(super) timeout: Duration,

    /// Acknowledge acks from memory and store them after this delay. A crash loses the acks of that period
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(super) ack_write_behind: Option<Duration>,

    /// What to log: a level, or levels by module
    #[arg(long, value_name = "FILTER", default_value = "warn,throng=info")]
    pub(crate) log: String,

    /// A key that allows everything. Prefer the variable, since other users of the machine can see a flag
    #[arg(long, value_name = "KEY", help_heading = "Access")]
    pub(super) api_key: Option<String>,

    /// A file with `read`, `write` or `admin` and a key on each line. A change takes effect within seconds
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    pub(super) keys_file: Option<PathBuf>,

    /// A PEM certificate chain, which turns on TLS for callers and between nodes
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    pub(super) tls_cert: Option<PathBuf>,

    /// That certificate's PEM private key
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    pub(super) tls_key: Option<PathBuf>,

    /// The PEM certificate authorities that sign the other nodes' certificates [default: the system's]
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    pub(super) tls_ca: Option<PathBuf>,

    /// The maximum number of concurrent connections
    #[arg(long, value_name = "COUNT", default_value = "65536", help_heading = "Access")]
    pub(super) max_connections: NonZeroUsize,

    /// How long to keep a connection that makes no progress. A request's body has half as long to arrive
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_duration, help_heading = "Access")]
    pub(super) idle_timeout: Duration,

    /// The user to log in as
    #[arg(long, value_name = "NAME", help_heading = CQL)]
    pub(super) cql_user: Option<String>,

    /// That user's password. Prefer the variable
    #[arg(long, value_name = "PASSWORD", help_heading = CQL)]
    pub(super) cql_password: Option<Password>,

    /// The only datacenter to use, at its local quorum. Every node must name the same one
    #[arg(long, value_name = "NAME", help_heading = CQL)]
    pub(super) cql_datacenter: Option<String>,

    /// The PEM certificate authorities that sign the database's certificates, which turns on TLS to it
    #[arg(long, value_name = "FILE", help_heading = CQL)]
    pub(super) cql_tls_ca: Option<PathBuf>,

    /// A PEM certificate chain, for a database that requires client certificates
    #[arg(long, value_name = "FILE", help_heading = CQL)]
    pub(super) cql_tls_cert: Option<PathBuf>,

    /// That certificate's PEM private key
    #[arg(long, value_name = "FILE", help_heading = CQL)]
    pub(super) cql_tls_key: Option<PathBuf>,

    /// The datacenter to use in the target of a `throng move` [default: as for the store]
    #[arg(long, value_name = "NAME", help_heading = CQL)]
    pub(super) move_datacenter: Option<String>,

    /// The PEM certificate authorities that sign that target's certificates [default: as for the store]
    #[arg(long, value_name = "FILE", help_heading = CQL)]
    pub(super) move_tls_ca: Option<PathBuf>,

    /// Serve a move's target although every node stopped during the switch. Only if the old store names this one
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, help_heading = CQL)]
    pub(super) confirm_move: bool,
}

const CQL: &str = "Cassandra and ScyllaDB";

/// `--help` must not show a variable's value: it may be a key, or a URL with a password.
fn with_variable(flag: Arg) -> Arg {
    let variable = format!("THRONG_{}", flag.get_id().as_str().to_uppercase());
    flag.env(variable).hide_env_values(true)
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let allowed = SignedDuration::from_millis(1)..=SignedDuration::from_hours(24);
    let duration = text.parse().ok().filter(|duration| allowed.contains(duration));
    duration.map(SignedDuration::unsigned_abs).ok_or("expected a duration from 1ms to 24h with its unit, such as 30s")
}
