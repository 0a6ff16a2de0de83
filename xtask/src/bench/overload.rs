//! Sends from ten times the connections that give the highest rate.
//!
//! A generator on the same machine cannot produce ten times the server's throughput, so the connection count is
//! multiplied instead. Each connection sends again immediately after any response, including a 503.

use anyhow::Result;

use super::harness::Harness;
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};
use super::memory::print_peak_memory;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The numbers of connections among which to find the highest rate
    #[arg(long, value_delimiter = ',', default_value = "64,256,1024")]
    connections: Vec<u32>,
    /// Throng's --memory; connections beyond the first thousand use additional memory
    #[arg(long, default_value_t = 1024)]
    memory_mib: u32,
}

pub(super) fn run(args: &Args, harness: &Harness) -> Result<()> {
    let start = || Server::start(harness, &format!("--memory {}MiB", args.memory_mib));
    let mut max_rate = 0.0;
    let mut overload_connections = 0;
    for connections in &args.connections {
        let rate = start()?.run_sustained_load(&format!("send --connections {connections}"))?.per_second;
        if rate > max_rate {
            (max_rate, overload_connections) = (rate, connections * 10);
        }
    }
    let server = start()?;
    let sends = &server
        .run_scenario(&format!("send --connections {overload_connections} --seconds {}", harness.seconds))?
        .loads[0];

    print_heading(&format!("Sends from {overload_connections} connections, ten times those of the highest rate"));
    Row::new("sends/s that succeed", sends.per_second)
        .compare_with("the highest rate", max_rate)
        .print_with_minimum(0.8);
    Row::new("their p99, ms", sends.p99_ms).print();
    Row::new("503s", sends.refused).compare_with("successes", sends.succeeded).print();
    Row::new("their p99, ms", sends.refused_p99_ms).print();
    Row::new("other failures", sends.errors - sends.refused).print_with_maximum(0.0);
    print_peak_memory(&server, args.memory_mib, "peak MiB")
}
