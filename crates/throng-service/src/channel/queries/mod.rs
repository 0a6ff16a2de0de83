//! The reads of a channel, one in each file. They run outside the channel's writer.

mod count_unread;
mod export_messages;
mod get_channel;
mod get_page;
mod get_watermarks;
mod list_authored;
mod list_pins;
mod list_reactors;
mod list_viewer_reactions;

pub(crate) use count_unread::CountUnread;
pub(crate) use export_messages::ExportMessages;
pub(crate) use get_channel::GetChannel;
pub(crate) use get_page::GetPage;
pub(crate) use get_watermarks::GetWatermarks;
pub(crate) use list_authored::ListAuthored;
pub(super) use list_authored::scan_authored;
pub(crate) use list_pins::ListPins;
pub(crate) use list_reactors::ListReactors;
pub(crate) use list_viewer_reactions::ListViewerReactions;
