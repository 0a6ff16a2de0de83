//! A deterministic message history, identical for every store that loads it.

use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::corpus::Corpus;

/// A snowflake id from 2022.
const FIRST_ID: u64 = 10_u64.pow(18);
/// Each message of a channel has a random timestamp within its own interval of this length.
const MESSAGE_INTERVAL_MILLIS: u64 = 30_000;
const AUTHOR_COUNT: u64 = 10_000;
const AUTHORS_PER_CHANNEL: u64 = 100;

/// Channel ids are 0, 1 and so on. Messages are generated in channel order, the best case for PostgreSQL's heap.
#[derive(Clone, Copy)]
pub(crate) struct Dataset {
    pub(crate) channels: u64,
    pub(crate) messages_per_channel: u64,
}

pub(crate) struct Message {
    pub(crate) channel: u64,
    pub(crate) id: u64,
    pub(crate) author: u64,
    pub(crate) content: String,
}

impl Dataset {
    /// Creates channels of 3,000 messages each, or 1,000 larger channels if that would exceed 1,000.
    pub(crate) fn with_message_count(messages: u64) -> Self {
        let channels = (messages / 3_000).clamp(1, 1_000);
        Self { channels, messages_per_channel: messages / channels }
    }

    pub(crate) fn count_messages(self) -> f64 {
        (self.channels * self.messages_per_channel) as f64
    }

    /// Returns the range that contains every message id.
    pub(crate) fn get_id_range(self) -> Range<u64> {
        FIRST_ID..FIRST_ID + ((self.messages_per_channel * MESSAGE_INTERVAL_MILLIS) << 22)
    }

    pub(crate) fn generate_messages(self, corpus: &Corpus) -> impl Iterator<Item = Message> {
        let mut random = Rng::with_seed(0);
        (0..self.channels * self.messages_per_channel).map(move |index| {
            let channel = index / self.messages_per_channel;
            let index_in_channel = index % self.messages_per_channel;
            let id =
                FIRST_ID + ((index_in_channel * MESSAGE_INTERVAL_MILLIS + random.u64(..MESSAGE_INTERVAL_MILLIS)) << 22);
            let author = (channel * AUTHORS_PER_CHANNEL + random.u64(..AUTHORS_PER_CHANNEL)) % AUTHOR_COUNT;
            Message { channel, id, author: generate_user_id(author), content: corpus.generate_message(&mut random) }
        })
    }

    /// Writes the messages in Throng's import format.
    pub(crate) fn write_import_lines(self, corpus: &Corpus, output: &mut dyn Write) -> io::Result<()> {
        self.generate_messages(corpus).try_for_each(|Message { channel, id, author, content }| {
            writeln!(
                output,
                r#"{{"type":"message","channel_id":"{channel}","id":"{id}","author_id":"{author}","content":"{content}"}}"#
            )
        })
    }
}

/// Returns a deterministic id for `user`, with as many digits as a Discord id.
fn generate_user_id(user: u64) -> u64 {
    Rng::with_seed(user).u64(FIRST_ID / 10..FIRST_ID)
}

/// Runs `loader`, with the output of `write` as its standard input.
pub(crate) fn pipe_into(loader: &mut Command, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let log = tempfile::NamedTempFile::new()?;
    let mut child = loader.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log.reopen()?).spawn()?;
    let mut input = BufWriter::with_capacity(1 << 16, child.stdin.take().expect("stdin is piped"));
    let written = write(&mut input).and_then(|()| input.flush());
    drop(input);
    ensure!(child.wait()?.success(), "{loader:?} failed:\n{}", std::fs::read_to_string(log)?);
    Ok(written?)
}
