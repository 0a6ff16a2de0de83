//! Batches records into request bodies, and tracks the source location of each line.

use std::{mem::take, ops::ControlFlow, sync::Arc};

use parking_lot::Mutex;
use throng_import::{Sink, Skip, SourceLocation};
use throng_model::{ChannelId, ExportEnd, ExportStart, Record, Timestamp, limits::BODY_BYTES};
use tokio::sync::mpsc;

use super::stats::{ImportStats, RecordCounts};

/// A body is sent at either limit: large enough to amortize a sync, and small enough that a busy server stores it well
/// within its timeout.
const TARGET_BODY_BYTES: usize = 2 << 20;
const TARGET_LINE_COUNT: usize = 5_000;
/// No `export` or `end` line is longer.
const MAX_DELIMITER_BYTES: usize = 128;

/// One request.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) body: Vec<u8>,
    pub(super) locations: SourceLocations,
    pub(super) counts: RecordCounts,
}

impl Batch {
    /// Appends an `export` or `end` line, which is attributed to the `location` of the record after it.
    fn push_delimiter(&mut self, delimiter: &Record, location: &SourceLocation) {
        serde_json::to_writer(&mut self.body, delimiter).expect("a record is plain data");
        self.body.push(b'\n');
        self.locations.0.push(location.clone());
    }
}

/// The source location of each line of a body.
#[derive(Default)]
pub(super) struct SourceLocations(Vec<SourceLocation>);

impl SourceLocations {
    /// Splits the server's `line 7: detail` into that line's location and the detail.
    pub(super) fn parse_location<'a>(&self, text: &'a str) -> Option<(SourceLocation, &'a str)> {
        let (number, detail) = text.strip_prefix("line ")?.split_once(": ")?;
        Some((self.0.get(number.parse::<usize>().ok()?.checked_sub(1)?)?.clone(), detail))
    }

    /// The file or files that the body was read from.
    pub(super) fn get_file_range(&self) -> SourceLocation {
        let first = &self.0[0].file;
        let last = &self.0[self.0.len() - 1].file;
        SourceLocation {
            file: if first == last { first.clone() } else { format!("from {first} to {last}").into() },
            line: None,
        }
    }
}

pub(super) struct Batcher {
    batch: Batch,
    line: Vec<u8>,
    /// The channel and timestamp of the last line, if it was a message without an id.
    timestamp_key: Option<(ChannelId, Option<Timestamp>)>,
    /// The export that is being read.
    export: Option<ExportStart>,
    /// The number of lines after the `export` line of `batch`, until an `end` line follows it.
    exported_line_count: Option<u64>,
    sender: mpsc::Sender<Batch>,
    stats: Arc<Mutex<ImportStats>>,
}

impl Batcher {
    pub(super) fn new(sender: mpsc::Sender<Batch>, stats: Arc<Mutex<ImportStats>>) -> Self {
        Self {
            batch: Batch::default(),
            line: Vec::new(),
            timestamp_key: None,
            export: None,
            exported_line_count: None,
            sender,
            stats,
        }
    }

    pub(super) fn finish(mut self) {
        if !self.batch.body.is_empty() {
            // If the receiver has stopped, it reports its own error.
            let _ = self.send();
        }
    }

    fn send(&mut self) -> ControlFlow<()> {
        self.exported_line_count = None;
        self.sender.blocking_send(take(&mut self.batch)).map_or(ControlFlow::Break(()), ControlFlow::Continue)
    }
}

impl Sink for Batcher {
    fn write_record(&mut self, record: Record, location: &SourceLocation) -> ControlFlow<()> {
        self.line.clear();
        serde_json::to_writer(&mut self.line, &record).expect("a record is plain data");
        self.line.push(b'\n');

        let timestamp_key = match &record {
            Record::Message(message) if message.id.is_none() => Some((message.channel_id.clone(), message.created_at)),
            _ => None,
        };
        // Messages with one timestamp stay in one body while they fit, so that the server assigns their ids together.
        let has_same_timestamp = timestamp_key.is_some() && timestamp_key == self.timestamp_key;
        self.timestamp_key = timestamp_key;
        let Batch { body, locations, .. } = &self.batch;
        let is_full = body.len() >= TARGET_BODY_BYTES || locations.0.len() >= TARGET_LINE_COUNT;
        if (is_full && !has_same_timestamp) || body.len() + self.line.len() + MAX_DELIMITER_BYTES >= BODY_BYTES {
            self.send()?;
        }

        match (&self.export, self.exported_line_count) {
            (Some(start), None) => self.batch.push_delimiter(&Record::Export(start.clone()), location),
            (None, Some(records)) => self.batch.push_delimiter(&Record::End(ExportEnd { records }), location),
            _ => {}
        }
        self.exported_line_count = self.export.as_ref().map(|_| self.exported_line_count.unwrap_or_default() + 1);
        self.batch.body.extend_from_slice(&self.line);
        self.batch.locations.0.push(location.clone());
        self.batch.counts.add(&record);
        ControlFlow::Continue(())
    }

    fn set_export(&mut self, export: Option<ExportStart>) {
        self.export = export;
    }

    fn report_skip(&mut self, skip: Skip) {
        self.stats.lock().record_skip(skip);
    }
}
