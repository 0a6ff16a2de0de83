//! Defers member records. These members have read every message, so they must follow the last message of every file: a
//! channel can span many files, in any order.

use std::{
    collections::HashSet,
    io::{self, BufReader, BufWriter, Seek},
    sync::Arc,
};

use tempfile::SpooledTempFile;
use throng_model::{ChannelId, MemberRecord, UserId};

use crate::SourceLocation;

const IN_MEMORY_BYTES: usize = 4 << 20;
/// At this size the deduplication set is cleared. A duplicate member record is harmless.
const MAX_SEEN_MEMBERS: usize = 400_000;

type DeferredMember = (ChannelId, UserId, Arc<str>, Option<u64>);

pub(crate) struct DeferredMembers {
    seen: HashSet<(ChannelId, UserId)>,
    deferred: BufWriter<SpooledTempFile>,
}

impl DeferredMembers {
    pub(crate) fn new() -> Self {
        Self { seen: HashSet::new(), deferred: BufWriter::new(SpooledTempFile::new(IN_MEMORY_BYTES)) }
    }

    pub(crate) fn defer(&mut self, channel: &ChannelId, user: &UserId, location: &SourceLocation) -> io::Result<()> {
        if self.seen.len() == MAX_SEEN_MEMBERS {
            self.seen.clear();
        }
        if self.seen.insert((channel.clone(), user.clone())) {
            serde_json::to_writer(&mut self.deferred, &(channel, user, &location.file, location.line))?;
        }
        Ok(())
    }

    pub(crate) fn into_records(self) -> io::Result<impl Iterator<Item = io::Result<(MemberRecord, SourceLocation)>>> {
        let mut file = self.deferred.into_inner()?;
        file.rewind()?;
        Ok(serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter::<DeferredMember>().map(|deferred| {
            let (channel_id, user_id, file, line) = deferred?;
            Ok((MemberRecord { channel_id, user_id, last_read_id: None }, SourceLocation { file, line }))
        }))
    }
}
