//! The RPCs that read and change one read state on its user's owner.

use std::sync::Arc;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use throng_cluster::{MemoryLimiter, OwnershipEpoch, SlotRequest, decode_first_row};
use throng_model::{MessageId, Result};

use super::{
    change::{Membership, ReadStateChange},
    lock::get_state_key,
    service::ReadStateService,
    submit::execute_updates,
    update::Update,
};
use crate::schema::ReadStateRow;

/// Returns whether the user was a member or became one. A join returns false if its generation has ended.
#[derive(Serialize, Deserialize)]
pub(crate) struct UpdateReadState {
    pub membership: Membership,
    pub change: ReadStateChange,
}

impl SlotRequest for UpdateReadState {
    type Handler = ReadStateService;
    type Response = bool;
    const NAME: &str = "UpdateReadState";

    fn key(&self) -> &str {
        &self.membership.user_id
    }

    async fn handle(self, service: &Arc<ReadStateService>, ownership: &Arc<OwnershipEpoch>) -> Result<bool> {
        Self::handle_batch(service, &service.memory.responses, vec![(self, ownership.clone())]).await.remove(0)
    }

    async fn handle_batch(
        service: &Arc<ReadStateService>,
        _limiter: &MemoryLimiter,
        batch: Vec<(Self, Arc<OwnershipEpoch>)>,
    ) -> Vec<Result<bool>> {
        let mut results = vec![Ok(true); batch.len()];
        let mut updates = Vec::with_capacity(batch.len());
        let mut join_keys = HashSet::default();
        let is_partitioned = service.storage.capabilities().partitioned;
        for (index, (Self { membership, change }, ownership)) in batch.into_iter().enumerate() {
            let user = service.cache.pin_user(&membership.user_id, &ownership);
            let channel = service.cache.intern_channel(&membership.channel_id, membership.generation);
            let is_join = matches!(change, ReadStateChange::Join(_));
            // A repeated join changes nothing, and would wait for the first one's lock.
            if is_join && !join_keys.insert(get_state_key(&user, &channel)) {
                continue;
            }
            let user_guard = is_join.then(|| service.erasures.fence.admit_write(&membership.user_id)).transpose();
            let limiter = &service.memory.queued;
            match user_guard.and_then(|guard| Update::new(limiter, is_partitioned, index, user, channel, change, guard))
            {
                Ok(update) => updates.push(update),
                Err(error) => results[index] = Err(error),
            }
        }
        service.cache_budget.evict_excess();
        execute_updates(service, updates, &mut results).await;
        results
    }
}

/// Returns the cursor of one membership, without loading the user's other read states.
#[derive(Serialize, Deserialize)]
pub(crate) struct GetReadCursor(pub Membership);

impl SlotRequest for GetReadCursor {
    type Handler = ReadStateService;
    type Response = Option<MessageId>;
    const NAME: &str = "GetReadCursor";
    const READ_ONLY: bool = true;

    fn key(&self) -> &str {
        &self.0.user_id
    }

    async fn handle(
        self,
        service: &Arc<ReadStateService>,
        ownership: &Arc<OwnershipEpoch>,
    ) -> Result<Option<MessageId>> {
        let Membership { user_id, channel_id, generation } = &self.0;
        if let Some(user) = service.cache.peek_user(user_id, ownership) {
            let channel = service.cache.intern_channel(channel_id, *generation);
            if let Some(states) = &user.state.lock().cached {
                return Ok(states.get(&channel));
            }
        }
        let rows = service.storage.get(vec![ReadStateRow::key(user_id, channel_id, *generation)]).await?;
        Ok(decode_first_row::<ReadStateRow>(&rows)?.map(|row| MessageId(row.last_read_id)))
    }
}
