//! Many readers open one channel at once.

use anyhow::{Result, ensure};
use indicatif::HumanCount;
use throng_client::ChannelId;

use super::{
    load::{BurstOptions, Load},
    report::Report,
    send,
    target::{Target, format_messages_path},
    value_parser::create_positive_parser,
};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The number of readers
    #[arg(long, default_value_t = 50_000, value_parser = create_positive_parser())]
    readers: u64,

    /// Open this channel of a running server, and write nothing; the server is http://127.0.0.1:7470 unless one is given
    #[arg(long, value_name = "ID", conflicts_with_all = ["messages", "sends"])]
    pub(super) channel: Option<ChannelId>,

    /// The length of the channel's history
    #[arg(long, default_value_t = 20_000, value_parser = create_positive_parser())]
    messages: u64,

    /// Open the oldest page, not the newest
    #[arg(long)]
    deep: bool,

    /// Send this many messages per second to the channel concurrently
    #[arg(long, value_name = "RATE", value_parser = create_positive_parser())]
    sends: Option<u64>,

    #[command(flatten)]
    burst: BurstOptions,
}

pub(super) async fn run(args: &Args, target: &mut Target) -> Result<Report> {
    let channel = match &args.channel {
        Some(channel) => channel.clone(),
        None => {
            let channel = [target.create_channel()];
            target.import_messages(&channel, args.messages).await?;
            channel[0].clone()
        }
    };
    let cache_state = target.restart_if_local().await?;
    let (page, query) = if args.deep { ("oldest", "?after=0") } else { ("newest", "") };
    let path = format_messages_path(&channel) + query;

    let burst = args.burst.create_load("readers", args.readers);
    let readers = burst.run(&target.connector, async |connection, _| connection.get(&path).await.map(drop));
    let loads = async {
        let Some(rate) = args.sends else { return Ok(vec![readers.await?]) };
        let sends = Load::new_background("sends", rate);
        sends
            .run_alongside(readers, &target.connector, async |connection, n| {
                send::send_message(connection, target, &channel, n).await
            })
            .await
    };
    let summary = format!("{} readers opened the {page} page of {channel}, {cache_state}.", HumanCount(args.readers));
    let report = target.measure(summary, loads).await?;
    // Checked after the run, because this request loads the channel into the cache.
    let newest = target.client.channel(&channel).await?.last_message_id;
    ensure!(newest.is_some(), "the channel `{channel}` has no messages: GET /v1/channels lists those that exist");
    Ok(report)
}
