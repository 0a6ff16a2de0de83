//! One `@everyone` message, and the requests that each member then makes.

use anyhow::{Result, ensure};
use indicatif::HumanCount;
use throng_client::{ReadStateList, SendMessage};

use super::{
    load::{BurstOptions, Load},
    mixed, reactions,
    report::Report,
    target::{Target, get_message_id},
    value_parser::create_positive_parser,
};

const MESSAGE_COUNT: u64 = 1_000;
const BACKGROUND_RATE: u64 = 100;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The number of members; a member's latency covers all four of its requests
    #[arg(long, default_value_t = 50_000, value_parser = create_positive_parser())]
    members: u64,

    #[command(flatten)]
    burst: BurstOptions,
}

pub(super) async fn run(args: &Args, target: &mut Target) -> Result<Report> {
    let channels = target.create_channels(2);
    let announced_channel = &channels[0];
    let background_channel = &channels[1];
    target.import_messages(&channels, MESSAGE_COUNT).await?;
    target.add_members(&channels[..1], args.members, get_message_id(MESSAGE_COUNT - 1)).await?;
    let cache_state = target.restart_if_local().await?;
    let announcement = SendMessage {
        mention_everyone: true,
        ..SendMessage::new(target.get_author_id(0), "@everyone The new release is out.")
    };
    let id = target.client.send(announced_channel, announcement).await?.id;

    let burst = args.burst.create_load("members", args.members);
    let members = burst.run(&target.connector, async |connection, member| {
        let user = target.get_user_id(member);
        let badges: ReadStateList =
            serde_json::from_slice(&connection.get(&format!("/v1/users/{user}/read-states")).await?)?;
        ensure!(badges.read_states.first().is_some_and(|state| state.mention_count == 1), "{user} has no badge");
        connection.get(&format!("/v1/channels/{announced_channel}/messages?viewer_id={user}")).await?;
        reactions::add_reaction(connection, announced_channel, id, &user).await?;
        connection
            .post(&format!("/v1/users/{user}/channels/{announced_channel}/ack"), format!(r#"{{"message_id":"{id}"}}"#))
            .await
    });
    let loads = Load::new_background("quiet calls", BACKGROUND_RATE).run_alongside(
        members,
        &target.connector,
        async |connection, iteration| mixed::send_or_read(connection, target, background_channel, iteration).await,
    );
    let summary = format!(
        "After one @everyone, {} members each loaded badges, opened the channel, reacted and acked, {cache_state}.\n\
         A quiet channel was written and read meanwhile.",
        HumanCount(args.members)
    );
    let report = target.measure(summary, loads).await?;
    reactions::check_reaction_count(target, announced_channel, id, &report).await?;
    Ok(report)
}
