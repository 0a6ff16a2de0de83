//! The input that an import omits, with its location and the reason.

use std::{
    fmt::{self, Write},
    sync::Arc,
};

/// A location in the input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLocation {
    /// The file's path. For a file in a ZIP, it starts with the ZIP's path.
    pub file: Arc<str>,
    /// The line number, from 1. `None` refers to the whole file.
    pub line: Option<u64>,
}

impl SourceLocation {
    pub(crate) fn for_file(name: &str) -> Self {
        Self { file: name.into(), line: None }
    }

    pub(crate) fn at_line(&self, line: u64) -> Self {
        Self { file: self.file.clone(), line: Some(line) }
    }
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_escaped(f, &self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ", line {line}"))
    }
}

/// Why input is omitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    /// A file is corrupt, truncated or in an unknown format. The records before the error were read.
    InvalidFile,
    /// A line, message or channel is malformed, or exceeds a limit.
    InvalidRecord,
    /// A directory of Slack messages matches no channel in the export.
    UnknownChannel,
    /// Part of a message or channel is malformed or too large. The rest was read.
    InvalidField,
    /// The server skipped a record because of its stored data. Only a sink reports this.
    Declined,
    /// An entry in Slack's log of edits and deletions. The export contains the messages' final state.
    ChangeLog,
    /// A file contains no history, such as an upload or an integration log.
    NotHistory,
}

impl SkipReason {
    /// Whether history is missing because of it.
    pub fn is_loss(self) -> bool {
        !matches!(self, Self::ChangeLog | Self::NotHistory)
    }
}

/// The heading of the skips with this reason.
impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::InvalidFile => "files that could not be read completely",
            Self::InvalidRecord => "records that are not valid",
            Self::UnknownChannel => "directories that match no channel",
            Self::InvalidField => "fields that could not be kept",
            Self::Declined => "records that the server did not store",
            Self::ChangeLog => "entries in Slack's log of edits and deletions",
            Self::NotHistory => "files that contain no history",
        })
    }
}

/// A report of omitted input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skip {
    /// The kind of cause.
    pub reason: SkipReason,
    /// The location of the omitted input.
    pub location: SourceLocation,
    /// The cause and its fix. Empty if `reason` is sufficient.
    pub detail: String,
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.location, if self.detail.is_empty() { "" } else { ": " })?;
        write_escaped(f, &self.detail)
    }
}

/// Escapes control characters, so that text from a file cannot control the terminal.
fn write_escaped(f: &mut fmt::Formatter, text: &str) -> fmt::Result {
    text.chars().try_for_each(|c| if c.is_control() { write!(f, "{}", c.escape_default()) } else { f.write_char(c) })
}
