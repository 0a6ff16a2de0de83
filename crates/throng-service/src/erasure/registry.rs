//! Looks up erased users: in this node's fences, and in the stored records, which hold only a hash of each id.

use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};
use futures_util::future::try_join_all;
use throng_cluster::{Storage, decode_rows};
use throng_model::{Code, Error, Result, Timestamp, UserId, limits::BATCH_ITEMS};

use super::{fence::ErasureFence, tracker::UserGuard};
use crate::schema::{ErasedUserRow, HashKey, KeyedHash};

pub(crate) struct ErasureRegistry {
    pub fence: ErasureFence,
    hash_key: OnceLock<HashKey>,
    storage: Storage,
}

/// The erased users among those of an import. While it is held, no erasure of any of the others can pass its fence.
pub(crate) struct ErasedUsers {
    /// When each was erased. It is `Timestamp::MAX` for an erasure that is running.
    times: HashMap<UserId, Timestamp>,
    /// When the export that the lines are from began, if they are from one.
    exported_at: Option<Timestamp>,
    _guards: Vec<UserGuard>,
}

impl ErasureRegistry {
    pub(crate) fn new(storage: Storage) -> Arc<Self> {
        Arc::new(Self { fence: ErasureFence::default(), hash_key: OnceLock::new(), storage })
    }

    pub(crate) fn set_hash_key(&self, key: HashKey) {
        self.hash_key.get_or_init(|| key);
    }

    /// Fails until the node has started, which is before it owns a slot.
    pub(crate) fn get_hash_key(&self) -> Result<HashKey> {
        self.hash_key.get().copied().ok_or_else(|| Error::new(Code::Unavailable, "this node is still starting"))
    }

    /// Whether an erasure of `user_id` has been recorded.
    pub(crate) async fn has_record(&self, user_id: &str) -> Result<bool> {
        let key = ErasedUserRow::create_key(self.get_hash_key()?.hash_user(user_id));
        Ok(!self.storage.get(vec![key]).await?.is_empty())
    }

    /// Finds which of `user_ids` are erased. An erasure is recorded before its fence is removed, so none is missed.
    pub(crate) async fn find_erased_users(
        &self,
        user_ids: HashSet<&UserId>,
        exported_at: Option<Timestamp>,
    ) -> Result<ErasedUsers> {
        let hash_key = self.get_hash_key()?;
        let mut times = HashMap::default();
        let mut guards = Vec::with_capacity(user_ids.len());
        let mut users_by_hash = HashMap::default();
        let mut keys_by_shard = HashMap::<_, Vec<_>>::default();
        for user_id in user_ids {
            let Some(guard) = self.fence.try_admit_write(user_id) else {
                times.insert(user_id.clone(), Timestamp::MAX);
                continue;
            };
            guards.push(guard);
            let hash = hash_key.hash_user(user_id);
            users_by_hash.insert(hash, user_id);
            keys_by_shard.entry(ErasedUserRow::get_shard(hash)).or_default().push(ErasedUserRow::create_key(hash));
        }
        let mut reads = Vec::new();
        for keys in keys_by_shard.values() {
            reads.extend(keys.chunks(BATCH_ITEMS).map(|keys| self.storage.get(keys.to_vec())));
        }
        for rows in try_join_all(reads).await? {
            for ErasedUserRow { hash_high, hash_low, erased_at, .. } in decode_rows(&rows)? {
                let user_id = users_by_hash[&KeyedHash { high: hash_high, low: hash_low }];
                times.insert(user_id.clone(), Timestamp::from_millis(erased_at.unwrap_or_default()));
            }
        }
        Ok(ErasedUsers { times, exported_at, _guards: guards })
    }
}

impl ErasedUsers {
    pub(crate) fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    /// Whether the data of `user_id` in a line that is dated `time` predates an erasure of that user.
    pub(crate) fn is_erased(&self, user_id: &UserId, time: Timestamp) -> bool {
        // An export can have ids whose time is in the future.
        let time = self.exported_at.map_or(time, |exported_at| exported_at.min(time));
        self.times.get(user_id).is_some_and(|erased_at| time.as_millis() <= erased_at.as_millis())
    }
}
