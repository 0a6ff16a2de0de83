//! Random calls, checked against a map that is independent of the key encoding.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use fastrand::Rng;

use super::fixtures::*;
use crate::column::{Text, U64};
use crate::key::Key;
use crate::range_query::RangeQuery;
use crate::rows::Rows;
use crate::store::Store;
use crate::write_batch::WriteBatch;

const ROOMS: [&str; 2] = ["model", "model2"];
const STORED_NUMBERS: [u64; 6] = [0, 1, 255, 256, 1 << 40, i64::MAX as u64];
const LOOKUP_ONLY_NUMBERS: [u64; 3] = [7, 1 << 63, u64::MAX];
const VOTERS: [&str; 5] = ["", "a", "ab", "b", "é"];

/// A vote's post and voter, or a post's id.
type ClusteringKey = (u64, &'static str);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Partition {
    Posts(&'static str),
    Votes(&'static str),
}

/// A key with zero, one or both columns of a `ClusteringKey`.
#[derive(Clone, Copy, Debug)]
struct Prefix(usize, ClusteringKey);

impl Partition {
    fn random(rng: &mut Rng) -> Self {
        (if rng.bool() { Self::Posts } else { Self::Votes })(rng.choice(ROOMS).unwrap())
    }

    fn column_count(self) -> usize {
        if matches!(self, Self::Posts(_)) { 1 } else { 2 }
    }

    fn pick_clustering_key(self, rng: &mut Rng, stored: bool) -> ClusteringKey {
        let number =
            if stored || rng.u8(..4) > 0 { rng.choice(STORED_NUMBERS) } else { rng.choice(LOOKUP_ONLY_NUMBERS) };
        (number.unwrap(), if self.column_count() == 2 { rng.choice(VOTERS).unwrap() } else { "" })
    }

    fn pick_prefix(self, rng: &mut Rng) -> Prefix {
        Prefix(
            rng.usize(..=self.column_count()).max(rng.usize(..=self.column_count())),
            self.pick_clustering_key(rng, false),
        )
    }

    fn build_key(self, Prefix(columns, (number, voter)): Prefix) -> Key {
        let partition = match self {
            Self::Posts(room) => Post::partition(room, 0),
            Self::Votes(room) => Vote::partition(room),
        };
        match columns {
            0 => partition,
            1 => partition.with_column::<U64>(number),
            _ => partition.with_column::<U64>(number).with_column::<Text>(voter),
        }
    }

    /// Compares a row with a prefix, in stored order.
    fn compare(self, clustering_key: ClusteringKey, Prefix(columns, other): Prefix) -> Ordering {
        let by_value = [Ordering::Equal, clustering_key.0.cmp(&other.0), clustering_key.cmp(&other)][columns];
        if matches!(self, Self::Posts(_)) { by_value.reverse() } else { by_value }
    }

    fn decode(self, rows: &Rows) -> Vec<(u64, String, u64)> {
        let get_weight = |post: &Post| u64::from_le_bytes(*post.body.first_chunk().unwrap());
        match self {
            Self::Posts(_) => {
                rows.decode::<Post>().unwrap().iter().map(|it| (it.id, String::new(), get_weight(it))).collect()
            }
            Self::Votes(_) => {
                rows.decode::<Vote>().unwrap().iter().map(|it| (it.post, it.voter.into(), it.weight)).collect()
            }
        }
    }
}

/// The expected contents of a store, and the generator of random calls to it.
pub struct Model {
    rows: BTreeMap<Partition, BTreeMap<ClusteringKey, u64>>,
    rng: Rng,
    post_bytes: usize,
}

impl Model {
    /// Creates the model of an empty store. Each post that it writes is padded with `post_bytes` bytes.
    pub fn new(seed: u64, post_bytes: usize) -> Self {
        Self { rows: BTreeMap::new(), rng: Rng::with_seed(seed), post_bytes }
    }

    async fn apply_random_write(&mut self, store: &dyn Store) {
        let fill = |write: &mut WriteBatch| {
            for _ in 0..self.rng.usize(..12) {
                let partition = Partition::random(&mut self.rng);
                let clustering_key = partition.pick_clustering_key(&mut self.rng, true);
                let weight = self.rng.u64(..);
                let rows = self.rows.entry(partition).or_default();
                if self.rng.u8(..3) == 0 {
                    rows.remove(&clustering_key);
                    write.delete(&partition.build_key(Prefix(partition.column_count(), clustering_key)));
                    continue;
                }
                rows.insert(clustering_key, weight);
                let body = &[&weight.to_le_bytes()[..], &vec![0; self.post_bytes]].concat();
                match partition {
                    Partition::Posts(room) => write.put(&Post { room, day: 0, id: clustering_key.0, body }),
                    Partition::Votes(room) => {
                        write.put(&Vote { room, post: clustering_key.0, voter: clustering_key.1, weight })
                    }
                }
            }
        };
        apply_batch(store, fill).await.unwrap();
    }

    async fn check_random_range(&mut self, store: &dyn Store) {
        let partition = Partition::random(&mut self.rng);
        let rng = &mut self.rng;
        let within = if rng.u8(..4) == 0 { partition.pick_prefix(rng) } else { Prefix(0, (0, "")) };
        let [from, to] = [(); 2].map(|()| {
            let prefix = partition.pick_prefix(rng);
            rng.choice([Bound::Unbounded, Bound::Included(prefix), Bound::Excluded(prefix)]).unwrap()
        });
        let reverse = rng.bool();
        let limit = rng.choice([0, 1, 3, 100, usize::MAX, usize::MAX]).unwrap();
        let is_within_bound = |clustering_key, bound, side| match bound {
            Bound::Unbounded => true,
            Bound::Included(prefix) => [side, Ordering::Equal].contains(&partition.compare(clustering_key, prefix)),
            Bound::Excluded(prefix) => partition.compare(clustering_key, prefix) == side,
        };
        let mut expected: Vec<_> = (self.rows.entry(partition).or_default().iter())
            .filter(|&(&clustering_key, _)| partition.compare(clustering_key, within).is_eq())
            .filter(|&(&clustering_key, _)| {
                is_within_bound(clustering_key, from, Ordering::Greater)
                    && is_within_bound(clustering_key, to, Ordering::Less)
            })
            .map(|(clustering_key, &weight)| (clustering_key.0, clustering_key.1.to_owned(), weight))
            .collect();
        if reverse != matches!(partition, Partition::Posts(_)) {
            expected.reverse();
        }
        expected.truncate(limit);

        let key = |prefix| partition.build_key(prefix);
        let query = RangeQuery::new(key(within)).from(from.map(key)).to(to.map(key)).reverse(reverse).limit(limit);
        let read = partition.decode(&store.read(query).await.unwrap());
        assert_eq!(read, expected, "{partition:?} within {within:?} from {from:?} to {to:?}");
    }

    async fn check_random_keys(&mut self, store: &dyn Store) {
        let partition = Partition::random(&mut self.rng);
        let clustering_keys: Vec<_> =
            (0..self.rng.usize(..6)).map(|_| partition.pick_clustering_key(&mut self.rng, false)).collect();
        let keys = clustering_keys
            .iter()
            .map(|&clustering_key| partition.build_key(Prefix(partition.column_count(), clustering_key)))
            .collect();
        let mut read = partition.decode(&store.get(keys).await.unwrap());
        read.sort();
        let rows = self.rows.entry(partition).or_default();
        let found = BTreeSet::from_iter(&clustering_keys)
            .into_iter()
            .filter_map(|it| Some((it.0, it.1.into(), *rows.get(it)?)));
        assert_eq!(read, Vec::from_iter(found), "{partition:?} at {clustering_keys:?}");
    }

    /// Makes `rounds` rounds of random calls, and asserts that each read agrees with the model.
    pub async fn run_rounds(&mut self, store: &dyn Store, rounds: usize) {
        for _ in 0..rounds {
            self.apply_random_write(store).await;
            self.check_random_keys(store).await;
            for _ in 0..8 {
                self.check_random_range(store).await;
            }
        }
    }
}
