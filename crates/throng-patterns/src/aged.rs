//! A value with its age.

use std::time::Duration;

/// A value and an upper bound on its staleness.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Aged<V> {
    /// The value.
    pub value: V,
    /// The time since the load of `value` *started*. It reflects every write made before then.
    pub age: Duration,
}
