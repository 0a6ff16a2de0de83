//! Messages that compress as English does: short runs of words, from random offsets in Debian's `fortunes`.
//!
//! No available text has millions of distinct messages, and repeated text would overstate a store's compression ratio.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use fastrand::Rng;
use tempfile::NamedTempFile;

use crate::tools::{self, FORTUNES};

const SOURCE_FILES: &str = "art computers cookie definitions education food humorists law literature love \
                            miscellaneous people politics science songs-poems sports wisdom work";
/// Runs are appended until a message reaches a random length in this range, which averages 80 bytes per message.
const MIN_LENGTH_RANGE: std::ops::Range<usize> = 1..132;
const WORDS_PER_RUN: std::ops::RangeInclusive<usize> = 2..=6;
/// Far more text than any compressor's window holds.
const FILE_LINE_COUNT: usize = 200_000;

/// Source text with no character that needs escaping in JSON or in PostgreSQL's COPY format.
pub(crate) struct Corpus {
    text: String,
    /// The byte offset of each word in `text`, followed by the length of `text`.
    word_offsets: Vec<usize>,
}

impl Corpus {
    pub(crate) fn load() -> Result<Self> {
        tools::require(&[FORTUNES])?;
        let mut corpus = Self { text: String::new(), word_offsets: vec![0] };
        for name in SOURCE_FILES.split(' ') {
            let file = fs::read_to_string(Path::new(FORTUNES.program).with_file_name(name))?.replace(['"', '\\'], "");
            for word in file.split_ascii_whitespace().filter(|&word| word != "%" && !word.contains(char::is_control)) {
                corpus.text.extend([word, " "]);
                corpus.word_offsets.push(corpus.text.len());
            }
        }
        Ok(corpus)
    }

    pub(crate) fn generate_message(&self, random: &mut Rng) -> String {
        let mut message = String::with_capacity(2 * MIN_LENGTH_RANGE.end);
        let min_length = random.usize(MIN_LENGTH_RANGE);
        while message.len() < min_length {
            let word_count = random.usize(WORDS_PER_RUN);
            let first = random.usize(..self.word_offsets.len() - word_count);
            message += &self.text[self.word_offsets[first]..self.word_offsets[first + word_count]];
        }
        message.pop();
        message
    }

    /// Writes one message per line to a temporary file, for `throng bench --text`.
    pub(crate) fn write_file(&self) -> Result<NamedTempFile> {
        let mut file = NamedTempFile::new()?;
        let mut random = Rng::with_seed(1);
        file.write_all(
            (0..FILE_LINE_COUNT).map(|_| self.generate_message(&mut random) + "\n").collect::<String>().as_bytes(),
        )?;
        Ok(file)
    }
}
