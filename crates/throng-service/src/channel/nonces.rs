//! Tracks the nonces that this node has written recently, so that a new one needs no read.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use throng_model::{MessageId, Timestamp, limits::NONCE_WINDOW};
use tokio::time::Instant;

/// How long one generation of the filter receives insertions.
const GENERATION_DURATION: Duration = Duration::from_secs(NONCE_WINDOW.as_secs() / 8);
/// The current generation, eight for the window, and one more since a nonce is inserted before its message gets an id.
const MAX_GENERATIONS: u32 = 10;
/// At this load, one Bloom filter has 0.026% false positives. A lookup adds up those of all generations.
const BITS_PER_NONCE: usize = 20;
/// The ratio between the sizes of consecutive Bloom filters of one generation.
const GROWTH_FACTOR: usize = 8;
/// The smallest Bloom filter has this fraction of a generation's memory.
const MIN_SIZE_DIVISOR: usize = GROWTH_FACTOR.pow(3);

/// One cache line of a Bloom filter. A nonce sets one bit in each word of one block.
type Block = [u64; 8];

/// The period whose partition holds the nonce of a message sent at `time`.
pub(super) fn get_period(time: Timestamp) -> u64 {
    time.as_millis() as u64 / NONCE_WINDOW.as_millis() as u64
}

/// Whether the nonce of the message `id` is still valid at `now`.
pub(super) fn is_recent(id: MessageId, now: Timestamp) -> bool {
    now < id.time().plus(NONCE_WINDOW)
}

/// The recent nonces, in generations of Bloom filters that are sized by the send rate. It has no false negative within
/// the last window, at any rate. A false positive costs a read of the store.
pub(super) struct NonceFilter {
    /// Oldest first.
    generations: Mutex<VecDeque<Generation>>,
    max_generation_blocks: usize,
}

/// The nonces that were inserted within [`GENERATION_DURATION`] of `start_time`.
struct Generation {
    start_time: Instant,
    /// Only the last one receives insertions. It is overloaded once `free_blocks` is zero.
    filters: Vec<BloomFilter>,
    /// How many more blocks it may allocate.
    free_blocks: usize,
}

struct BloomFilter {
    blocks: Vec<Block>,
    nonce_count: usize,
}

impl NonceFilter {
    /// Creates a filter that allocates at most `max_bytes`, and nothing before the first insertion.
    pub(super) fn new(max_bytes: usize) -> Self {
        let max_generation_blocks = (max_bytes / MAX_GENERATIONS as usize / size_of::<Block>()).max(1);
        Self { generations: Mutex::default(), max_generation_blocks }
    }

    /// Inserts a nonce's fingerprint, and returns whether it may have been present.
    pub(super) fn insert(&self, fingerprint: u64) -> bool {
        let mask = compute_mask(fingerprint);
        let mut generations = self.generations.lock();
        let now = Instant::now();
        if generations.back().is_none_or(|current| now >= current.start_time + GENERATION_DURATION) {
            self.rotate_generations(&mut generations, now);
        }
        let mut filters = generations.iter().flat_map(|generation| &generation.filters);
        let may_be_present = filters.any(|filter| filter.contains(fingerprint, &mask));
        generations.back_mut().expect("there is a current generation").insert(fingerprint, &mask);
        may_be_present
    }

    /// Drops the expired generations, and begins one with capacity for twice the nonces of the largest that remains.
    fn rotate_generations(&self, generations: &mut VecDeque<Generation>, now: Instant) {
        generations.retain(|generation| now < generation.start_time + GENERATION_DURATION * MAX_GENERATIONS);
        let peak_count = generations.iter().map(Generation::count_nonces).max().unwrap_or(0);
        let block_count = count_required_blocks(2 * peak_count).max(self.max_generation_blocks / MIN_SIZE_DIVISOR);
        let mut current = Generation { start_time: now, filters: Vec::new(), free_blocks: self.max_generation_blocks };
        current.add_filter(block_count.max(1));
        generations.push_back(current);
    }
}

impl Generation {
    fn count_nonces(&self) -> usize {
        self.filters.iter().map(|filter| filter.nonce_count).sum()
    }

    /// Adds a filter of at least `block_count` blocks, or of all the free ones. Only the last filter can be overloaded,
    /// so it must have most of the generation's blocks: a small one would saturate.
    fn add_filter(&mut self, block_count: usize) {
        let block_count = if block_count > self.free_blocks / 4 { self.free_blocks } else { block_count };
        self.free_blocks -= block_count;
        self.filters.push(BloomFilter { blocks: vec![Block::default(); block_count], nonce_count: 0 });
    }

    fn insert(&mut self, fingerprint: u64, mask: &Block) {
        let filter = self.filters.last_mut().expect("a generation has a filter");
        filter.insert(fingerprint, mask);
        let block_count = filter.blocks.len();
        if self.free_blocks > 0 && count_required_blocks(filter.nonce_count + 1) > block_count {
            self.add_filter(block_count * GROWTH_FACTOR);
        }
    }
}

impl BloomFilter {
    fn get_block_index(&self, fingerprint: u64) -> usize {
        ((u128::from(fingerprint) * self.blocks.len() as u128) >> u64::BITS) as usize
    }

