//! The two clusters of a job.

use std::fmt;

use serde::Serialize;

/// One of the two clusters of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    /// The cluster that rows are copied from. It is never written.
    Source,
    /// The cluster that rows are copied to.
    Target,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Source { "source" } else { "target" })
    }
}
