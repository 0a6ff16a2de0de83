//! Reads each input path: standard input, a file, a directory or a ZIP archive.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use crate::{
    Progress, Sink, SkipReason, SourceLocation,
    archive::{ExportArchive, Listing},
    output::{Output, ReadError},
    single_file::read_text,
    slack, text,
};

/// In a directory, a file with one of these extensions must contain history, or it is reported as invalid.
const HISTORY_EXTENSIONS: &[&str] = &["json", "jsonl", "ndjson", "gz", "zst", "zip"];

/// Reads each of `paths` into `sink`. Blocks until all are read, or until `sink` returns `Break`.
///
/// A path is a file, a directory, a ZIP archive, or `-` for standard input. An error in one file is reported to `sink`
/// and ends only that file. Slack and Discord members are emitted last, after all messages.
pub fn read(paths: &[impl AsRef<Path>], progress: &Progress, sink: &mut dyn Sink) {
    let mut output = Output::new(sink);
    for path in paths {
        let location = SourceLocation::for_file(&path.as_ref().to_string_lossy());
        let result = read_path(path.as_ref(), &location, progress, &mut output);
        if output.report_file_error(&location, result).is_err() {
            return;
        }
    }
    let result = output.flush_members();
    // This is the last step, so a request to stop has no effect.
    let _ = output.report_file_error(&SourceLocation::for_file("the list of members"), result);
}

fn read_path(
    path: &Path,
    location: &SourceLocation,
    progress: &Progress,
    output: &mut Output,
) -> Result<(), ReadError> {
    if path == "-" {
        progress.start_path("standard input", 0);
        return read_text(text::decode(io::stdin().lock())?, location, output);
    }
    if path.is_dir() {
        return read_archive(ExportArchive::from_directory(path, progress)?, output);
    }
    let mut file = File::open(path)?;
    let mut magic = Vec::new();
    file.by_ref().take(2).read_to_end(&mut magic)?;
    if magic == b"PK" {
        let new_corruption_error =
            |error| ReadError::for_file(format!("the ZIP is corrupt or truncated ({error}); download it again"));
        return read_archive(ExportArchive::from_zip(path, file, progress).map_err(new_corruption_error)?, output);
    }
    progress.start_path(&location.file, file.metadata()?.len());
    read_text(text::decode(progress.wrap_reader(magic.chain(file)))?, location, output)
}

fn read_archive((mut archive, listing): (ExportArchive, Listing), output: &mut Output) -> Result<(), ReadError> {
    let slack_roots: Vec<_> = listing.iter().filter(|(_, files)| slack::is_root(files)).map(|(root, _)| root).collect();
    for root in &slack_roots {
        slack::read(&mut archive, &listing, root, output)?;
    }
    let mut has_history = !slack_roots.is_empty();
    for (directory, entries) in &listing {
        if slack_roots.iter().any(|root| slack::is_handled_directory(root, directory)) {
            continue;
        }
        // Uploaded attachments are never history, whatever their content.
        let is_upload_directory =
            slack_roots.iter().any(|root| directory.starts_with(*root)) || directory.contains("_Files/");
        for entry in entries {
            let location = archive.get_location(directory, &entry.name);
            if is_upload_directory || !entry.has_extension(HISTORY_EXTENSIONS) {
                archive.skip_entry(entry);
                output.report_skip(SkipReason::NotHistory, &location, "");
                continue;
            }
            has_history = true;
            let result = archive
                .open(directory, entry)
                .map_err(ReadError::from)
                .and_then(|text| read_text(text, &location, output));
            output.report_file_error(&location, result)?;
        }
    }
    if has_history {
        Ok(())
    } else {
        Err(ReadError::for_file("it contains no Slack export and no .json or .jsonl file"))
    }
}
