//! Validates the records of every format's reader, and passes them to the sink.

use std::{io, ops::ControlFlow};

use throng_model::{
    ChannelId, Emoji, ExportStart, MessageRecord, Metadata, ReactionsRecord, Record, Timestamp, UserId,
    limits::BATCH_ITEMS,
};

use crate::{Skip, SkipReason, SourceLocation, members::DeferredMembers, object::Object};

/// Receives the output of [`read`](crate::read).
pub trait Sink {
    /// Receives a valid `record`. Records must be imported in this order. Return `Break` to stop reading.
    fn write_record(&mut self, record: Record, location: &SourceLocation) -> ControlFlow<()>;

    /// Sets the export that the following records belong to, if any. A server accepts an export's future dates only
    /// after an `export` line in the same request.
    fn set_export(&mut self, _export: Option<ExportStart>) {}

    /// Receives a report of omitted input.
    fn report_skip(&mut self, skip: Skip);
}

/// Why a file is not read to its end.
pub(crate) enum ReadError {
    /// The sink returned `Break`. No further file is read.
    Stopped,
    /// The file is invalid. Other files are still read.
    InvalidFile { line: Option<u64>, detail: String },
}

impl ReadError {
    pub(crate) fn at_line(line: u64, detail: impl Into<String>) -> Self {
        Self::InvalidFile { line: Some(line), detail: detail.into() }
    }

    pub(crate) fn for_file(detail: impl Into<String>) -> Self {
        Self::InvalidFile { line: None, detail: detail.into() }
    }

    pub(crate) fn from_temp_file_error(error: io::Error) -> Self {
        Self::for_file(format!("cannot use a temporary file ({error}); set TMPDIR to a directory with free space"))
    }

    pub(crate) fn from_io_error(line: Option<u64>, error: &io::Error) -> Self {
        let detail = match error.kind() {
            io::ErrorKind::UnexpectedEof => format!("the file is truncated ({error}); copy or export it again"),
            _ => format!("cannot be read: {error}"),
        };
        Self::InvalidFile { line, detail }
    }
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::from_io_error(None, &error)
    }
}

/// One emoji on an imported message. `count` may exceed the number of listed `users`.
pub(crate) struct Reaction {
    pub(crate) emoji: Emoji,
    pub(crate) users: Vec<UserId>,
    pub(crate) count: Option<u32>,
}

pub(crate) struct Output<'a> {
    sink: &'a mut dyn Sink,
    members: DeferredMembers,
    is_export: bool,
}

impl<'a> Output<'a> {
    pub(crate) fn new(sink: &'a mut dyn Sink) -> Self {
        Self { sink, members: DeferredMembers::new(), is_export: false }
    }

    pub(crate) fn set_export(&mut self, export: Option<ExportStart>) {
        self.is_export = export.is_some();
        self.sink.set_export(export);
    }

    /// Passes `record` to the sink if it is valid, and returns whether it was.
    pub(crate) fn write_record(&mut self, record: Record, location: &SourceLocation) -> Result<bool, ReadError> {
        let validation = if self.is_export { record.validate_exported() } else { record.validate(Timestamp::now()) };
        if let Err(error) = validation {
            self.report_skip(SkipReason::InvalidRecord, location, error.detail);
            return Ok(false);
        }
        if self.sink.write_record(record, location).is_break() { Err(ReadError::Stopped) } else { Ok(true) }
    }

    /// Emits `message`, which must have an id, and then its `reactions`.
    pub(crate) fn write_message(
        &mut self,
        message: MessageRecord,
        reactions: Vec<Reaction>,
        location: &SourceLocation,
    ) -> Result<(), ReadError> {
        let (channel_id, message_id) =
            (message.channel_id.clone(), message.id.expect("Slack and Discord messages have ids"));
        if !self.write_record(Record::Message(message), location)? {
            return Ok(());
        }
        for Reaction { emoji, users, count } in reactions {
            let count = count.filter(|&count| count as usize > users.len());
            for user_ids in users.chunks(BATCH_ITEMS).map(<[_]>::to_vec).chain(users.is_empty().then(Vec::new)) {
                let (channel_id, emoji) = (channel_id.clone(), emoji.clone());
                let reactions = ReactionsRecord { channel_id, message_id, emoji, user_ids, count };
                self.write_record(Record::Reactions(reactions), location)?;
            }
        }
        Ok(())
    }

    /// Converts `fields` to metadata. Drops the largest fields until it is within the limits, so that the message is
    /// kept.
    pub(crate) fn build_metadata(&mut self, mut fields: Object, location: &SourceLocation) -> Metadata {
        loop {
            match Metadata::from_value(&fields).and_then(|metadata| metadata.validate().map(|()| metadata)) {
                Ok(metadata) => return metadata,
                Err(error) => {
                    let name = fields.remove_largest().expect("an empty object is valid");
                    self.report_skip(
                        SkipReason::InvalidField,
                        location,
                        format!("`{name}` exceeds the metadata limits: {error}"),
                    );
                }
            }
        }
    }

    /// Returns the value of an optional `field`, or reports its error and returns the default.
    pub(crate) fn unwrap_or_skip<T: Default>(
        &mut self,
        field: throng_model::Result<T>,
        location: &SourceLocation,
    ) -> T {
        field.unwrap_or_else(|error| {
            self.report_skip(SkipReason::InvalidField, location, error.detail);
            T::default()
        })
    }

    /// Adds a member who has read every message. The record is emitted after the messages of all files.
    pub(crate) fn defer_member(
        &mut self,
        channel: &ChannelId,
        user: &UserId,
        location: &SourceLocation,
    ) -> Result<(), ReadError> {
        self.members.defer(channel, user, location).map_err(ReadError::from_temp_file_error)
    }

    pub(crate) fn report_skip(&mut self, reason: SkipReason, location: &SourceLocation, detail: impl Into<String>) {
        self.sink.report_skip(Skip { reason, location: location.clone(), detail: detail.into() });
    }

    /// Reports the error in `result` if it is confined to `file`. Returns `Err` only if reading must stop.
    pub(crate) fn report_file_error(
        &mut self,
        file: &SourceLocation,
        result: Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let Err(ReadError::InvalidFile { line, detail }) = result else { return result };
        self.report_skip(SkipReason::InvalidFile, &SourceLocation { line, ..file.clone() }, detail);
        Ok(())
    }

    pub(crate) fn flush_members(&mut self) -> Result<(), ReadError> {
        for deferred in std::mem::replace(&mut self.members, DeferredMembers::new())
            .into_records()
            .map_err(ReadError::from_temp_file_error)?
        {
            let (member, location) = deferred.map_err(ReadError::from_temp_file_error)?;
            self.write_record(Record::Member(member), &location)?;
        }
        Ok(())
    }
}
