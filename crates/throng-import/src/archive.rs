//! Lists and opens the files of a directory or a ZIP archive through one interface.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    path::Path,
};

use compact_str::CompactString;
use walkdir::WalkDir;
use zip::{
    ZipReadOptions,
    read::{Config, read_zipfile_from_stream_with_options},
    unstable::read::ZipIterable,
};

use crate::{Progress, SourceLocation, text};

/// The files of each directory, sorted by name. A directory's path has a `/` after each component, so the root's path
/// is empty.
pub(crate) type Listing = BTreeMap<String, Vec<Entry>>;

/// One file. It is small because a Slack export has a file for each day of each channel, possibly a million.
pub(crate) struct Entry {
    pub(crate) name: CompactString,
    pub(crate) bytes: u64,
    zip_location: ZipLocation,
}

#[derive(Default)]
struct ZipLocation {
    offset: u64,
    bytes: u64,
    crc: u32,
}

pub(crate) struct ExportArchive<'a> {
    path: &'a Path,
    zip: Option<BufReader<File>>,
    progress: &'a Progress,
}

impl<'a> ExportArchive<'a> {
    pub(crate) fn from_directory(path: &'a Path, progress: &'a Progress) -> io::Result<(Self, Listing)> {
        let mut listing = Listing::new();
        let is_visible = |directory_entry: &walkdir::DirEntry| {
            directory_entry.depth() == 0 || !is_hidden(&directory_entry.file_name().to_string_lossy())
        };
        for directory_entry in WalkDir::new(path).follow_links(true).into_iter().filter_entry(is_visible) {
            let directory_entry = directory_entry?;
            if directory_entry.file_type().is_file() {
                let relative_path = directory_entry.path().strip_prefix(path).expect("every entry is under the root");
                let components: Vec<_> = relative_path.iter().map(|component| component.to_string_lossy()).collect();
                add_entry(
                    &mut listing,
                    &components.join("/"),
                    directory_entry.metadata()?.len(),
                    ZipLocation::default(),
                );
            }
        }
        Ok(Self { path, zip: None, progress }.finish_listing(listing))
    }

    pub(crate) fn from_zip(path: &'a Path, file: File, progress: &'a Progress) -> io::Result<(Self, Listing)> {
        let mut listing = Listing::new();
        let mut zip = BufReader::new(file);
        for entry in ZipIterable::try_new(&mut zip, Config::default())?.files()? {
            let entry = entry?;
            // Older Windows tools write backslashes.
            let name = entry.name()?.replace('\\', "/");
            if entry.is_file() && !name.split('/').any(is_hidden) {
                let zip_location =
                    ZipLocation { offset: entry.header_start(), bytes: entry.compressed_size(), crc: entry.crc32() };
                add_entry(&mut listing, &name, entry.size(), zip_location);
            }
        }
        Ok(Self { path, zip: Some(zip), progress }.finish_listing(listing))
    }

    fn finish_listing(self, mut listing: Listing) -> (Self, Listing) {
        for entries in listing.values_mut() {
            entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            entries.shrink_to_fit();
        }
        self.progress
            .start_path(&self.path.to_string_lossy(), listing.values().flatten().map(|entry| entry.bytes).sum());
        (self, listing)
    }

    pub(crate) fn get_location(&self, directory: &str, name: &str) -> SourceLocation {
        SourceLocation::for_file(&self.path.join(directory).join(name).to_string_lossy())
    }

    pub(crate) fn open(&mut self, directory: &str, entry: &Entry) -> io::Result<impl Read + use<'_, 'a>> {
        let file: Box<dyn Read> = match &mut self.zip {
            None => Box::new(File::open(self.path.join(directory).join(&entry.name))?),
            Some(zip) => {
                zip.seek(SeekFrom::Start(entry.zip_location.offset))?;
                // A ZIP that was written as a stream has these values only in its central directory.
                let options = ZipReadOptions::new()
                    .override_compressed_size(entry.zip_location.bytes)
                    .override_uncompressed_size(entry.bytes)
                    .override_crc(entry.zip_location.crc);
                Box::new(read_zipfile_from_stream_with_options(zip, options)?.ok_or(io::ErrorKind::InvalidData)?)
            }
        };
        text::decode(self.progress.wrap_reader(file))
    }

    /// Advances the progress past a file that will not be opened.
    pub(crate) fn skip_entry(&self, entry: &Entry) {
        self.progress.advance(entry.bytes);
    }
}

impl Entry {
    pub(crate) fn has_extension(&self, extensions: &[&str]) -> bool {
        let extension = self.name.rsplit_once('.').unwrap_or_default().1;
        extensions.iter().any(|known| known.eq_ignore_ascii_case(extension))
    }
}

fn add_entry(listing: &mut Listing, path: &str, bytes: u64, zip_location: ZipLocation) {
    let (directory, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    listing.entry(directory.into()).or_default().push(Entry { name: name.into(), bytes, zip_location });
}

/// Whether `name` is a hidden file or an operating system's metadata directory.
fn is_hidden(name: &str) -> bool {
    name == "__MACOSX" || (name.starts_with('.') && name != ".")
}
