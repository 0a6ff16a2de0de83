//! The keyed hash that replaces a user's id in rows that outlive an erasure. It is part of the stored format.

use std::{hash::Hasher, sync::Arc};

use siphasher::sip128::{Hasher128, SipHasher24};
use throng_store::{Error, Key, Result, Store, WriteBatch};

use super::tables::{ErasedUserRow, HashKeyRow, NonceRow};

/// The register through which nodes that start together agree on the key.
const REGISTER: &str = "hash_key";
/// The lowest timestamp, so that a move to this store overwrites the row.
const ROW_TIMESTAMP: u64 = 1;
/// The partitions of [`ErasedUserRow`]. There are few, so that an import looks up many users in few reads.
const ERASED_USER_SHARD_COUNT: u64 = 16;

/// A store's random SipHash key.
#[derive(Clone, Copy)]
pub(crate) struct HashKey([u8; 16]);

/// SipHash-2-4 with a 128-bit output, without the top bit of each half, which a key column cannot hold.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct KeyedHash {
    pub high: u64,
    pub low: u64,
}

impl HashKey {
    #[cfg(test)]
    pub(crate) const ZERO: Self = Self([0; 16]);

    /// Reads the key of `store`, or creates it. It is stored as a row, because a move does not copy registers.
    pub(super) async fn load_or_create(store: &dyn Store) -> Result<Self> {
        let rows = store.get(vec![HashKeyRow::key(0)]).await?;
        if let Some(HashKeyRow { secret, .. }) = rows.first()? {
            let error = |_| Error::Corruption(format!("the hash key has {} bytes instead of 16", secret.len()));
            return secret.try_into().map(Self).map_err(error);
        }
        let key = Self::load_or_create_register(store).await?;
        let mut batch = WriteBatch::default();
        batch.put(&HashKeyRow { id: 0, secret: &key.0 });
        store.write(Arc::new(batch), ROW_TIMESTAMP).await.map(|()| key)
    }

    async fn load_or_create_register(store: &dyn Store) -> Result<Self> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).expect("the operating system provides random bytes");
        loop {
            let register = store.read_register(REGISTER).await?;
            if register.version > 0 {
                let error = |error| Error::Corruption(format!("the register `{REGISTER}` is not hexadecimal: {error}"));
                return u128::from_str_radix(&register.value, 16).map(|key| Self(key.to_be_bytes())).map_err(error);
            }
            if store.compare_and_swap(REGISTER, &register, &format!("{:032x}", u128::from_be_bytes(random))).await? {
                return Ok(Self(random));
            }
        }
    }

    pub(crate) fn hash_user(&self, user_id: &str) -> KeyedHash {
        self.hash_fields(&[user_id])
    }

    pub(crate) fn hash_nonce(&self, author_id: &str, nonce: &str) -> KeyedHash {
        self.hash_fields(&[author_id, nonce])
    }

    /// Terminates each of `fields` with NUL, which no id or nonce contains.
    fn hash_fields(&self, fields: &[&str]) -> KeyedHash {
        let mut hasher = SipHasher24::new_with_key(&self.0);
        for field in fields {
            hasher.write(field.as_bytes());
            hasher.write(&[0]);
        }
        let hash = hasher.finish128();
        KeyedHash { high: hash.h1 & i64::MAX as u64, low: hash.h2 & i64::MAX as u64 }
    }
}

impl NonceRow<'_> {
    pub(crate) fn create_key(channel_id: &str, period: u64, hash: KeyedHash) -> Key {
        NonceRow::key(channel_id, period, hash.high, hash.low)
    }
}

impl ErasedUserRow<'_> {
    pub(crate) fn new(hash: KeyedHash, erased_at_millis: i64) -> Self {
        Self {
            shard: Self::get_shard(hash),
            hash_high: hash.high,
            hash_low: hash.low,
            erased_at: Some(erased_at_millis),
        }
    }

    pub(crate) fn get_shard(hash: KeyedHash) -> u64 {
        hash.low % ERASED_USER_SHARD_COUNT
    }

    pub(crate) fn create_key(hash: KeyedHash) -> Key {
        ErasedUserRow::key(Self::get_shard(hash), hash.high, hash.low)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::try_join_all;
    use throng_store::testing::SimulatedCluster;

    use super::*;
    use crate::SCHEMA;

    #[test]
    fn matches_reference_vector() {
        // The SipHash-2-4-128 reference output for the key 00..0f and the message 00, which is the empty id here.
        let hash = HashKey(std::array::from_fn(|index| index as u8)).hash_user("");
        assert_eq!((hash.high, hash.low), (0x44af_996b_d8c1_87da, 0x45fc_229b_1159_7634));
    }

    #[tokio::test(start_paused = true)]
    async fn concurrent_nodes_agree_on_one_random_key_per_store() {
        let mut store_keys = Vec::new();
        for seed in 0..8 {
            let cluster = SimulatedCluster::new(&SCHEMA, seed);
            let load_key = async |_| HashKey::load_or_create(&*cluster.connect()).await.map(|key| key.0);
            let keys = try_join_all((0..5).map(load_key)).await.unwrap();
            assert_eq!(keys, [load_key(0).await.unwrap(); 5]);
            assert!(!store_keys.contains(&keys[0]));
            store_keys.push(keys[0]);
        }
    }
}
