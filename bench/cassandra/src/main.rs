//! `cassandra-bench URL select|insert CONCURRENCY SECONDS` prints how many queries per second Cassandra completes.
//!
//! It uses the driver and the consistency that Throng does, with prepared statements. `select` reads the newest 50 rows
//! of one partition and decodes none of them; `insert` writes single rows over 1,000 partitions.

use std::{
    env,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use futures_util::future::try_join_all;
use throng_cql::{CqlUrl, Settings, connect, create_keyspace_if_missing};

const CREATE_TABLE: &str =
    "CREATE TABLE IF NOT EXISTS messages (channel_id bigint, id bigint, author_id bigint, content text,
    PRIMARY KEY (channel_id, id)) WITH CLUSTERING ORDER BY (id DESC)";
const INSERT: &str = "INSERT INTO messages (channel_id, id, author_id, content) VALUES (?, ?, ?, ?)";
const SELECT: &str = "SELECT * FROM messages WHERE channel_id = ? LIMIT 50";
const CONTENT: &str = "The build is green again, so I will tag the release once the docs have been read";
const HOT_CHANNEL: i64 = 0;

/// One thread, as Throng's own load generators have.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [url, operation @ ("select" | "insert"), concurrency, seconds] =
        arguments.iter().map(String::as_str).collect::<Vec<_>>()[..]
    else {
        bail!("usage: cassandra-bench cql://HOST/KEYSPACE select|insert CONCURRENCY SECONDS");
    };
    let (url, concurrency, duration): (CqlUrl, u32, _) =
        (url.parse()?, concurrency.parse()?, Duration::from_secs(seconds.parse()?));
    let session = connect(&url, &Settings::default()).await?;
    create_keyspace_if_missing(&session, url.keyspace()).await?;
    session.use_keyspace(url.keyspace(), true).await?;
    session.query_unpaged(CREATE_TABLE, ()).await?;
    let insert = session.prepare(INSERT).await?;
    let select = session.prepare(SELECT).await?;
    let write = |channel: i64, id: i64| session.execute_unpaged(&insert, (channel, id, fastrand::i64(..100), CONTENT));
    for id in 0..1_000 {
        write(HOT_CHANNEL, id).await?;
    }

    let started_at = Instant::now();
    let run_client = async |_| {
        let mut query_count = 0;
        while started_at.elapsed() < duration {
            match operation {
                "select" => session.execute_unpaged(&select, (HOT_CHANNEL,)).await?,
                _ => write(fastrand::i64(1..=1_000), started_at.elapsed().as_nanos() as i64).await?,
            };
            query_count += 1;
        }
        anyhow::Ok(query_count)
    };
    let query_count: u32 = try_join_all((0..concurrency).map(run_client)).await?.iter().sum();
    println!("{}", f64::from(query_count) / started_at.elapsed().as_secs_f64());
    Ok(())
}
