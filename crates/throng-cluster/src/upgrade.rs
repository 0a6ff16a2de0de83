//! Excludes the nodes of an earlier release from a store, so that a node that has not joined can migrate its format.

use std::sync::Arc;

use futures_util::future::try_join_all;
use throng_model::{Code, Error, Result};
use tokio::time::sleep;

use crate::{
    clock_sync::read_reference,
    cluster::Cluster,
    failure_detector::{LeaseStatus, observe_lease},
    lease::RENEWAL_INTERVAL,
    migration_state::MigrationState,
    register::Versioned,
    slot_map::{Member, SlotMap},
};

impl Cluster {
    /// Fails if a move has left the store stale or incomplete, as [`Self::start`] does.
    pub async fn check_store_servable(&self) -> Result<()> {
        let state = self.read_slot_map().await?.value.migration;
        state.iter().try_for_each(|state| state.check_servable_at_start(self.config.is_cutover_confirmed))
    }

    /// Waits for the lease of each member to expire, and fences it. Fails with `conflict` if a member renews its lease.
    ///
    /// Returns the slot map, with a `timestamp_floor` that covers every stored row. The map itself is not written.
    pub async fn fence_all_members(self: &Arc<Self>) -> Result<Versioned<SlotMap>> {
        let mut map = self.read_slot_map().await?;
        if !self.is_standalone() {
            let ceilings = try_join_all(map.value.nodes.iter().map(|member| fence_member(self, member))).await?;
            // A rollback of the database may have lost the last ceilings.
            let now = read_reference(self).await?.as_micros().max(0) as u64;
            map.value.timestamp_floor = ceilings.into_iter().fold(map.value.timestamp_floor.max(now), u64::max);
        }
        Ok(map)
    }

    /// Stores `fenced`, a result of [`Self::fence_all_members`]. Returns `false` if the map has changed since.
    ///
    /// It aborts a move from this store, because the target has the earlier format.
    pub async fn store_fenced_map(&self, fenced: &Versioned<SlotMap>) -> Result<bool> {
        let mut map = fenced.value.clone();
        if fenced.register.version == 0 {
            if self.is_standalone() {
                return Ok(true);
            }
            map.secret = SlotMap::with_random_secret().secret;
        }
        if let Some(MigrationState::Source(target)) =
            map.migration.take_if(|state| matches!(state, MigrationState::Source(_)))
        {
            tracing::warn!(%target, "aborting the move to a keyspace of the earlier format; drop it, and move again");
        }
        Ok(self.storage.compare_and_swap(SlotMap::REGISTER, &fenced.register, &map).await?.is_some())
    }

    /// Makes the write timestamps of every node that joins later exceed `floor`.
    pub async fn raise_timestamp_floor(&self, floor: u64) -> Result<()> {
        while !self.is_standalone() {
            let Versioned { register, value: mut map } = self.read_slot_map().await?;
            map.timestamp_floor = map.timestamp_floor.max(floor);
            if self.storage.compare_and_swap(SlotMap::REGISTER, &register, &map).await?.is_some() {
                break;
            }
        }
        Ok(())
    }
}

/// Returns the ceiling of the member's write timestamps.
async fn fence_member(cluster: &Cluster, member: &Member) -> Result<u64> {
    let mut previous = None;
    loop {
        match observe_lease(cluster, member.id, previous).await? {
            LeaseStatus::Fenced { ceiling } => return Ok(ceiling),
            LeaseStatus::Active(observation) if observation.is_alive => {
                let detail = format!(
                    "the store's format must be migrated, but the node at {} still holds a lease: stop every node of \
                     the earlier release, and then start this one",
                    member.address
                );
                return Err(Error::new(Code::Conflict, detail));
            }
            LeaseStatus::Active(observation) => previous = Some(observation),
        }
        sleep(RENEWAL_INTERVAL).await;
    }
}
