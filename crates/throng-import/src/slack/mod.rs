//! Slack's export format: lists of users and channels, and a directory for each channel with a file for each day.
//!
//! `workspace` reads the lists, and `message` one message.

mod message;
mod workspace;

use std::ops::Bound;

use self::workspace::Workspace;
use crate::{
    SkipReason, SourceLocation,
    archive::{Entry, ExportArchive, Listing},
    document::Document,
    object::Object,
    output::{Output, ReadError},
    single_file::read_if_history,
};

/// The files that list channels, each with the `kind` of its channels.
const CHANNEL_LISTS: [(&str, &str); 4] =
    [("channels.json", "public"), ("groups.json", "private"), ("dms.json", "direct"), ("mpims.json", "group_direct")];
const USER_LISTS: [&str; 2] = ["users.json", "org_users.json"];

/// Whether a directory that contains `files` is the root of an export.
pub(crate) fn is_root(files: &[Entry]) -> bool {
    files.iter().any(|file| get_channel_kind(file).is_some())
}

/// Whether [`read`] of `root` handles the files in `directory`.
pub(crate) fn is_handled_directory(root: &str, directory: &str) -> bool {
    directory.strip_prefix(root).is_some_and(|relative_path| relative_path.matches('/').count() <= 1)
}

pub(crate) fn read(
    archive: &mut ExportArchive,
    listing: &Listing,
    root: &str,
    output: &mut Output,
) -> Result<(), ReadError> {
    let mut workspace = Workspace::default();
    for file in &listing[root] {
        if let Some(kind) = get_channel_kind(file) {
            read_list(archive, root, file, output, |fields, location, output| {
                workspace.add_channel(kind, fields, location, output)
            })?;
        } else if USER_LISTS.iter().any(|list| list.eq_ignore_ascii_case(&file.name)) {
            read_list(archive, root, file, output, |fields, location, output| {
                output.unwrap_or_skip(workspace.add_user(&fields), location);
                Ok(())
            })?;
        } else {
            read_if_history(archive, root, file, output)?;
        }
    }

    let subdirectories = listing.range::<str, _>((Bound::Excluded(root), Bound::Unbounded));
    for (directory, files) in
        subdirectories.filter(|(directory, files)| is_handled_directory(root, directory) && !is_root(files))
    {
        let (days, others): (Vec<_>, Vec<_>) = files.iter().partition(|file| is_day_file(file));
        others.into_iter().for_each(|file| skip_non_history_file(archive, directory, file, output));
        let Some(channel) = workspace.find_channel(directory[root.len()..].trim_end_matches('/')) else {
            if !days.is_empty() {
                days.into_iter().for_each(|day| archive.skip_entry(day));
                let detail =
                    "no channel has this name; rename the directory to its channel's name or id in channels.json";
                output.report_skip(SkipReason::UnknownChannel, &archive.get_location(directory, ""), detail);
            }
            continue;
        };
        for day in days {
            read_list(archive, directory, day, output, |fields, location, output| {
                message::read(&workspace, channel, fields, location, output)
            })?;
        }
    }
    Ok(())
}

/// Reads a file that is one array of objects, as every file of an export is.
fn read_list(
    archive: &mut ExportArchive,
    directory: &str,
    file: &Entry,
    output: &mut Output,
    visit: impl FnMut(Object, &SourceLocation, &mut Output) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    let location = archive.get_location(directory, &file.name);
    let result = archive.open(directory, file).map_err(ReadError::from).and_then(|text| {
        let mut document = Document::new(text);
        document.read_objects(&location, output, visit)?;
        document.read_to_end()
    });
    output.report_file_error(&location, result)
}

fn skip_non_history_file(archive: &ExportArchive, directory: &str, file: &Entry, output: &mut Output) {
    archive.skip_entry(file);
    output.report_skip(SkipReason::NotHistory, &archive.get_location(directory, &file.name), "");
}

fn get_channel_kind(file: &Entry) -> Option<&'static str> {
    CHANNEL_LISTS.iter().find(|(list, _)| list.eq_ignore_ascii_case(&file.name)).map(|&(_, kind)| kind)
}

/// The date is not used, so any date format is accepted.
fn is_day_file(file: &Entry) -> bool {
    file.name.starts_with(|c: char| c.is_ascii_digit()) && file.has_extension(&["json"])
}
