//! Writes files, imports them, and collects the output.

use std::{fs, io::Write, ops::ControlFlow, path::Path};

use serde_json::Value;
use throng_import::{Progress, Sink, Skip, SkipReason, SourceLocation};
use throng_model::{MessageRecord, Record};
use zip::{ZipWriter, write::SimpleFileOptions};

pub(crate) type Files<'a> = [(&'a str, Vec<u8>)];

#[derive(Default)]
pub(crate) struct CollectingSink {
    pub(crate) records: Vec<Record>,
    pub(crate) locations: Vec<SourceLocation>,
    pub(crate) skips: Vec<Skip>,
}

impl Sink for CollectingSink {
    fn write_record(&mut self, record: Record, location: &SourceLocation) -> ControlFlow<()> {
        self.records.push(record);
        self.locations.push(location.clone());
        ControlFlow::Continue(())
    }

    fn report_skip(&mut self, skip: Skip) {
        self.skips.push(skip);
    }
}

impl CollectingSink {
    pub(crate) fn messages(&self) -> Vec<&MessageRecord> {
        let messages = self.records.iter().filter_map(|record| match record {
            Record::Message(message) => Some(message),
            _ => None,
        });
        messages.collect()
    }

    pub(crate) fn contents(&self) -> Vec<&str> {
        self.messages().into_iter().map(|message| &*message.content).collect()
    }

    pub(crate) fn json(&self) -> Vec<Value> {
        self.records.iter().map(|record| serde_json::to_value(record).unwrap()).collect()
    }

    /// Checks the reason and a substring of the message of each skip, in order.
    #[track_caller]
    pub(crate) fn assert_skips(&self, expected: &[(SkipReason, &str)]) {
        let matches = |(skip, (reason, substring)): (&Skip, &(SkipReason, &str))| {
            skip.reason == *reason && skip.to_string().contains(substring)
        };
        let all_match = self.skips.len() == expected.len() && self.skips.iter().zip(expected).all(matches);
        assert!(all_match, "expected {expected:#?}, found {:#?}", self.skips);
    }
}

pub(crate) fn read(paths: &[impl AsRef<Path>]) -> CollectingSink {
    let mut output = CollectingSink::default();
    throng_import::read(paths, &Progress::default(), &mut output);
    output
}

/// Reads a file named `history`, so that the format can be detected only from its content.
pub(crate) fn read_file(bytes: impl AsRef<[u8]>) -> CollectingSink {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("history");
    fs::write(&path, bytes).unwrap();
    read(&[path])
}

pub(crate) fn read_directory(files: &Files) -> CollectingSink {
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    read(&[directory.path()])
}

/// Written as a stream, as Slack's are: the sizes follow the data.
pub(crate) fn create_zip(files: &Files) -> Vec<u8> {
    let mut zip = ZipWriter::new_stream(Vec::new());
    for (name, bytes) in files {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub(crate) fn to_pretty_json(value: Value) -> Vec<u8> {
    serde_json::to_vec_pretty(&value).unwrap()
}
