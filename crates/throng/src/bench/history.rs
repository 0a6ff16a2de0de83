//! Reads pages at random positions in history, which miss the page cache.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use indicatif::HumanCount;
use throng_client::{Channel, ListQuery, MessageId, PageQuery, limits};

use super::{
    load::SustainedLoadOptions,
    report::Report,
    target::{Target, format_messages_path, get_message_id},
    value_parser::create_positive_parser,
};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The number of channels
    #[arg(long, default_value_t = 100, value_parser = create_positive_parser())]
    channels: u64,

    /// The number of messages in each channel
    #[arg(long, default_value_t = 5_000, value_parser = create_positive_parser())]
    messages: u64,

    /// Read the first 1,000 channels of a running server, and write nothing; the server is http://127.0.0.1:7470 unless
    /// one is given
    #[arg(long, conflicts_with_all = ["channels", "messages"])]
    pub(super) existing: bool,

    #[command(flatten)]
    sustained: SustainedLoadOptions,
}

/// The path of a channel's messages, and the ids that have a message before them.
type History = (String, RangeInclusive<u64>);

pub(super) async fn run(args: &Args, target: &mut Target) -> Result<Report> {
    let histories =
        if args.existing { list_existing_histories(target).await? } else { import_histories(args, target).await? };
    let cache_state = target.restart_if_local().await?;
    let load = args.sustained.create_load("pages");
    let pages = load.run(&target.connector, async |connection, _| {
        let (path, ids) = &histories[fastrand::usize(..histories.len())];
        connection.get(&format!("{path}?before={}", fastrand::u64(ids.clone()))).await.map(drop)
    });
    let summary =
        format!("Pages were read at random in {} channels, {cache_state}.", HumanCount(histories.len() as u64));
    target.measure(summary, async { Ok(vec![pages.await?]) }).await
}

async fn import_histories(args: &Args, target: &mut Target) -> Result<Vec<History>> {
    let channels = target.create_channels(args.channels);
    target.import_messages(&channels, args.messages).await?;
    Ok(channels
        .iter()
        .map(|channel| (format_messages_path(channel), get_message_id(1).0..=get_message_id(args.messages).0))
        .collect())
}

async fn list_existing_histories(target: &Target) -> Result<Vec<History>> {
    let list = ListQuery { limit: Some(limits::BATCH_ITEMS as u32), cursor: None };
    let oldest = PageQuery { limit: Some(1), after: Some(MessageId::ZERO), ..PageQuery::default() };
    let mut histories = Vec::new();
    for Channel { channel_id, last_message_id, .. } in target.client.channels(&list).await?.channels {
        let page = target.client.page(&channel_id, &oldest).await?;
        if let Some((first, last)) = page.messages.first().zip(last_message_id) {
            histories.push((format_messages_path(&channel_id), first.id.0 + 1..=last.max(first.id).0 + 1));
        }
    }
    ensure!(!histories.is_empty(), "the server has no messages: import some, or omit --existing");
    Ok(histories)
}
