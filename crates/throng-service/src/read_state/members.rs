//! Keeps a channel's member list a superset of its members.
//!
//! A member row is written before its read state and deleted after it, in a task for that channel. The task holds the
//! membership's lock but not the user's, so a stalled member list delays no ack and no other channel.
//!
//! Likewise, the row that indexes a member row by user is written before it and deleted after it.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::join_all;
use throng_model::Result;
use throng_store::WriteBatch;

use super::{
    cache_entry::get_address,
    change::ReadStateChange,
    service::ReadStateService,
    stall::{get_stall_threshold, try_write, write_with_retry},
    update::{Update, UpdateGroup},
};
use crate::schema::{MemberRow, UserMembershipRow};

/// Adds a put or a delete for the membership of an update to a batch.
type AddMutation = fn(&mut WriteBatch, &Update);

fn put_member_row(write: &mut WriteBatch, Update { user, channel, .. }: &Update) {
    write.put(&MemberRow { channel_id: &channel.channel_id, generation: channel.generation, user_id: &user.id });
}

fn delete_member_row(write: &mut WriteBatch, Update { user, channel, .. }: &Update) {
    write.delete(&MemberRow::key(&channel.channel_id, channel.generation, &user.id));
}

fn put_index_row(write: &mut WriteBatch, Update { user, channel, .. }: &Update) {
    write.put(&UserMembershipRow {
        user_id: &user.id,
        channel_id: &channel.channel_id,
        generation: channel.generation,
    });
}

fn delete_index_row(write: &mut WriteBatch, Update { user, channel, .. }: &Update) {
    write.delete(&UserMembershipRow::key(&user.id, &channel.channel_id, channel.generation));
}

/// Returns `mutations` for each update of `group` whose user this node still owns.
fn build_write(group: &UpdateGroup, mutations: &[AddMutation]) -> WriteBatch {
    let mut write = WriteBatch::default();
    for update in group.updates.iter().filter(|update| !update.user.ownership.has_ended()) {
        mutations.iter().for_each(|add_mutation| add_mutation(&mut write, update));
    }
    write
}

/// Writes `mutations` in one batch, and returns `group`. After an error it fails `group` instead.
async fn write_rows(
    service: &ReadStateService,
    mut group: UpdateGroup,
    mutations: &[AddMutation],
) -> Option<UpdateGroup> {
    let result = write_with_retry(service, || build_write(&group, mutations)).await;
    result.inspect_err(|error| group.fail(error)).ok().map(|()| group)
}

/// Writes `mutation` to each user's partition, and passes the written updates to `on_written`. A write that fails or is
/// slow is split by user, so that a stalled partition delays only its own user.
async fn write_index_rows<F: Future<Output = ()>>(
    service: &ReadStateService,
    group: UpdateGroup,
    mutation: AddMutation,
    on_written: impl Fn(UpdateGroup) -> F,
) {
    if try_write(service, get_stall_threshold(service), || build_write(&group, &[mutation])).await {
        return on_written(group).await;
    }
    let on_written = &on_written;
    let write_separately = |(_, group)| async move {
        if let Some(group) = write_rows(service, group, &[mutation]).await {
            on_written(group).await;
        }
    };
    let writes: Vec<_> = group.split_by(|update| get_address(&update.user)).map(write_separately).collect();
    join_all(writes).await;
}

/// Writes the rows of `joins`, which are to one channel, and passes the written ones to `on_written`.
pub(super) async fn put_member_rows(service: &ReadStateService, joins: UpdateGroup, on_written: impl Fn(UpdateGroup)) {
    let on_written = &on_written;
    if service.storage.capabilities().atomic_batches {
        return write_rows(service, joins, &[put_index_row, put_member_row]).await.into_iter().for_each(on_written);
    }
    let put_members = |joins| async move {
        write_rows(service, joins, &[put_member_row]).await.into_iter().for_each(on_written);
    };
    Box::pin(write_index_rows(service, joins, put_index_row, put_members)).await;
}

/// Deletes the rows of `removals`, which are from one channel, and passes the deleted ones to `on_deleted`.
async fn delete_member_rows(service: &ReadStateService, removals: UpdateGroup, on_deleted: impl Fn(UpdateGroup)) {
    if service.storage.capabilities().atomic_batches {
        let removals = write_rows(service, removals, &[delete_member_row, delete_index_row]).await;
        return removals.into_iter().for_each(on_deleted);
    }
    if let Some(removals) = write_rows(service, removals, &[delete_member_row]).await {
        let complete = |removals| {
            on_deleted(removals);
            std::future::ready(())
        };
        Box::pin(write_index_rows(service, removals, delete_index_row, complete)).await;
    }
}

/// Sends the `results` of a committed `group`. A leave, or a join that was rejected, first has its member row deleted.
pub(super) fn complete_updates(service: &Arc<ReadStateService>, mut group: UpdateGroup, results: Vec<Result<bool>>) {
    if !group.updates.iter().any(|update| update.change.affects_membership()) {
        return group.complete(results);
    }
    let mut results = results.into_iter();
    let mut ready_results = Vec::new();
    let mut removal_results = HashMap::default();
    let removals = group.extract_if(|update| {
        let result = results.next().expect("each update has a result");
        let is_removal = matches!(
            (update.change, &result),
            (ReadStateChange::Leave | ReadStateChange::Purge, _) | (ReadStateChange::Join(_), Err(_))
        );
        if is_removal {
            removal_results.insert(update.index, result);
        } else {
            ready_results.push(result);
        }
        is_removal
    });
    group.complete(ready_results);
    for (_, removals) in removals.split_by(|update| get_address(&update.channel)) {
        let results: HashMap<_, _> =
            removals.updates.iter().flat_map(|update| removal_results.remove_entry(&update.index)).collect();
        let task_service = service.clone();
        service.tasks.spawn_writer(async move {
            let send_results = |mut removals: UpdateGroup| {
                let results: Vec<_> = removals.updates.iter().map(|update| results[&update.index].clone()).collect();
                removals.complete(results);
            };
            delete_member_rows(&task_service, removals, send_results).await;
        });
    }
}
