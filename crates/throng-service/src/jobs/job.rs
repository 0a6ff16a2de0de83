//! A background job and its stored row.

use serde::{Serialize, de::DeserializeOwned};
use throng_cluster::Slot;
use throng_store::{Key, WriteBatch};

use crate::schema::JobRow;

/// The partitions of the job table. There are few, so that a node finds its jobs in few reads.
pub(super) const SHARD_COUNT: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum JobKind {
    Purge,
    Erasure,
}

impl JobKind {
    pub(super) const ALL: [Self; 2] = [Self::Purge, Self::Erasure];

    /// The value of the `kind` column.
    pub(super) fn stored_name(self) -> &'static str {
        match self {
            Self::Purge => "purge",
            Self::Erasure => "erasure",
        }
    }
}

#[derive(Clone)]
pub(super) struct Job {
    pub kind: JobKind,
    /// The id of the channel to purge or of the user to erase.
    pub subject: String,
    /// The generation to purge, or the timestamp of the erasure request.
    pub serial: u64,
    /// The JSON of the kind's checkpoint type, or empty for the initial checkpoint.
    pub checkpoint: String,
}

/// Returns the partition of the job table for the subjects in `slot`.
pub(super) fn get_shard(slot: Slot) -> u64 {
    slot.index() as u64 % SHARD_COUNT
}

impl Job {
    pub(super) fn new(kind: JobKind, subject: &str, serial: u64) -> Self {
        Self { kind, subject: subject.into(), serial, checkpoint: String::new() }
    }

    fn get_shard(&self) -> u64 {
        get_shard(Slot::from_key(&self.subject))
    }

    pub(super) fn get_key(&self) -> Key {
        JobRow::key(self.get_shard(), self.kind.stored_name(), &self.subject, self.serial)
    }

    pub(super) fn put_row(&self, batch: &mut WriteBatch) {
        batch.put(&JobRow {
            shard: self.get_shard(),
            kind: self.kind.stored_name(),
            subject: &self.subject,
            serial: self.serial,
            progress: &self.checkpoint,
        });
    }

    /// Returns the initial checkpoint if the stored one is empty or invalid. Steps are idempotent, so a job can restart.
    pub(super) fn parse_checkpoint<C: DeserializeOwned + Default>(&self) -> C {
        if self.checkpoint.is_empty() {
            return C::default();
        }
        serde_json::from_str(&self.checkpoint).unwrap_or_else(|error| {
            let Self { kind, subject, serial, checkpoint } = self;
            let kind = kind.stored_name();
            tracing::warn!(%error, kind, subject, serial, checkpoint, "cannot parse job checkpoint; restarting the job");
            C::default()
        })
    }

    pub(super) fn set_checkpoint(&mut self, checkpoint: &impl Serialize) {
        self.checkpoint = serde_json::to_string(checkpoint).expect("a checkpoint is serializable as JSON");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_keep_their_stored_names() {
        assert_eq!(JobKind::ALL.map(JobKind::stored_name), ["purge", "erasure"]);
    }

    #[test]
    fn restarts_from_empty_or_invalid_checkpoint() {
        for (checkpoint, expected) in [("7", 7), ("", 0), ("{", 0)] {
            let job = Job { checkpoint: checkpoint.into(), ..Job::new(JobKind::Purge, "general", 1) };
            assert_eq!(job.parse_checkpoint::<u64>(), expected, "checkpoint {checkpoint:?}");
        }
    }
}
