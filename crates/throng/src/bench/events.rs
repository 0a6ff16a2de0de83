//! Fan-out to many event streams. Delivery latency is measured from the message's scheduled send time.

use std::{cell::RefCell, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, future::join_all, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use indicatif::HumanCount;
use throng_client::{EventKind, SseDecoder};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    connection::REQUEST_TIMEOUT, latency::LatencyRecorder, report::Report, send, target::Target,
    value_parser::create_positive_parser,
};

const DEFAULT_STREAMS: u64 = 10_000;
/// File descriptors reserved for other uses, in this process and in a server with the same limit.
const RESERVED_FILE_DESCRIPTORS: u64 = 768;
const MAX_CONCURRENT_OPENS: usize = 64;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// How many streams to open, each on its own connection [default: 10000, or as many as the open-file limit allows]
    #[arg(long, value_parser = create_positive_parser())]
    streams: Option<u64>,

    /// How many messages to send
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    messages: u32,

    /// Messages per second
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
}

pub(super) async fn run(args: &Args, target: &mut Target) -> Result<Report> {
    let requested_count = args.streams.unwrap_or(DEFAULT_STREAMS);
    let count =
        requested_count.min(rlimit::Resource::NOFILE.get_soft()?.saturating_sub(RESERVED_FILE_DESCRIPTORS).max(1));
    ensure!(
        args.streams.is_none() || count == requested_count,
        "the open-file limit allows {count} streams: raise it with `ulimit -n`, or lower --streams"
    );
    let channel = target.create_channel();
    let path = format!("/v1/events?channel_id={channel}");
    let opens = stream::iter(0..count).map(async |_| target.connector.connect().await?.open_stream(&path).await);
    let streams: Vec<_> =
        opens.buffer_unordered(MAX_CONCURRENT_OPENS).try_collect().await.context("cannot open a stream")?;

    let loads = async {
        let mut connection = target.connector.connect().await?;
        let started_at = Instant::now();
        let scheduled_at = |message: u32| started_at + Duration::from_secs(1) * (message + 1) / args.rate;
        let mut sends = LatencyRecorder::new(started_at);
        let deliveries = RefCell::new(LatencyRecorder::new(started_at));
        // One at a time, so that a stream's nth event is the nth message.
        let send_all = async {
            for message in 0..args.messages {
                sleep_until(scheduled_at(message)).await;
                sends.record(
                    scheduled_at(message),
                    1,
                    send::send_message(&mut connection, target, &channel, message.into()).await,
                );
            }
        };
        let follow = async |body| {
            let mut reader = EventReader { body, decoder: SseDecoder::default() };
            for message in 0..args.messages {
                let result =
                    async { timeout_at(scheduled_at(message) + REQUEST_TIMEOUT, reader.wait_for_message()).await? }
                        .await;
                if result.is_err() {
                    deliveries.borrow_mut().record(scheduled_at(message), (args.messages - message).into(), result);
                    break;
                }
                deliveries.borrow_mut().record(scheduled_at(message), 1, result);
            }
            // Closing it now would slow the last deliveries to the others.
            reader
        };
        tokio::join!(send_all, join_all(streams.into_iter().map(follow)));
        Ok(vec![deliveries.into_inner().finish("deliveries"), sends.finish("sends")])
    };
    target.measure(format!("{} messages went to {} open streams.", args.messages, HumanCount(count)), loads).await
}

/// Reads the event names of a stream, without parsing their data.
struct EventReader {
    body: Incoming,
    decoder: SseDecoder,
}

impl EventReader {
    async fn wait_for_message(&mut self) -> Result<()> {
        loop {
            while let Some(event) = self.decoder.next_frame() {
                ensure!(event.name != EventKind::Reset.as_str(), "a stream fell behind and was reset");
                if event.name == EventKind::MessageCreated.as_str() {
                    return Ok(());
                }
            }
            let frame = self.body.frame().await.context("a stream ended")??;
            self.decoder.push_chunk(&frame.into_data().unwrap_or_default());
        }
    }
}
