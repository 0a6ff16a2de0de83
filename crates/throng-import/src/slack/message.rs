//! One Slack message.
//!
//! Its id is derived only from its `ts`, which is unique in a channel. So a reply or a reaction references its message
//! without a lookup, and a message has the same id in every export.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;
use throng_model::{Emoji, Error, MessageId, MessageRecord, Result, Timestamp, UserId};

use super::workspace::{Channel, Workspace};
use crate::{
    SkipReason, SourceLocation,
    object::Object,
    output::{Output, Reaction, ReadError},
};

pub(super) fn read(
    workspace: &Workspace,
    channel: &Channel,
    mut fields: Object,
    location: &SourceLocation,
    output: &mut Output,
) -> Result<(), ReadError> {
    #[derive(Deserialize)]
    struct Edit {
        ts: SlackTimestamp,
    }

    #[derive(Deserialize)]
    struct ExportedReaction {
        name: Emoji,
        count: Option<u32>,
        users: Option<Vec<UserId>>,
    }

    // Importing these would show old versions as new messages, and restore deleted text.
    if fields.field_equals("subtype", "message_changed") || fields.field_equals("subtype", "message_deleted") {
        output.report_skip(SkipReason::ChangeLog, location, "");
        return Ok(());
    }
    let mut message = match parse_required_fields(channel, &mut fields) {
        Ok(message) => message,
        Err(error) => {
            output.report_skip(SkipReason::InvalidRecord, location, error.detail);
            return Ok(());
        }
    };
    message.edited_at = output.unwrap_or_skip(fields.take::<Edit>("edited"), location).map(|edit| edit.ts.time);
    let thread = output.unwrap_or_skip(fields.take::<SlackTimestamp>("thread_ts"), location);
    message.reply_to =
        thread.map(|thread| MessageId::at(thread.time)).filter(|&parent_id| Some(parent_id) != message.id);
    message.pinned |=
        output.unwrap_or_skip(fields.take::<Vec<IgnoredAny>>("pinned_to"), location).is_some_and(|to| !to.is_empty());
    let reactions =
        output.unwrap_or_skip(fields.take::<Vec<ExportedReaction>>("reactions"), location).into_iter().flatten();
    let reactions = reactions.map(|ExportedReaction { name, count, users }| Reaction {
        emoji: name,
        users: users.unwrap_or_default(),
        count,
    });
    if fields.field_equals("type", "message") {
        fields.remove("type");
    }
    if let Some(name) = workspace.get_display_name(&message.author_id) {
        fields.set("author_name", name);
    }
    message.metadata = Some(output.build_metadata(fields, location)).filter(|metadata| !metadata.is_empty());
    output.write_message(message, reactions.collect(), location)
}

/// Parses the required fields of a message.
fn parse_required_fields(channel: &Channel, fields: &mut Object) -> Result<MessageRecord> {
    let ts: SlackTimestamp = fields.require("ts")?;
    let add_context = |error: Error| error.at(format_args!("message {}", ts.text));
    let text: String = fields.take("text").map_err(add_context)?.unwrap_or_default();
    let author_id = take_author(fields).map_err(add_context)?;
    let mut message = MessageRecord::new(channel.id.clone(), author_id, String::new());
    // Before unescaping, while a typed `<` is still distinguishable from Slack's markup.
    find_mentions(&text, &mut message);
    message.content = unescape(text);
    message.id = Some(MessageId::at(ts.time));
    message.created_at = Some(ts.time);
    message.pinned = channel.pins.contains(&ts.text);
    message.external_id = Some(ts.text);
    Ok(message)
}

fn take_author(fields: &mut Object) -> Result<UserId> {
    for name in ["user", "bot_id"] {
        if !fields.field_equals(name, "")
            && let Some(id) = fields.take(name)?
        {
            return Ok(id);
        }
    }
    Ok(UserId::trusted("unknown"))
}

/// Reads `<@U123>`, `<!here>` and the like, each of which may have a `|label`.
fn find_mentions(text: &str, message: &mut MessageRecord) {
    for (token, _) in text.split('<').skip(1).filter_map(|rest| rest.split_once('>')) {
        let target = token.split_once('|').map_or(token, |(target, _)| target);
        message.mention_everyone |= matches!(target, "!channel" | "!here" | "!everyone" | "!group");
        let user = target.strip_prefix('@').and_then(|id| id.parse().ok());
        message.mentions.extend(user.filter(|user| !message.mentions.contains(user)));
    }
}

fn unescape(text: String) -> String {
    if text.contains('&') { text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&") } else { text }
}

/// `seconds.micros`. A JSON number is also parsed from its text, because a float would lose precision.
#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>")]
struct SlackTimestamp {
    text: String,
    time: Timestamp,
}

impl TryFrom<Box<RawValue>> for SlackTimestamp {
    type Error = String;

    fn try_from(raw: Box<RawValue>) -> Result<Self, String> {
        let text = raw.get().trim_matches('"');
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, "0"));
        let micros = || {
            let scale = 10_i64.pow(6_usize.checked_sub(fraction.len())? as u32);
            Some(i64::from(seconds.parse::<u32>().ok()?) * 1_000_000 + i64::from(fraction.parse::<u32>().ok()?) * scale)
        };
        let micros =
            micros().ok_or_else(|| format!("`{text:.40}` is not a Slack timestamp, such as 1452988821.000002"))?;
        Ok(Self { text: text.into(), time: Timestamp::from_micros(micros) })
    }
}
