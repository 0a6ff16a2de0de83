//! The newest page of one channel, with each server on the first core and wrk on the second.

use std::fs;

use anyhow::Result;
use tempfile::TempDir;

use super::baselines::{go, nginx, wrk};
use super::harness::dataset::Dataset;
use super::harness::process::{Process, find_free_address, pin_to_core};
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};
use super::harness::{Harness, compute_quantile};
use crate::workspace::{RunCommand, create_command};

const PAGE_PATH: &str = "/v1/channels/0/messages";
const GZIP_HEADER: Option<&str> = Some("Accept-Encoding: gzip");

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Measure the servers in turn this many times, and take the median of each
    #[arg(long, default_value_t = 3)]
    rounds: u32,
}

pub(super) fn run(args: &Args, harness: &Harness) -> Result<()> {
    let mut throng = Server::start(harness, "")?;
    throng.import(Dataset::with_message_count(1_000))?;
    throng.process.stop("TERM")?;
    throng.launch(Some(0))?;
    let mut connection = throng.connect();
    let page = connection.get(PAGE_PATH)?;
    let unchanged = format!("If-None-Match: {}", connection.get_response_header("etag").unwrap_or_default());

    let directory = TempDir::new()?;
    let file = directory.path().join("page");
    fs::write(&file, &page)?;
    create_command("gzip").arg("--keep").arg(&file).capture_output()?;
    let throng_address = throng.process.address;
    let go = find_free_address()?;
    let nginx = find_free_address()?;
    let _go = Process::start(&mut pin_to_core(0, go::create_server_command(go)?.arg("-page").arg(&file)), go)?;
    let _nginx = Process::start(&mut pin_to_core(0, &nginx::create_server_command(nginx, directory.path())?), nginx)?;

    let targets = [
        (throng_address, PAGE_PATH, None),
        (go, "/marshalled", None),
        (go, "/encoded", None),
        (nginx, "/page", None),
        (nginx, "/copied/page", None),
        (throng_address, PAGE_PATH, GZIP_HEADER),
        (nginx, "/gzip/page", GZIP_HEADER),
        (throng_address, PAGE_PATH, Some(&unchanged)),
    ];
    let mut rates = targets.map(|_| Vec::new());
    for _ in 0..args.rounds {
        for ((address, path, header), rates) in targets.into_iter().zip(&mut rates) {
            rates.push(wrk::measure_rate(harness, address, path, header)?);
        }
    }
    let [plain, marshalled, encoded, sendfile, copied, gzip, nginx_gzip, unchanged] =
        rates.map(|rates| compute_quantile(&rates, 0.5));

    print_heading(&format!("The newest 50 messages, {} bytes, on one core", page.len()));
    Row::new("pages/s", plain).compare_with("Go, marshalled for each request", marshalled).print_with_minimum(4.0);
    Row::new("pages/s", plain).compare_with("Go, encoded once", encoded).print();
    Row::new("pages/s", plain).compare_with("nginx, a static file", sendfile.max(copied)).print_with_minimum(1.0);
    Row::new("gzipped pages/s", gzip).compare_with("nginx, a gzipped file", nginx_gzip).print();
    Row::new("304s/s", unchanged).print();
    Ok(())
}
