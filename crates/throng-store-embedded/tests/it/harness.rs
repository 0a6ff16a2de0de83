//! Settings that the tests share.

/// The environment variable that marks a test's child process, and names its data directory.
pub(crate) const CHILD_DIRECTORY_VARIABLE: &str = "THRONG_STORE_TEST_DIRECTORY";
/// Small enough that memtables fill and levels are compacted.
pub(crate) const MEMORY_BYTES: usize = 6 << 20;
