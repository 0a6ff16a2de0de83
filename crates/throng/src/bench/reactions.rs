//! Many users react to one message while its page is read.

use anyhow::{Result, ensure};
use throng_client::{ChannelId, MessageId, UserId};

use super::{
    connection::Connection,
    load::{Load, SustainedLoadOptions},
    report::Report,
    target::{Target, get_message_id},
    value_parser::create_positive_parser,
};

const EMOJI: [&str; 3] = ["%F0%9F%91%8D", "%F0%9F%8E%89", "%F0%9F%91%80"];
const MESSAGE_COUNT: u64 = 50;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Read the message's page this many times per second concurrently
    #[arg(long, value_name = "RATE", default_value_t = 1_000, value_parser = create_positive_parser())]
    pages: u64,

    #[command(flatten)]
    sustained: SustainedLoadOptions,
}

pub(super) async fn run(args: &Args, target: &mut Target) -> Result<Report> {
    let channels = target.create_channels(1);
    let id = get_message_id(MESSAGE_COUNT - 1);
    let channel = &channels[0];
    target.import_messages(&channels, MESSAGE_COUNT).await?;
    let load = args.sustained.create_load("reactions");
    let page_path = format!("/v1/channels/{channel}/messages");
    let reactions = load.run(&target.connector, async |connection, user| {
        add_reaction(connection, channel, id, &target.get_user_id(user)).await
    });
    let loads =
        Load::new_background("pages", args.pages).run_alongside(reactions, &target.connector, async |connection, _| {
            connection.get(&page_path).await.map(drop)
        });
    let report = target.measure("Users reacted to one message while its page was read.".into(), loads).await?;
    check_reaction_count(target, channel, id, &report).await?;
    Ok(report)
}

pub(super) async fn add_reaction(
    connection: &mut Connection<'_>,
    channel: &ChannelId,
    id: MessageId,
    user: &UserId,
) -> Result<()> {
    let emoji = EMOJI[fastrand::usize(..EMOJI.len())];
    connection.put(&format!("/v1/channels/{channel}/messages/{id}/reactions/{emoji}/{user}")).await
}

/// Fails unless the message shows one reaction per iteration of the first load. A failed one may have been stored.
pub(super) async fn check_reaction_count(
    target: &Target,
    channel: &ChannelId,
    id: MessageId,
    report: &Report,
) -> Result<()> {
    let actual_count: u64 =
        target.client.message(channel, id).await?.reactions.iter().map(|reaction| reaction.count).sum();
    let succeeded_count = report.loads[0].succeeded;
    let failed_count = report.loads[0].errors;
    ensure!(
        (succeeded_count..=succeeded_count + failed_count).contains(&actual_count),
        "{succeeded_count} reactions were added, but the message shows {actual_count}"
    );
    Ok(())
}
