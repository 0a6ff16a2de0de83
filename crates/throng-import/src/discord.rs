//! DiscordChatExporter's JSON: one channel a file. Channels, users and messages keep their Discord ids.

use std::{io::Read, mem::take};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;
use throng_model::{ChannelId, ChannelRecord, Emoji, Error, MessageId, MessageRecord, Record, Result, UserId};

use crate::{
    SkipReason, SourceLocation,
    document::Document,
    object::{Object, to_raw_json},
    output::{Output, Reaction, ReadError},
};

/// The guild and channel fields of a file.
#[derive(Default)]
struct Header {
    guild: Option<Box<RawValue>>,
    channel: Option<(Object<'static>, SourceLocation)>,
}

pub(crate) fn read(text: impl Read, file: &SourceLocation, output: &mut Output) -> Result<(), ReadError> {
    let mut document = Document::new(text);
    let (mut header, mut spooled_messages, mut has_messages) = (Header::default(), None, false);
    document.read_fields(|document, key| {
        let location = file.at_line(document.line());
        has_messages |= key == "messages";
        match key {
            "guild" => header.guild = document.read_value()?,
            "channel" => header.channel = Some((document.read_object(|fields| fields.into_owned())?, location)),
            "messages" if header.channel.is_some() => read_channel(take(&mut header), document, file, output)?,
            // The exporter writes the channel first, but a tool that rewrote the file need not have.
            "messages" => spooled_messages = Some(document.spool_array()?),
            // This includes `messageCount`, which is often wrong. A truncated file is detected as invalid JSON.
            _ => drop(document.read_value::<IgnoredAny>()?),
        }
        Ok(())
    })?;
    match spooled_messages {
        Some(mut messages) => read_channel(header, &mut messages, file, output)?,
        None if !has_messages => return Err(new_missing_key_error("messages")),
        None if header.guild.is_some() => {
            output.report_skip(SkipReason::InvalidField, file, "`guild` must come before `messages`")
        }
        None => {}
    }
    document.read_to_end()
}

fn new_missing_key_error(key: &str) -> ReadError {
    ReadError::at_line(1, format!("the file has neither `{key}` (a Discord export) nor `type` (Throng's JSON Lines)"))
}

fn read_channel(
    header: Header,
    messages: &mut Document<impl Read>,
    file: &SourceLocation,
    output: &mut Output,
) -> Result<(), ReadError> {
    let (mut fields, location) = header.channel.ok_or_else(|| new_missing_key_error("channel"))?;
    let id = fields.require::<ChannelId>("id");
    let id =
        id.map_err(|error| ReadError::InvalidFile { line: location.line, detail: error.at("`channel`").detail })?;
    if let Some(guild) = header.guild {
        fields.set_raw("guild", guild);
    }
    let metadata = output.build_metadata(fields, &location);
    output.write_record(Record::Channel(ChannelRecord { channel_id: id.clone(), metadata }), &location)?;
    messages.read_objects(file, output, |fields, location, output| read_message(&id, fields, location, output))
}

fn read_message(
    channel: &ChannelId,
    mut fields: Object,
    location: &SourceLocation,
    output: &mut Output,
) -> Result<(), ReadError> {
    let mut message = match parse_required_fields(channel, &mut fields) {
        Ok(message) => message,
        Err(error) => {
            output.report_skip(SkipReason::InvalidRecord, location, error.detail);
            return Ok(());
        }
    };
    message.edited_at = output.unwrap_or_skip(fields.take("timestampEdited"), location);
    message.pinned = output.unwrap_or_skip(fields.take("isPinned"), location).unwrap_or(false);
    message.reply_to = output.unwrap_or_skip(take_reply(channel, &mut fields), location);
    message.mentions = collect_user_ids(output.unwrap_or_skip(fields.take("mentions"), location));
    // The file does not say whether the author was allowed to notify everyone.
    message.mention_everyone = message
        .content
        .split(|character: char| !character.is_alphanumeric() && character != '@')
        .any(|word| ["@everyone", "@here"].contains(&word));
    let reactions = output.unwrap_or_skip(take_reactions(&mut fields), location);
    if fields.field_equals("type", "Default") {
        fields.remove("type");
    }
    message.metadata = Some(output.build_metadata(fields, location)).filter(|metadata| !metadata.is_empty());
    // The file lists no members, so each author becomes a member.
    output.defer_member(channel, &message.author_id, location)?;
    output.write_message(message, reactions, location)
}

/// Parses the required fields of a message.
fn parse_required_fields(channel: &ChannelId, fields: &mut Object) -> Result<MessageRecord> {
    let id = fields.require::<Snowflake>("id")?.0;
    let add_context = |error: Error| error.at(format_args!("message {id}"));
    let author_id = take_author(fields).map_err(add_context)?;
    let content = fields.take("content").map_err(add_context)?.unwrap_or_default();
    let created_at = fields.take("timestamp").map_err(add_context)?;
    Ok(MessageRecord { id: Some(id), created_at, ..MessageRecord::new(channel.clone(), author_id, content) })
}

/// Keeps the author's names and avatar in the metadata. Drops the roles, which are large and date from the export.
fn take_author(fields: &mut Object) -> Result<UserId> {
    let mut author: Object = fields.get("author")?.ok_or_else(|| Error::invalid("`author` is missing"))?;
    let id = author.require("id").map_err(|error| error.at("`author`"))?;
    author.remove("roles");
    fields.set_raw("author", to_raw_json(&author));
    Ok(id)
}

/// A reference to another channel, such as a forward, is not a reply, and stays in the metadata.
fn take_reply(channel: &ChannelId, fields: &mut Object) -> Result<Option<MessageId>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Reference {
        message_id: Option<Snowflake>,
        channel_id: Option<ChannelId>,
    }

    let Some(Reference { message_id: Some(Snowflake(id)), channel_id }) = fields.get("reference")? else {
        return Ok(None);
    };
    if channel_id.is_some_and(|other| other != *channel) {
        return Ok(None);
    }
    fields.remove("reference");
    Ok(Some(id))
}

fn take_reactions(fields: &mut Object) -> Result<Vec<Reaction>> {
    #[derive(Deserialize)]
    struct ExportedReaction {
        emoji: ExportedEmoji,
        count: Option<u32>,
        users: Option<Vec<User>>,
    }

    #[derive(Deserialize)]
    struct ExportedEmoji {
        id: Option<String>,
        name: Option<String>,
    }

    let exported: Vec<ExportedReaction> = fields.take("reactions")?.unwrap_or_default();
    let reactions = exported.into_iter().map(|ExportedReaction { emoji: ExportedEmoji { id, name }, count, users }| {
        // A custom emoji is `name:id`, as in Discord's own API: two of them can share a name.
        let parts: Vec<_> = [name, id].into_iter().flatten().filter(|part| !part.is_empty()).collect();
        let emoji = parts.join(":").parse::<Emoji>().map_err(|error| error.at("`reactions`"))?;
        Ok(Reaction { emoji, users: collect_user_ids(users), count })
    });
    reactions.collect()
}

#[derive(Deserialize)]
struct User {
    id: UserId,
}

fn collect_user_ids(users: Option<Vec<User>>) -> Vec<UserId> {
    users.into_iter().flatten().map(|user| user.id).collect()
}

/// A message id. A JSON number is accepted, because the exporter does not round it.
#[derive(Deserialize)]
#[serde(try_from = "UserId")]
struct Snowflake(MessageId);

impl TryFrom<UserId> for Snowflake {
    type Error = Error;

    fn try_from(digits: UserId) -> Result<Self> {
        digits.parse().map(Self)
    }
}
