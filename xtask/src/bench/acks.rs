//! Acks that each advance a cursor: 1,000 per request, from 8 connections. The baselines skip the check that an ack
//! names no future message, and Redis also skips the check that the cursor only advances.

use anyhow::Result;

use super::baselines::postgres::Postgres;
use super::baselines::redis::{DURABLE, Redis, SYNCED_EACH_SECOND};
use super::harness::Harness;
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};

const CONNECTIONS: u32 = 8;
const CHANNELS: u32 = 100;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of users, each in 100 channels
    #[arg(long, default_value_t = 1_000, value_parser = clap::value_parser!(u32).range(100..))]
    users: u32,
}

pub(super) fn run(&Args { users }: &Args, harness: &Harness) -> Result<()> {
    let scenario = format!("read-states --users {users} --channels {CHANNELS} --connections {CONNECTIONS}");
    let measure_throng =
        |settings| Server::start(harness, settings)?.run_sustained_load(&scenario).map(|acks| acks.per_second);
    // Both `__rand_int__` placeholders use the same range.
    let key_range = (users * CHANNELS).isqrt();
    let command = format!("-c {CONNECTIONS} -P 1000 -r {key_range} HSET __rand_int__ __rand_int__ 1000000000000000000");
    let measure_redis = |settings| Redis::start(harness, settings)?.measure_rate(&command);

    print_heading(&format!("Acks to {} read states", users * CHANNELS));
    let durable = measure_throng("")?;
    Row::new("durable acks/s", durable).print_with_minimum(300_000.0);
    Row::new("durable acks/s", durable).compare_with("Redis, appendfsync always", measure_redis(DURABLE)?).print();
    Row::new("durable acks/s", durable).compare_with("PostgreSQL", measure_postgres(harness, users)?).print();
    let write_behind = measure_throng("--ack-write-behind 30s")?;
    Row::new("acks/s with write-behind", write_behind).print_with_minimum(600_000.0);
    Row::new("acks/s with write-behind", write_behind)
        .compare_with("Redis, appendfsync everysec", measure_redis(SYNCED_EACH_SECOND)?)
        .print();
    Ok(())
}

/// Each connection updates a disjoint set of users, which avoids lock contention.
fn measure_postgres(harness: &Harness, users: u32) -> Result<f64> {
    let postgres = Postgres::start(harness)?;
    let users_per_connection = users / CONNECTIONS;
    postgres.execute_sql(&format!(
        "INSERT INTO read_states SELECT n / {CHANNELS}, n % {CHANNELS}, 0 FROM generate_series(0, {users} * {CHANNELS}) n;
         ANALYZE"
    ))?;
    let script = format!(
        "\\set first random(0, {users_per_connection} * {CHANNELS})
         UPDATE read_states SET last_read_id = greatest(last_read_id, nextval('ids'))
         FROM generate_series(:first::int, :first::int + 999) n
         WHERE user_id = :client_id::int * {users_per_connection} + n % {users_per_connection}
         AND channel_id = n / {users_per_connection} % {CHANNELS}"
    );
    Ok(postgres.measure_rate(CONNECTIONS, &script)? * 1_000.0)
}
