//! The channels in memory on the node that owns them.
//!
//! A request gets a `reader` of its channel. A query reads the channel's `state` and, below that, the store. A
//! `command` is queued in the channel's `mailbox` for its one `writer`, whose `writer_task` exists only while there is
//! work. That task takes a batch of commands, loads their `read_set`, executes them on a `transaction` without any I/O,
//! commits it, applies its `delta` to the state, publishes its events and responds. One batch in flight gives both
//! ordering and group commit.
//!
//! A query that needs only the header and the newest message loads a `header_state` in place of the full state.
//!
//! To add a write, add a file to `commands/`, and list its request below.

mod author_buckets;
mod command;
pub mod commands;
mod context;
mod delta;
mod entry;
mod fetch;
mod header;
mod header_state;
mod import;
mod loader;
mod mailbox;
#[cfg(test)]
mod mutation_tests;
mod nonces;
mod page;
mod queries;
mod reactor_sets;
mod read_set;
mod reader;
mod request;
mod service;
mod split;
mod state;
mod transaction;
mod unread;
mod versions;
mod writer;
mod writer_task;

pub(crate) use commands::*;
pub(crate) use header::ChannelWatermarks;
pub(crate) use import::ImportBatch;
pub use page::PageBody;
pub(crate) use queries::{
    CountUnread, ExportMessages, GetChannel, GetPage, GetWatermarks, ListAuthored, ListPins, ListReactors,
    ListViewerReactions,
};
pub use request::ChannelWrite;
pub(crate) use service::{ChannelDependencies, ChannelService};
pub(crate) use transaction::new_message_not_found_error;
pub(crate) use unread::{UnreadCounts, UnreadQuery};

throng_cluster::register_requests!(ChannelService {
    slot: [
        GetPage,
        SendMessage,
        GetWatermarks,
        CountUnread,
        DeleteMessages,
        EditMessage,
        EnsureChannel,
        EraseAuthor,
        EraseMention,
        EraseReaction,
        ExportMessages,
        GetChannel,
        ImportHistory,
        ListAuthored,
        ListPins,
        ListReactors,
        ListViewerReactions,
        SetPinned,
        SetReaction,
        UpdateChannel
    ],
    node: []
});
