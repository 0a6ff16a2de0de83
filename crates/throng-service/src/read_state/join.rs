//! Writes the member rows of joins, and keeps joins out of a generation that is being purged.
//!
//! A join takes its membership lock, then checks that its generation is still the stored one, and only then writes. A
//! purge starts after the generation has been incremented, and waits for every node's locks on the old one before it
//! reads the member list. So by then a join has failed its check and written nothing, has completed, or has lost its
//! node.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use throng_cluster::{NodeRequest, decode_first_row, flatten_run_error};
use throng_model::{ChannelId, Result};
use tokio::time::sleep;

use super::{
    cache_entry::get_address, interned_channel::ChannelRef, members::put_member_rows, service::ReadStateService,
    update::UpdateGroup, writer::enqueue_updates,
};
use crate::{channel::GetWatermarks, schema::ChannelRow};

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Writes the member rows of `joins`, which hold their membership locks, and then queues their read states.
pub(super) fn start_joins(service: &Arc<ReadStateService>, joins: UpdateGroup) {
    for (_, mut joins) in joins.split_by(|update| get_address(&update.channel)) {
        let task_service = service.clone();
        service.tasks.spawn_writer(async move {
            let service = &task_service;
            let check = service.cluster.run_with_timeout(1, is_current_generation(service, &joins.updates[0].channel));
            let is_current = Box::pin(check).await.flatten();
            match is_current {
                Ok(true) => {
                    let enqueue_joins = |mut joins: UpdateGroup| {
                        joins.updates.iter_mut().for_each(|join| join.needs_member_row = false);
                        enqueue_updates(service, joins);
                    };
                    put_member_rows(service, joins, enqueue_joins).await;
                }
                Ok(false) => joins.complete(std::iter::repeat(Ok(false))),
                Err(error) => joins.fail(&error),
            }
        });
    }
}

/// Reads the store instead of calling the channel's owner, which could wait for a handover that waits for this join.
async fn is_current_generation(service: &Arc<ReadStateService>, channel: &ChannelRef) -> Result<bool> {
    let start_read = || {
        let storage = service.storage.clone();
        let channel = channel.clone();
        async move {
            let rows = storage.get(vec![ChannelRow::key(&channel.channel_id)]).await?;
            Ok(decode_first_row::<ChannelRow>(&rows)?.is_none_or(|row| row.generation <= channel.generation))
        }
    };
    flatten_run_error(service.generation_checks.fresh(get_address(channel), start_read).await)
}

impl ReadStateService {
    /// Returns once no node can still write a join to `generation` of `channel_id`, which has ended.
    pub(crate) async fn wait_for_joins(self: &Arc<Self>, channel_id: &ChannelId, generation: u64) -> Result<()> {
        // Loading the channel waits for its row, which may be only in the commit log if its owner has changed.
        self.channels.call(GetWatermarks { channel_id: channel_id.clone() }).await?;
        let request = WaitForMembershipChanges { channel_id: channel_id.clone(), generation };
        if !self.cluster.is_standalone() {
            // This node's cached slot map can lack a node that has just acquired slots.
            let addresses = self.cluster.read_peer_addresses().await?;
            try_join_all(addresses.iter().map(|address| self.cluster.send_to_node(address, request.clone()))).await?;
        }
        request.handle(self).await
    }
}

/// Responds once a node holds no membership lock on a generation of a channel.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct WaitForMembershipChanges {
    channel_id: ChannelId,
    generation: u64,
}

impl NodeRequest for WaitForMembershipChanges {
    type Handler = ReadStateService;
    type Response = ();
    const NAME: &str = "WaitForMembershipChanges";

    async fn handle(self, service: &Arc<ReadStateService>) -> Result<()> {
        let channel = service.cache.intern_channel(&self.channel_id, self.generation);
        let wait_for_locks = async {
            while channel.lock_count.load(SeqCst) > 0 {
                sleep(LOCK_POLL_INTERVAL).await;
            }
        };
        service.cluster.run_with_timeout(1, wait_for_locks).await
    }
}
