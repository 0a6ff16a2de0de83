//! Throng's JSON Lines format: one record per line.

use std::io::{self, BufRead, BufReader, Read};

use throng_model::{Error, Record, limits::BODY_BYTES};

use crate::{
    SkipReason, SourceLocation,
    output::{Output, ReadError},
};

pub(crate) fn read(text: impl Read, file: &SourceLocation, output: &mut Output) -> Result<(), ReadError> {
    let result = read_records(text, file, output);
    // A truncated export has no `end` record, and ends with its file.
    output.set_export(None);
    result
}

/// A line between an export's `export` and `end` records counts towards the total that `end` states.
fn read_records(text: impl Read, file: &SourceLocation, output: &mut Output) -> Result<(), ReadError> {
    let mut text = BufReader::with_capacity(256 << 10, text);
    let mut line = Vec::new();
    let mut export_record_count = None;
    let mut line_number = 0;
    while read_line(&mut text, &mut line).map_err(|error| ReadError::from_io_error(Some(line_number + 1), &error))? {
        line_number += 1;
        if line.len() <= BODY_BYTES && line.trim_ascii().is_empty() {
            continue;
        }
        let location = file.at_line(line_number);
        let preceding_count = export_record_count;
        export_record_count = export_record_count.map(|records| records + 1);
        match parse_line(&line) {
            Ok(Record::Export(start)) => {
                if preceding_count.is_some() {
                    output.report_skip(SkipReason::InvalidFile, &location, TRUNCATED_EXPORT);
                }
                export_record_count = Some(0);
                output.set_export(Some(start));
            }
            Ok(Record::End(end)) => {
                if let Some(actual) = preceding_count.filter(|&actual| actual != end.records) {
                    let detail = format!("the export was written with {} records, and has {actual}", end.records);
                    output.report_skip(SkipReason::InvalidFile, &location, detail);
                }
                export_record_count = None;
                output.set_export(None);
            }
            Ok(record) => drop(output.write_record(record, &location)?),
            Err(error) => output.report_skip(
                SkipReason::InvalidRecord,
                &location,
                error.detail.replace(" line 1 column ", " column "),
            ),
        }
    }
    export_record_count.map_or(Ok(()), |_| Err(ReadError::at_line(line_number, TRUNCATED_EXPORT)))
}

const TRUNCATED_EXPORT: &str = "the export is truncated: it has no `end` record; copy or export it again";

/// Reads at most `BODY_BYTES + 1` bytes of a line and discards the rest. Returns `false` at the end of the file.
fn read_line(text: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    text.take(BODY_BYTES as u64 + 1).read_until(b'\n', line)?;
    if line.len() > BODY_BYTES && !line.ends_with(b"\n") {
        text.skip_until(b'\n')?;
    }
    Ok(!line.is_empty())
}

fn parse_line(line: &[u8]) -> throng_model::Result<Record> {
    if line.len() > BODY_BYTES {
        return Err(Error::limit(format!("the line is longer than {} MiB; write one record a line", BODY_BYTES >> 20)));
    }
    Record::parse(line.trim_ascii_end())
}
