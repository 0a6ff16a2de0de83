//! JSON responses, encoded directly from stored rows.

mod encode;
mod encoded;
mod list;
mod user_id_matcher;

pub(crate) use encode::{write_id, write_message, write_number, write_raw, write_string, write_value};
pub use encoded::EncodedJson;
pub(crate) use encoded::UNRESERVED_BYTES;
pub(crate) use list::JsonListWriter;
pub(crate) use user_id_matcher::UserIdMatcher;
