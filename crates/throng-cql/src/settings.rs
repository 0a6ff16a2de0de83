//! Connection settings in addition to the URL.

use std::convert::Infallible;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use scylla::statement::{Consistency as Level, SerialConsistency};

/// Connection settings in addition to the URL. The default is no authentication, no TLS and a quorum.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The user. It overrides the URL's.
    pub user: Option<String>,
    /// The password. It overrides the URL's.
    pub password: Option<Password>,
    /// A PEM file of the authorities that may sign the nodes' certificates. It turns TLS on.
    pub tls_ca: Option<PathBuf>,
    /// A PEM file of this client's certificate chain, for nodes that require one.
    pub tls_cert: Option<PathBuf>,
    /// A PEM file of that certificate's key, unless it is in the same file.
    pub tls_key: Option<PathBuf>,
    /// The only datacenter to send requests to.
    pub datacenter: Option<String>,
    /// The consistency level. The default is `local_quorum` with a datacenter, and otherwise `quorum`.
    pub consistency: Option<Consistency>,
}

impl Settings {
    /// Without a datacenter any node may coordinate, and two local quorums need not intersect.
    pub(crate) fn get_consistency_levels(&self) -> (Level, SerialConsistency) {
        let default = if self.datacenter.is_some() { Level::LocalQuorum } else { Level::Quorum };
        match self.consistency.map_or(default, Level::from) {
            local @ (Level::LocalOne | Level::LocalQuorum) => (local, SerialConsistency::LocalSerial),
            global => (global, SerialConsistency::Serial),
        }
    }
}

/// A password, which `Debug` hides.
#[derive(Clone, PartialEq, Eq)]
pub struct Password(pub(crate) String);

impl From<String> for Password {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl FromStr for Password {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// A consistency level, parsed case-insensitively from its CQL name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Consistency(Level);

const LEVELS: [(&str, Level); 8] = [
    ("one", Level::One),
    ("two", Level::Two),
    ("three", Level::Three),
    ("quorum", Level::Quorum),
    ("all", Level::All),
    ("local_one", Level::LocalOne),
    ("local_quorum", Level::LocalQuorum),
    ("each_quorum", Level::EachQuorum),
];

/// A string that is not a consistency level.
#[derive(Debug, thiserror::Error)]
#[error("not a consistency level: use one of {}", LEVELS.map(|(name, _)| name).join(", "))]
pub struct UnknownConsistency;

impl FromStr for Consistency {
    type Err = UnknownConsistency;

    fn from_str(text: &str) -> Result<Self, UnknownConsistency> {
        let text = text.replace('-', "_");
        let level = LEVELS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
        level.map(|&(_, level)| Self(level)).ok_or(UnknownConsistency)
    }
}

impl From<Consistency> for Level {
    fn from(consistency: Consistency) -> Self {
        consistency.0
    }
}
