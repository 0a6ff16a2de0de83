//! Reads Slack exports, DiscordChatExporter files and Throng's JSON Lines into [`Record`](throng_model::Record)s.
//!
//! [`read`] detects each file's format from its content, and passes every valid record to a [`Sink`]. It reports
//! everything that it omits, from one field to the rest of a corrupt file, as a [`Skip`]. Memory use is independent of
//! the number of messages.
//!
//! - `input` reads the paths, and `archive` lists a directory or a ZIP. `text` decodes a file and detects its format,
//!   and `single_file` calls that format's reader.
//! - `lines`, `slack` and `discord` are the formats. The last two stream their JSON with `document`, and extract each
//!   message's fields with `object`.
//! - `output` validates records for the sink, and `members` defers member records until after the last message.
//! - `skip` and `progress` are reported to the user.

mod archive;
mod discord;
mod document;
mod input;
mod lines;
mod members;
mod object;
mod output;
mod progress;
mod single_file;
mod skip;
mod slack;
mod text;

pub use input::read;
pub use output::Sink;
pub use progress::Progress;
pub use skip::{Skip, SkipReason, SourceLocation};
