//! Users' read states, on the node that owns each user.
//!
//! A cached read state is a cursor and a pointer to its `interned_channel`: 16 bytes, in one sorted array per user
//! (`states`). `load` puts all of a user's states into the `cache`, or none. A user who does not fit is served from the
//! store, by page.
//!
//! A `change` is queued as an `update`. It waits in its caller's future until `submit` can pass it to a `shard`, whose
//! `writer` commits the updates of many users as one `batch` while it holds each user's `lock`. A batch that fails or
//! is slow is split by user, so a stalled partition delays only its own user. `join` and `members` write the member
//! list outside of that lock. `write_behind` flushes deferred acks, `list` orders a user's states, and `requests` has
//! the RPCs that read and change one state.

mod batch;
mod cache;
mod cache_entry;
mod change;
mod cluster_listener;
mod count_guard;
mod entry_page;
mod interned_channel;
mod join;
mod list;
mod load;
mod lock;
mod members;
mod requests;
mod service;
mod shard;
mod stall;
mod states;
mod submit;
mod transaction;
mod update;
mod user;
mod write_behind;
mod writer;

pub(crate) use change::{Membership, ReadStateChange};
pub(crate) use entry_page::{EntryPage, ReadStateEntry, SortKey};
pub(crate) use requests::{GetReadCursor, UpdateReadState};
pub(crate) use service::{ReadStateDependencies, ReadStateService};

throng_cluster::register_requests!(ReadStateService {
    slot: [UpdateReadState, GetReadCursor, list::ListReadCursors],
    node: [join::WaitForMembershipChanges]
});
