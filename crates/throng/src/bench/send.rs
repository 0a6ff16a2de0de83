//! Durable sends.

use anyhow::Result;
use indicatif::HumanCount;
use throng_client::ChannelId;

use super::{
    connection::Connection, load::SustainedLoadOptions, report::Report, target::Target,
    value_parser::create_positive_parser,
};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// How many channels the sends are spread over
    #[arg(long, default_value_t = 1_000, value_parser = create_positive_parser())]
    channels: u64,

    #[command(flatten)]
    sustained: SustainedLoadOptions,
}

pub(super) async fn run(args: &Args, target: &mut Target) -> Result<Report> {
    let channels = target.create_channels(args.channels);
    let load = args.sustained.create_load("sends");
    let sends = load.run(&target.connector, async |connection, number| {
        send_message(connection, target, &channels[fastrand::usize(..channels.len())], number).await
    });
    let summary = format!("Sends with nonces went into {} channels.", HumanCount(args.channels));
    target.measure(summary, async { Ok(vec![sends.await?]) }).await
}

/// The nonce is random, as a client's would be: one that counts up would be cheaper to store.
pub(super) async fn send_message(
    connection: &mut Connection<'_>,
    target: &Target,
    channel: &ChannelId,
    number: u64,
) -> Result<()> {
    let author = target.get_author_id(number);
    let content = target.corpus.choose_content();
    let nonce = fastrand::u128(..);
    let message = format!(r#"{{"author_id":"{author}","content":{content},"nonce":"{nonce:032x}"}}"#);
    connection.post(&format!("/v1/channels/{channel}/messages"), message).await
}
