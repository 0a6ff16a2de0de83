//! Supplies the reference time for a node's clock, from the database, the peers and the system clock.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use throng_model::{Result, Timestamp};
use tokio::time::{sleep, timeout};

use crate::{clock::MAX_SKEW, cluster::Cluster, request::NodeRequest};

const SYNC_INTERVAL: Duration = Duration::from_secs(5);
const PEER_TIMEOUT: Duration = Duration::from_secs(1);
/// Each sample of the database's clock comes from a random coordinator. A sample that is behind the nodes' time is
/// repeated this often, so that one database node with a wrong clock does not hold the cluster back.
const DATABASE_RESAMPLE_COUNT: usize = 16;

/// Requests the later of a node's system time and its time of day. Taking the later one keeps a node whose system
/// clock is behind from holding its peers back, and lets peers that all lag catch up with their system clocks.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadClock;

impl NodeRequest for ReadClock {
    type Handler = Cluster;
    type Response = Timestamp;
    const NAME: &str = "ReadClock";

    async fn handle(self, cluster: &Arc<Cluster>) -> Result<Timestamp> {
        Ok(cluster.clock.read().system.max(cluster.clock.now()))
    }
}

/// Initializes the clock from the reference, and synchronizes it for as long as the node runs.
pub(crate) async fn start_sync(cluster: &Arc<Cluster>) -> Result<()> {
    cluster.clock.initialize(read_reference(cluster).await?);
    cluster.tasks.spawn_background(run_sync_loop(cluster.clone()));
    Ok(())
}

async fn run_sync_loop(cluster: Arc<Cluster>) {
    let mut was_skewed = false;
    loop {
        let reading = cluster.clock.read();
        let time = cluster.clock.resolve_time(reading);
        let is_skewed = time != reading.system;
        if is_skewed && !was_skewed {
            tracing::warn!(system_time = %reading.system, %time, "the system clock is skewed, and is ignored");
        }
        was_skewed = is_skewed;
        sleep(SYNC_INTERVAL).await;
        match read_reference(&cluster).await {
            Ok(reference) => cluster.clock.synchronize(reference),
            Err(error) => tracing::debug!(%error, "cannot read the database's clock"),
        }
    }
}

/// The earlier of the database's time and the latest peer's, so that no single clock can move the reference ahead. The
/// system clock substitutes for the peers if none responds.
pub(crate) async fn read_reference(cluster: &Cluster) -> Result<Timestamp> {
    let addresses = if cluster.is_standalone() { Vec::new() } else { cluster.list_peer_addresses() };
    let peers =
        join_all(addresses.iter().map(|address| timeout(PEER_TIMEOUT, cluster.send_to_node(address, ReadClock))));
    let (database_micros, peer_times) = tokio::join!(cluster.storage.store().read_clock(), peers);
    let mut database_micros = database_micros.map_err(|error| cluster.storage.record_error(error))?;
    let node_time = peer_times.into_iter().flatten().flatten().max().unwrap_or_else(|| cluster.clock.read().system);
    if database_micros.is_some_and(|micros| node_time.as_micros() - micros > MAX_SKEW.as_micros() as i64) {
        let samples = join_all((0..DATABASE_RESAMPLE_COUNT).map(|_| cluster.storage.store().read_clock())).await;
        database_micros = samples.into_iter().flatten().fold(database_micros, Option::max);
    }
    Ok(database_micros.map_or(node_time, |micros| Timestamp::from_micros(micros).min(node_time)))
}
