//! Detects the format of one file, and passes the file to that format's reader.

use std::io::Read;

use crate::{
    SkipReason, SourceLocation,
    archive::{Entry, ExportArchive},
    discord, lines,
    output::{Output, ReadError},
    text::{self, Format},
};

pub(crate) fn read_text(text: impl Read, location: &SourceLocation, output: &mut Output) -> Result<(), ReadError> {
    read_detected_format(text::detect_format(text)?, location, output)
}

/// Reads an unlisted file in the root of a Slack export. Many such files are JSON and contain no history.
pub(crate) fn read_if_history(
    archive: &mut ExportArchive,
    directory: &str,
    file: &Entry,
    output: &mut Output,
) -> Result<(), ReadError> {
    let location = archive.get_location(directory, &file.name);
    let Ok(detected) = archive.open(directory, file).map_err(ReadError::from).and_then(text::detect_format) else {
        output.report_skip(SkipReason::NotHistory, &location, "");
        return Ok(());
    };
    let result = read_detected_format(detected, &location, output);
    output.report_file_error(&location, result)
}

fn read_detected_format(
    detected: (Format, impl Read),
    location: &SourceLocation,
    output: &mut Output,
) -> Result<(), ReadError> {
    match detected {
        (Format::Lines, text) => lines::read(text, location, output),
        (Format::Discord, text) => discord::read(text, location, output),
    }
}
