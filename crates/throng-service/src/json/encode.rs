//! Appends JSON to a buffer.
//!
//! Encoding a page is mostly this, so it builds no `Message`. A test compares it with that type's own serialization.

use serde::Serialize;
use throng_model::{MessageId, Timestamp};

use crate::schema::MessageRow;

/// Appends any serializable value.
pub(crate) fn write_value(output: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(output, value).expect("plain data, written to memory");
}

/// Appends `text`, which is JSON already.
pub(crate) fn write_raw(output: &mut Vec<u8>, text: &str) {
    output.extend_from_slice(text.as_bytes());
}

/// Appends `prefix`, then `id` in quotes.
pub(crate) fn write_id(output: &mut Vec<u8>, prefix: &str, id: u64) {
    write_quoted(output, prefix, itoa::Buffer::new().format(id).as_bytes());
}

/// Appends `prefix`, then `number`.
pub(crate) fn write_number(output: &mut Vec<u8>, prefix: &str, number: u64) {
    write_raw(output, prefix);
    write_raw(output, itoa::Buffer::new().format(number));
}

/// Appends `prefix`, then `value` as a string.
pub(crate) fn write_string(output: &mut Vec<u8>, prefix: &str, value: &str) {
    // Most text needs no escape, and a test without branches is one that the compiler vectorizes.
    if value.bytes().fold(false, |found, byte| found | (byte < 0x20) | (byte == b'"') | (byte == b'\\')) {
        write_raw(output, prefix);
        write_value(output, value);
    } else {
        write_quoted(output, prefix, value.as_bytes());
    }
}

fn write_quoted(output: &mut Vec<u8>, prefix: &str, plain: &[u8]) {
    write_raw(output, prefix);
    output.push(b'"');
    output.extend_from_slice(plain);
    output.push(b'"');
}

/// Appends a message.
pub(crate) fn write_message(output: &mut Vec<u8>, row: &MessageRow) {
    write_id(output, "{\"id\":", row.id);
    write_string(output, ",\"channel_id\":", row.channel_id);
    write_string(output, ",\"author_id\":", row.author_id);
    write_string(output, ",\"content\":", row.content);
    let created_at = row.created_at.map_or_else(|| MessageId(row.id).time(), Timestamp::from_millis);
    write_quoted(output, ",\"created_at\":", &created_at.to_ascii());
    if let Some(millis) = row.edited_at {
        write_quoted(output, ",\"edited_at\":", &Timestamp::from_millis(millis).to_ascii());
    }
    if row.version > 0 {
        write_number(output, ",\"version\":", row.version);
    }
    if row.reply_to > 0 {
        write_id(output, ",\"reply_to\":", row.reply_to);
    }
    if !row.mentions.is_empty() {
        write_raw(output, ",\"mentions\":");
        write_value(output, &row.mentions);
    }
    if row.mention_everyone {
        write_raw(output, ",\"mention_everyone\":true");
    }
    if row.pinned {
        write_raw(output, ",\"pinned\":true");
    }
    if !row.reactions.is_empty() {
        write_raw(output, ",\"reactions\":[");
        for (index, reaction) in row.reactions.iter().enumerate() {
            write_string(output, if index == 0 { "{\"emoji\":" } else { ",{\"emoji\":" }, reaction.label);
            write_number(output, ",\"count\":", reaction.total);
            output.push(b'}');
        }
        output.push(b']');
    }
    if !row.metadata.is_empty() {
        write_raw(output, ",\"metadata\":");
        write_raw(output, row.metadata);
    }
    if !row.external_id.is_empty() {
        write_string(output, ",\"external_id\":", row.external_id);
    }
    output.push(b'}');
}
