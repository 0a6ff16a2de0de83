//! Batches of acks, while badges are loaded.

use std::fmt::Write;

use anyhow::Result;
use indicatif::HumanCount;
use throng_client::{MessageId, limits};

use super::{
    load::{Load, SustainedLoadOptions},
    report::Report,
    target::{Target, get_message_id},
    value_parser::create_positive_parser,
};

#[derive(Debug, clap::Args)]
#[command(mut_arg("connections", |connections| connections.default_value("8")))]
pub(super) struct Args {
    /// The number of users
    #[arg(long, default_value_t = 1_000, value_parser = create_positive_parser())]
    users: u64,

    /// How many channels each is a member of
    #[arg(long, default_value_t = 100, value_parser = create_positive_parser())]
    channels: u64,

    /// The messages in each channel; the run ends early once everyone has read them all
    #[arg(long, default_value_t = 100, value_parser = create_positive_parser())]
    messages: u64,

    /// The acks in one request
    #[arg(long, default_value_t = 1_000, value_parser = clap::value_parser!(u64).range(1..=limits::BATCH_ITEMS as u64))]
    batch: u64,

    /// Load a user's badges this many times per second concurrently
    #[arg(long, value_name = "RATE", default_value_t = 100, value_parser = create_positive_parser())]
    badges: u64,

    #[command(flatten)]
    sustained: SustainedLoadOptions,
}

pub(super) async fn run(args: &Args, target: &mut Target) -> Result<Report> {
    let channels = target.create_channels(args.channels);
    target.import_messages(&channels, args.messages).await?;
    target.add_members(&channels, args.users, MessageId::ZERO).await?;

    let states = args.users * args.channels;
    let batch = args.batch.min(states);
    let load = args
        .sustained
        .create_load("acks")
        .with_batch_size(batch)
        .with_max_iterations(states.saturating_mul(args.messages) / batch);
    let acks = load.run(&target.connector, async |connection, iteration| {
        let mut body = String::from(r#"{"acks":["#);
        // Every ack moves a cursor, or it would cost no write. Consecutive acks differ in user and channel.
        for ack in iteration * batch..(iteration + 1) * batch {
            let user = ack % args.users;
            let round = ack / args.users;
            let channel = &channels[((round + user) % args.channels) as usize];
            let user = target.get_user_id(user);
            let id = get_message_id(ack / states);
            write!(body, r#"{{"user_id":"{user}","channel_id":"{channel}","message_id":"{id}"}},"#)?;
        }
        body.pop();
        connection.post("/v1/acks", body + "]}").await
    });
    let loads =
        Load::new_background("badges", args.badges).run_alongside(acks, &target.connector, async |connection, _| {
            let user = target.get_user_id(fastrand::u64(..args.users));
            connection.get(&format!("/v1/users/{user}/read-states?limit={}", limits::BATCH_ITEMS)).await.map(drop)
        });
    let summary = format!(
        "Acks moved {} read states, {} to a request, while badges were loaded.",
        HumanCount(states),
        HumanCount(batch)
    );
    target.measure(summary, loads).await
}
