//! The one task that changes a channel. The first command starts it, and it ends when the mailbox is empty.

use std::{panic::AssertUnwindSafe, sync::Arc};

use foldhash::HashSet;
use futures_util::FutureExt;
use throng_model::Result;

use super::{
    command::{AnyCommand, MAX_BATCH_MESSAGE_READS},
    mailbox::{Mailbox, QueuedCommand},
    read_set::ReadSet,
    service::{CachedChannel, ChannelService},
    transaction::get_max_batch_bytes,
    writer::ChannelWriter,
};
use crate::{cache::CacheEntry, history::WRITE_COPIES};

const MAX_BATCH_COMMANDS: usize = 2048;

pub(super) async fn run_writer(service: Arc<ChannelService>, entry: Arc<CacheEntry<CachedChannel>>) {
    let CachedChannel { shared: channel, mailbox } = &**entry;
    let writer = ChannelWriter::new(channel, &mailbox.batch);
    loop {
        let iteration = async {
            process_batch(&writer, mailbox).await;
            mailbox.finish_batch();
            writer.remove_orphans().await.unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot remove the reactors of a deleted message; retrying later");
                false
            })
        };
        // A panic fails its batch. The state may be partly changed, so it is loaded again.
        let may_have_orphans = AssertUnwindSafe(iteration).catch_unwind().await.unwrap_or_else(|_| {
            *writer.lock_state_mut() = None;
            false
        });
        let heap_bytes = writer.lock_state_mut().as_mut().map_or(0, |state| {
            state.reactors.trim(channel.context.max_reactors);
            state.heap_bytes()
        });
        let header_bytes = writer.lock_header_state_mut().as_ref().map_or(0, |state| state.heap_bytes());
        service.channels.set_heap_bytes(&entry, heap_bytes + header_bytes);
        service.cache_budget.evict_excess();
        if !may_have_orphans && mailbox.try_release_task() {
            return;
        }
    }
}

async fn process_batch(writer: &ChannelWriter<'_>, mailbox: &Mailbox<AnyCommand>) {
    if writer.channel.lock_state().is_none() && mailbox.has_only(AnyCommand::is_header_load) {
        return Box::pin(process_header_loads(writer, mailbox)).await;
    }
    // The commands stay queued during the load, where their callers can cancel them.
    if let Err(error) = writer.ensure_loaded().await {
        // Each later batch would fail in the same way, with a read of its own.
        return mailbox.take_batch(|_| true).into_iter().for_each(|queued| queued.command.fail(&error));
    }
    let mut commands = take_batch(writer, mailbox);
    if commands.is_empty() {
        return;
    }
    let read_set = match writer.read_with_timeout(load_read_set(writer, &commands)).await {
        Ok(read_set) => read_set,
        Err(error) => return commands.into_iter().for_each(|queued| queued.command.fail(&error)),
    };
    mailbox.discard_cancelled(&mut commands, AnyCommand::is_cancelled);
    if let Some(QueuedCommand { command: AnyCommand::Exclusive(command), reservation: _reservation, .. }) =
        commands.pop_if(|queued| matches!(queued.command, AnyCommand::Exclusive(_)))
    {
        return command.execute(writer).await;
    }

    let mut executed = Vec::with_capacity(commands.len());
    let mut reservations = Vec::with_capacity(commands.len());
    let commit = writer.commit(read_set, |transaction| {
        let mut commands = commands.into_iter().peekable();
        while !transaction.is_full()
            && let Some(QueuedCommand { command: AnyCommand::Batched(command), reservation, .. }) =
                commands.next_if(|queued| !transaction.read_set.is_deferred(queued.command.get_read_keys()))
        {
            executed.extend(command.execute(transaction));
            reservations.push(reservation);
        }
        if commands.len() > 0 {
            mailbox.requeue(commands);
        }
        Ok(())
    });
    let result = commit.await;
    executed.into_iter().for_each(|command| command.respond(result.clone()));
}

/// Loads only the header, and responds to all the readers that wait for it. Other commands stay queued.
async fn process_header_loads(writer: &ChannelWriter<'_>, mailbox: &Mailbox<AnyCommand>) {
    let result = writer.ensure_header_loaded().await;
    let (header_loads, other_commands): (Vec<_>, Vec<_>) =
        mailbox.take_batch(|_| true).into_iter().partition(|queued| queued.command.is_header_load());
    mailbox.requeue(other_commands.into_iter());
    header_loads.into_iter().for_each(|queued| queued.command.respond(result.clone()));
}

/// Takes either one exclusive command, or as many batched ones as fit.
fn take_batch(writer: &ChannelWriter, mailbox: &Mailbox<AnyCommand>) -> Vec<QueuedCommand<AnyCommand>> {
    let max_bytes = (1 + WRITE_COPIES) * get_max_batch_bytes(&writer.channel.context.memory);
    let mut command_count = 0;
    let mut bytes = 0;
    let mut message_ids = HashSet::default();
    mailbox.take_batch(|QueuedCommand { command, reservation, .. }| {
        command_count += 1;
        bytes += reservation.bytes();
        message_ids.extend(command.get_read_keys().message_ids.iter().copied());
        command_count <= MAX_BATCH_COMMANDS
            && bytes <= max_bytes
            && message_ids.len() <= MAX_BATCH_MESSAGE_READS
            && matches!(command, AnyCommand::Batched(_))
    })
}

async fn load_read_set(writer: &ChannelWriter<'_>, commands: &[QueuedCommand<AnyCommand>]) -> Result<ReadSet> {
    let keys: Vec<_> = commands.iter().map(|queued| queued.command.get_read_keys()).collect();
    let unread_queries: Vec<_> = keys.iter().filter_map(|keys| keys.unread).collect();
    if !unread_queries.is_empty() {
        Box::pin(writer.load_unread_data(unread_queries)).await?;
    }
    let mut read_set = writer.create_read_set();
    read_set.load(writer.channel, &keys).await?;
    Ok(read_set)
}
