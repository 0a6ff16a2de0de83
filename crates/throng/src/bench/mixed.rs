//! Equal numbers of sends and newest-page reads, in channels whose popularity follows Zipf's law.

use anyhow::Result;
use indicatif::HumanCount;
use throng_client::ChannelId;

use super::{
    connection::Connection, load::SustainedLoadOptions, report::Report, send, target::Target,
    value_parser::create_positive_parser,
};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The number of channels; the nth gets about 1/n of the requests of the first
    #[arg(long, default_value_t = 10_000, value_parser = create_positive_parser())]
    channels: u64,

    #[command(flatten)]
    sustained: SustainedLoadOptions,
}

pub(super) async fn run(args: &Args, target: &mut Target) -> Result<Report> {
    let channels = target.create_channels(args.channels);
    let load = args.sustained.create_load("calls");
    let calls = load.run(&target.connector, async |connection, iteration| {
        let rank = (channels.len() as f64 + 1.0).powf(fastrand::f64()) as usize;
        send_or_read(connection, target, &channels[rank.clamp(1, channels.len()) - 1], iteration).await
    });
    let summary = format!("Half sends and half pages went to {} channels.", HumanCount(args.channels));
    target.measure(summary, async { Ok(vec![calls.await?]) }).await
}

/// Sends a message if `iteration` is even, and otherwise reads the newest page.
pub(super) async fn send_or_read(
    connection: &mut Connection<'_>,
    target: &Target,
    channel: &ChannelId,
    iteration: u64,
) -> Result<()> {
    if iteration.is_multiple_of(2) {
        send::send_message(connection, target, channel, iteration / 2).await
    } else {
        connection.get(&format!("/v1/channels/{channel}/messages")).await.map(drop)
    }
}
