//! The writes to a channel, one in each file. [`Service::write`](crate::Service::write) accepts the public ones.

mod delete_channel;
mod delete_messages;
mod edit_message;
mod ensure_channel;
mod erase_author;
mod erase_mention;
mod erase_reaction;
mod import_history;
mod send_message;
mod set_pinned;
mod set_reaction;
mod update_channel;

pub(crate) use delete_channel::PurgeJob;
#[cfg(test)]
pub(super) use delete_messages::DeleteBatch;
pub use delete_messages::DeleteMessages;
pub use edit_message::EditMessage;
pub(crate) use ensure_channel::EnsureChannel;
pub(crate) use erase_author::EraseAuthor;
pub(crate) use erase_mention::EraseMention;
pub(crate) use erase_reaction::EraseReaction;
pub(crate) use import_history::ImportHistory;
pub use send_message::{SendMessage, SendResponse};
pub use set_pinned::SetPinned;
pub use set_reaction::SetReaction;
pub use update_channel::UpdateChannel;
