use std::sync::Arc;

use throng_cluster::OwnershipEpoch;
use throng_model::{ChannelId, EventKind, Result};
use throng_store::WriteBatch;

use crate::{
    channel::{
        command::ExclusiveCommand, header::ChannelHeader, reader::ChannelReader, service::ChannelService,
        writer::ChannelWriter,
    },
    events::ChangeEvent,
    history::OrphanedReactors,
};

/// The background job that removes the rows of a deleted generation.
pub(crate) trait PurgeJob: Send + Sync + 'static {
    /// Adds the job's record to `batch`, which ends `generation`.
    fn write_record(&mut self, batch: &mut WriteBatch, generation: u64, orphans: OrphanedReactors);

    /// Called once the record is committed.
    fn start(self);
}

impl ChannelService {
    /// Ends the channel's generation and starts `job`, if the channel is in use.
    pub(crate) async fn delete_channel(
        self: &Arc<Self>,
        ownership: &Arc<OwnershipEpoch>,
        channel_id: &ChannelId,
        job: impl PurgeJob,
    ) -> Result<()> {
        ChannelReader::new(self, ownership, channel_id).submit_exclusive(EndGeneration(job)).await
    }
}

struct EndGeneration<J>(J);

impl<J: PurgeJob> ExclusiveCommand for EndGeneration<J> {
    type Response = ();

    async fn execute(self, writer: &ChannelWriter<'_>) -> Result<()> {
        let Self(mut job) = self;
        if !writer.state().header.in_use {
            return Ok(());
        }
        let commit = writer.commit(writer.create_read_set(), |transaction| {
            transaction.events.push(ChangeEvent::Channel(EventKind::ChannelDeleted, transaction.to_channel()));
            let generation = transaction.header().generation;
            let next_header = ChannelHeader { generation: generation + 1, ..ChannelHeader::default() };
            let orphans = std::mem::replace(transaction.header_mut(), next_header).orphans;
            transaction.delta.unflushed = Default::default();
            job.write_record(&mut transaction.batch, generation, orphans);
            Ok(())
        });
        commit.await?;
        job.start();
        Ok(())
    }
}
