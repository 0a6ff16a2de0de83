//! One Throng node on one Cassandra node, compared with direct queries. The `commit-log` suite measures sends.

use anyhow::Result;

use super::baselines::cassandra::DirectClient;
use super::baselines::wrk;
use super::harness::dataset::Dataset;
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};
use super::harness::{Harness, measure_after_warmup};
use crate::cassandra::{Cluster, Options};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of stored messages
    #[arg(long, default_value_t = 300_000)]
    messages: u64,
    /// The number of concurrent reactions
    #[arg(long, default_value_t = 256)]
    connections: u32,
}

pub(super) fn run(&Args { messages, connections }: &Args, harness: &Harness) -> Result<()> {
    let cluster = Cluster::start(Options { heap_mib: 4096, ..Options::default() })?;
    let direct = DirectClient::new(harness, cluster.format_url("direct"))?;
    let mut server = Server::start(harness, &format!("--store {}", cluster.format_url("throng")))?;
    server.import(Dataset::with_message_count(messages))?;
    server.restart()?;

    print_heading("Through Throng, and directly to Cassandra");
    let selects = measure_after_warmup(|| direct.measure_rate("select", 64))?;
    let hot = wrk::measure_rate(harness, server.process.address, "/v1/channels/0/messages", None)?;
    Row::new("hot pages/s", hot).compare_with("the newest 50 rows", selects).print_with_minimum(15.0);
    let cold = measure_after_warmup(|| Ok(server.run_sustained_load("history --existing")?.per_second))?;
    Row::new("pages/s at a random cursor", cold).compare_with("the newest 50 rows", selects).print();

    let reactions = server.run_sustained_load(&format!("reactions --connections {connections}"))?;
    Row::new("reactions/s to one message", reactions.per_second).print();
    Row::new("durable acks/s", server.run_sustained_load("read-states")?.per_second).print();
    Ok(())
}