    fn contains(&self, fingerprint: u64, mask: &Block) -> bool {
        let block = &self.blocks[self.get_block_index(fingerprint)];
        block.iter().zip(mask).fold(0, |missing_bits, (word, bit)| missing_bits | (bit & !word)) == 0
    }

    fn insert(&mut self, fingerprint: u64, mask: &Block) {
        let index = self.get_block_index(fingerprint);
        self.blocks[index].iter_mut().zip(mask).for_each(|(word, bit)| *word |= bit);
        self.nonce_count += 1;
    }
}

fn count_required_blocks(nonce_count: usize) -> usize {
    (nonce_count * BITS_PER_NONCE).div_ceil(8 * size_of::<Block>())
}

/// Returns the bits that `fingerprint` sets in its block.
fn compute_mask(fingerprint: u64) -> Block {
    // The high bits of `fingerprint` select the block. The high bits of this product depend on its low bits too.
    let hash = fingerprint.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    std::array::from_fn(|index| 1 << ((hash >> (16 + 6 * index)) & 63))
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;
    use crate::config::{Config, MemoryBudget};

    /// The tests divide the send rate and the memory by this.
    const SCALE_DIVISOR: usize = 50;
    /// The service's share of the default `--memory` on a data directory. On CQL it has more.
    const DEFAULT_SERVICE_BYTES: usize = 700 << 20;

    fn get_max_bytes() -> usize {
        MemoryBudget::new(
            &Config { memory: DEFAULT_SERVICE_BYTES, ..Config::default() },
            throng_store::Capabilities::LOCAL,
        )
        .nonces
            / SCALE_DIVISOR
    }

    fn count_allocated_bytes(filter: &NonceFilter) -> usize {
        let generations = filter.generations.lock();
        generations.iter().flat_map(|generation| &generation.filters).map(|bloom| size_of_val(&*bloom.blocks)).sum()
    }

    /// Inserts new nonces at `send_rate` a second for `duration`, and returns the fraction of false positives.
    async fn insert_at_rate(filter: &NonceFilter, send_rate: usize, duration: Duration) -> f64 {
        let count_per_second = send_rate / SCALE_DIVISOR;
        let mut false_positive_count = 0;
        for _ in 0..duration.as_secs() {
            false_positive_count += (0..count_per_second).filter(|_| filter.insert(fastrand::u64(..))).count();
            assert!(count_allocated_bytes(filter) <= get_max_bytes());
            advance(Duration::from_secs(1)).await;
        }
        false_positive_count as f64 / (count_per_second as u64 * duration.as_secs()) as f64
    }

    /// Returns the highest fraction of false positives of any generation, over two and a half windows.
    async fn measure_peak_false_positives(send_rate: usize) -> f64 {
        fastrand::seed(1);
        let filter = NonceFilter::new(get_max_bytes());
        let mut peak = 0f64;
        for _ in 0..2 * MAX_GENERATIONS {
            peak = peak.max(insert_at_rate(&filter, send_rate, GENERATION_DURATION).await);
        }
        println!("{:.3}% false positives at {send_rate} sends a second", peak * 100.0);
        peak
    }

    #[tokio::test(start_paused = true)]
    async fn has_under_half_a_percent_of_false_positives_at_25000_sends_a_second() {
        assert!(measure_peak_false_positives(25_000).await < 0.005);
    }

    #[tokio::test(start_paused = true)]
    async fn does_not_saturate_at_twice_the_supported_rate() {
        assert!(measure_peak_false_positives(50_000).await < 0.15);
    }

    #[tokio::test(start_paused = true)]
    async fn allocates_in_proportion_to_the_send_rate() {
        let filter = NonceFilter::new(get_max_bytes());
        assert_eq!(count_allocated_bytes(&filter), 0);
        insert_at_rate(&filter, 250, 2 * NONCE_WINDOW).await;
        assert!(count_allocated_bytes(&filter) < get_max_bytes() / 40);

        insert_at_rate(&filter, 25_000, 2 * GENERATION_DURATION).await;
        assert!(count_allocated_bytes(&filter) > get_max_bytes() / 6);
        insert_at_rate(&filter, 250, 3 * NONCE_WINDOW).await;
        assert!(count_allocated_bytes(&filter) < get_max_bytes() / 40);
    }

    #[tokio::test(start_paused = true)]
    async fn has_no_false_negative_within_the_window_under_bursts_and_pauses() {
        let mut rng = fastrand::Rng::with_seed(1);
        let filter = NonceFilter::new(get_max_bytes());
        let mut bursts = VecDeque::<(Instant, Vec<u64>)>::new();
        for _ in 0..500 {
            let max_count = 1 << rng.u32(..12);
            let fingerprints = Vec::from_iter((0..=rng.usize(..max_count)).map(|_| rng.u64(..)));
            fingerprints.iter().for_each(|&fingerprint| _ = filter.insert(fingerprint));
            bursts.push_back((Instant::now(), fingerprints));
            advance(Duration::from_secs(rng.u64(..60))).await;
            // A burst is checked once, between one window and 60 s more after its insertion.
            while let Some((_, fingerprints)) = bursts.pop_front_if(|(time, _)| time.elapsed() >= NONCE_WINDOW) {
                assert!(fingerprints.into_iter().all(|fingerprint| filter.insert(fingerprint)));
            }
            assert!(count_allocated_bytes(&filter) <= get_max_bytes());
        }
    }
}
