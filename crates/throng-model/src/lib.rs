//! The types of the Throng API, shared by the server and its clients. This crate does no I/O.
//!
//! - Values, which are validated when parsed: [`ChannelId`], [`UserId`], [`Emoji`], [`Nonce`], [`MessageId`],
//!   [`Timestamp`] and [`Metadata`].
//! - Requests and responses: [`Message`], [`Page`], [`Channel`], [`ReadState`], [`Event`], and [`Record`], one line of
//!   an import or export.
//! - [`limits`], and [`Error`], which a request that exceeds one returns.

mod channel;
mod error;
mod event;
mod json;
pub mod limits;
mod list;
mod message;
mod message_id;
mod metadata;
mod name;
mod page;
mod read_state;
mod record;
mod store_migration;
mod time;

pub use channel::{AddMembers, Channel, ChannelList, HotChannel, HotChannels, Member, MemberList, UpdateChannel};
pub use error::{Code, Error, Problem, Result};
pub use event::{Event, EventFilter, EventKind, MembershipChange, MessagesDeleted, ReactionChange};
pub use json::from_json;
pub use list::{Cursor, ListQuery};
pub use message::{BulkDelete, EditMessage, Message, MessageList, Reaction, ReactorList, SendMessage};
pub use message_id::MessageId;
pub use metadata::Metadata;
pub use name::{ChannelId, Emoji, Nonce, UserId};
pub use page::{Anchor, Page, PageOrError, PageQuery, PageRequest, PageRequests, Pages, ViewerReaction, Window};
pub use read_state::{
    Ack, AckItem, Acks, Erasure, ErasureStatus, MarkUnread, ReadState, ReadStateList, ReadStateOrder, ReadStateQuery,
};
pub use record::{
    ChannelRecord, ErasedCounts, ExportEnd, ExportStart, Imported, MemberRecord, MessageRecord, ReactionsRecord, Record,
};
pub use store_migration::{MovePhase, MoveStatus, StartMove};
pub use time::Timestamp;

/// For `skip_serializing_if`: responses omit fields that are empty, false or zero.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
