//! Determines whether a change to a channel has invalidated a page.

use std::ops::RangeInclusive;

use throng_model::MessageId;

use crate::channel::state::ChannelState;

/// The parts of a channel that a page was built from.
#[derive(Clone)]
pub(in crate::channel) struct PageDependencies {
    /// The channel's latest version when the page was planned.
    pub version: u64,
    /// The ids of its messages, extended to those that determined `has_older` and `has_newer`.
    pub(super) ids: RangeInclusive<MessageId>,
    pub(super) tail: TailDependency,
    /// Whether `has_older` was derived from an entire bucket at or below the start of `ids`.
    pub(super) needs_older_bucket: bool,
}

#[derive(Clone, Copy)]
pub(super) enum TailDependency {
    /// The page is below the tail buffer, and depends only on there being a message above this id.
    MessageAbove(MessageId),
    /// The page reaches into the tail buffer, and has a message above it, so a send cannot change it.
    Contents,
    /// The page has no message above it.
    ContentsAndAppends,
}

impl PageDependencies {
    /// Whether the page has every write that `state` has.
    pub(in crate::channel) fn is_current(&self, state: &ChannelState) -> bool {
        let versions = &state.versions;
        let is_tail_current = match self.tail {
            TailDependency::MessageAbove(id) => state.get_newest_id() > Some(id),
            TailDependency::Contents => versions.tail <= self.version,
            TailDependency::ContentsAndAppends => versions.tail.max(versions.append) <= self.version,
        };
        is_tail_current
            && versions.get_history_version(&self.ids) <= self.version
            && (!self.needs_older_bucket || state.buckets.has_bucket_below(*self.ids.start()))
    }
}
