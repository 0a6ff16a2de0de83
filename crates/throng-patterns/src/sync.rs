//! The locks and the `spawn` function of this crate. Unit tests use shuttle's, so that the `shuttle_tests` modules
//! explore interleavings of the real code. Integration tests use the production ones.

#[cfg(test)]
pub(crate) use shuttle_sync::{Mutex, RwLock, explore_schedules, spawn};
#[cfg(not(test))]
pub(crate) use {
    parking_lot::{Mutex, RwLock},
    tokio::spawn,
};

/// Keeps neighbouring shards off each other's cache lines.
#[repr(align(128))]
pub(crate) struct Padded<T>(pub(crate) T);

/// Selects one of `shard_count` shards, a power of two, by hash bits that the shards' tables do not use.
#[inline]
pub(crate) fn get_shard_index(hash: u64, shard_count: usize) -> usize {
    (hash >> 32) as usize & (shard_count - 1)
}

#[cfg(test)]
mod shuttle_sync {
    pub(crate) use shuttle::future::spawn;
    use shuttle::scheduler::{PctScheduler, RandomScheduler};
    use shuttle::{Config, Runner, sync};

    /// Runs `scenario` under seeded schedules: uniformly random ones, and ones with few preemptions. A lost wakeup is
    /// reported as a deadlock.
    pub(crate) fn explore_schedules<F: Future<Output = ()>>(scenario: impl Fn() -> F + Copy + Send + Sync + 'static) {
        let run = move || shuttle::future::block_on(scenario());
        let mut config = Config::new();
        config.stack_size = 1 << 20;
        Runner::new(RandomScheduler::new_from_seed(1, 1500), config.clone()).run(run);
        Runner::new(PctScheduler::new_from_seed(1, 3, 1500), config).run(run);
    }

    pub(crate) struct Mutex<T>(sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> sync::MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }

    pub(crate) struct RwLock<T>(sync::RwLock<T>);

    impl<T> RwLock<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(sync::RwLock::new(value))
        }

        pub(crate) fn read(&self) -> sync::RwLockReadGuard<'_, T> {
            self.0.read().unwrap()
        }

        pub(crate) fn write(&self) -> sync::RwLockWriteGuard<'_, T> {
            self.0.write().unwrap()
        }
    }
}
