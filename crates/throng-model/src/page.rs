//! Pages of a channel's history.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{ChannelId, Emoji, Error, Message, MessageId, Problem, Result, UserId, is_default, limits};

/// Declares the query's fields once, for the URL and for an item of a batch.
macro_rules! with_page_fields {
    ($(#[$meta:meta])* $name:ident, $attribute:ident, { $($first:tt)* }) => {
        $(#[$meta])*
        pub struct $name {
            $($first)*
            /// The maximum number of messages to return.
            #[$attribute(minimum = 1, maximum = 100, default = 50)]
            #[serde(default, skip_serializing_if = "is_default")]
            pub limit: Option<u32>,
            /// The messages nearest below this id.
            #[serde(default, skip_serializing_if = "is_default")]
            pub before: Option<MessageId>,
            /// The messages nearest above this id.
            #[serde(default, skip_serializing_if = "is_default")]
            pub after: Option<MessageId>,
            /// Up to half of `limit` above this id, and the rest from it downwards.
            #[serde(default, skip_serializing_if = "is_default")]
            pub around: Option<MessageId>,
            /// Adds this user's reactions to the page's messages, as `viewer_reactions`.
            #[serde(default, skip_serializing_if = "is_default")]
            pub viewer_id: Option<UserId>,
            /// Accepts a page up to this many seconds old, which any node can serve, even in an outage.
            #[$attribute(maximum = 86400)]
            #[serde(default, skip_serializing_if = "is_default")]
            pub max_stale: Option<u32>,
        }
    };
}

with_page_fields! {
    /// Which page to read. With none of `before`, `after` and `around`, it is the newest.
    #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
    #[serde(deny_unknown_fields)]
    #[into_params(parameter_in = Query)]
    PageQuery, param, {}
}

with_page_fields! {
    /// One page of a batch.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
    #[serde(deny_unknown_fields)]
    PageRequest, schema, {
        /// The channel to read.
        pub channel_id: ChannelId,
    }
}

impl PageQuery {
    /// The range of messages that this query selects. It alone determines the viewer-independent bytes of a page.
    pub fn window(&self) -> Result<Window> {
        let anchor = match (self.before, self.after, self.around) {
            (None, None, None) => Anchor::Newest,
            (Some(id), None, None) => Anchor::Before(id),
            (None, Some(id), None) => Anchor::After(id),
            (None, None, Some(id)) => Anchor::Around(id),
            _ => return Err(Error::invalid("give only one of `before`, `after` and `around`")),
        };
        limits::at_most(
            "max_stale",
            self.max_stale.unwrap_or(0) as usize,
            limits::MAX_STALE_SECONDS as usize,
            "seconds",
        )?;
        Ok(Window { anchor, limit: limits::resolve_limit(self.limit, 50, limits::PAGE_MESSAGES)? })
    }
}

impl PageRequest {
    /// A request for `query` in `channel_id`.
    pub fn new(channel_id: ChannelId, query: PageQuery) -> Self {
        let PageQuery { limit, before, after, around, viewer_id, max_stale } = query;
        Self { channel_id, limit, before, after, around, viewer_id, max_stale }
    }

    /// The channel and the query.
    pub fn into_parts(self) -> (ChannelId, PageQuery) {
        let Self { channel_id, limit, before, after, around, viewer_id, max_stale } = self;
        (channel_id, PageQuery { limit, before, after, around, viewer_id, max_stale })
    }
}

/// A range of consecutive messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window {
    /// The position of the range.
    pub anchor: Anchor,
    /// The maximum number of messages.
    pub limit: usize,
}

/// The position of a page in a channel's history. The id need not be that of an existing message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Anchor {
    /// At the newest end.
    Newest,
    /// Just below an id.
    Before(MessageId),
    /// Just above an id.
    After(MessageId),
    /// On both sides of an id, and at it.
    Around(MessageId),
}

/// Consecutive messages of one channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Page {
    /// The messages, newest first. There are fewer than `limit` only where history ends, or at 4 MiB.
    pub messages: Vec<Message>,
    /// Whether a message exists below this page.
    pub has_older: bool,
    /// Whether a message exists above this page.
    pub has_newer: bool,
    /// The reactions of `viewer_id` to these messages, if it was given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub viewer_reactions: Option<Vec<ViewerReaction>>,
}

/// One reaction by the user `viewer_id`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ViewerReaction {
    /// The message.
    pub message_id: MessageId,
    /// The emoji, spelled as in the message's `reactions`.
    pub emoji: Emoji,
}

/// Several pages to read in one call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PageRequests {
    /// The pages.
    #[schema(max_items = 1000)]
    #[serde(deserialize_with = "crate::limits::deserialize_list")]
    pub requests: Vec<PageRequest>,
}

/// The response to [`PageRequests`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Pages {
    /// One item for each request, in order.
    pub pages: Vec<PageOrError>,
}

/// One page of a batch, or its error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum PageOrError {
    /// The page.
    Page(Page),
    /// This page failed; the others may not have.
    Error {
        /// The error.
        error: Problem,
    },
}

/// An untagged enum's derived parser buffers its input, which would lose the text of metadata.
impl<'de> Deserialize<'de> for PageOrError {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct PageOrErrorFields {
            messages: Vec<Message>,
            has_older: bool,
            has_newer: bool,
            viewer_reactions: Option<Vec<ViewerReaction>>,
            error: Option<Problem>,
        }

        let PageOrErrorFields { messages, has_older, has_newer, viewer_reactions, error } =
            PageOrErrorFields::deserialize(deserializer)?;
        Ok(error.map_or(Self::Page(Page { messages, has_older, has_newer, viewer_reactions }), |error| Self::Error {
            error,
        }))
    }
}
