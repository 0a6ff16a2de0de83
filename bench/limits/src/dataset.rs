//! The data that the loads read: the largest that the API accepts, of each kind.

use anyhow::Result;
use hyper::Method;
use serde_json::{Value, json};
use throng_model::limits::{BATCH_ITEMS, BODY_BYTES, CHANNELS_PER_USER, CONTENT_BYTES, METADATA_BYTES, NAME_BYTES};

use crate::http::{Connection, RequestSpec};

/// The channels `described-N` have the largest metadata.
const DESCRIBED_CHANNEL_COUNT: usize = 200;

pub(crate) fn create_largest_content() -> String {
    create_text(CONTENT_BYTES)
}

pub(crate) fn create_largest_metadata() -> Value {
    json!({"text": create_text(METADATA_BYTES - 16)})
}

/// Returns the maximum number of ids that a list accepts, each of the maximum length.
pub(crate) fn create_longest_ids() -> Vec<String> {
    (0..BATCH_ITEMS).map(|index| format!("{index:0NAME_BYTES$}")).collect()
}

pub(crate) fn create_text(length: usize) -> String {
    "x".repeat(length)
}

/// Joins `records` into as few import bodies as the limit allows.
pub(crate) fn create_import_bodies(records: impl Iterator<Item = Value>) -> impl Iterator<Item = String> {
    let mut lines = records.map(|record| format!("{record}\n")).peekable();
    std::iter::from_fn(move || {
        let mut body = lines.next()?;
        while let Some(line) = lines.next_if(|line| body.len() + line.len() <= BODY_BYTES) {
            body += &line;
        }
        Some(body)
    })
}

/// - `large` has the messages 1 to 1,000, by `ada`, of the largest size, pinned, and each with a reaction by `bob`.
/// - `popular` has 1,000 members, who have all reacted to its message 1.
/// - `cy` is a member of the channels 0 to 99,999.
pub(crate) async fn import(connection: &mut Connection) -> Result<()> {
    let large = (1..=BATCH_ITEMS).map(|id| id.to_string()).flat_map(|id| {
        let message = json!({
            "type": "message", "channel_id": "large", "id": id, "author_id": "ada", "pinned": true,
            "content": create_largest_content(), "metadata": create_largest_metadata(),
        });
        [
            message,
            json!({"type": "reactions", "channel_id": "large", "message_id": id, "emoji": "x", "user_ids": ["bob"]}),
        ]
    });
    let user_ids = create_longest_ids();
    let popular = [
        json!({"type": "message", "channel_id": "popular", "id": "1", "author_id": "ada", "content": "hi"}),
        json!({"type": "reactions", "channel_id": "popular", "message_id": "1", "emoji": "x", "user_ids": user_ids}),
    ];
    let members = user_ids.iter().map(|id| json!({"type": "member", "channel_id": "popular", "user_id": id}));
    let described = (0..DESCRIBED_CHANNEL_COUNT).map(|index| {
        json!({"type": "channel", "channel_id": format!("described-{index}"), "metadata": create_largest_metadata()})
    });
    let memberships = (0..CHANNELS_PER_USER).map(|id| json!({"type": "member", "channel_id": id, "user_id": "cy"}));
    for body in create_import_bodies(large.chain(popular).chain(members).chain(described)) {
        connection.fetch(&RequestSpec::new(Method::POST, "/v1/import").with_body(body)).await?;
    }
    for part in Vec::from_iter(memberships).chunks(BATCH_ITEMS) {
        let body: String = create_import_bodies(part.iter().cloned()).collect();
        connection.fetch(&RequestSpec::new(Method::POST, "/v1/import").with_body(body)).await?;
    }
    Ok(())
}
