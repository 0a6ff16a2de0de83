//! The message contents of a run.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// A message of typical length.
const DEFAULT_CONTENT: &str = "The build is green again, so I will tag the release once the docs have been read.";

/// Each is a JSON string, with its quotes.
pub(super) struct Corpus(Vec<String>);

impl Corpus {
    /// The lines of a file that are not blank, or else one sentence.
    pub(super) fn read(file: Option<&Path>) -> Result<Self> {
        let read = |path: &Path| fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()));
        let text = file.map_or(Ok(DEFAULT_CONTENT.into()), read)?;
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        let texts: Vec<_> = lines.map(|line| Value::from(line).to_string()).collect();
        ensure!(!texts.is_empty(), "the --text file is empty; it needs one message per line");
        Ok(Self(texts))
    }

    pub(super) fn choose_content(&self) -> &str {
        &self.0[fastrand::usize(..self.0.len())]
    }
}
