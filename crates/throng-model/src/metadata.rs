//! Caller-defined JSON, which Throng stores as text and never interprets.

use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, schema::AdditionalProperties},
};

use crate::{
    Error, Result,
    limits::{self, METADATA_BYTES, METADATA_DEPTH},
};

/// A JSON object whose values are returned exactly as sent, including 64-bit numbers.
///
/// Only the white space between its tokens is dropped, so that it fits on one line of an export or an event stream.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata(String);

impl Metadata {
    /// Serializes `value`, which must serialize as a JSON object.
    pub fn from_value(value: &impl Serialize) -> Result<Self> {
        Self::from_raw(&serde_json::value::to_raw_value(value).map_err(|error| Error::invalid(error.to_string()))?)
    }

    /// Wraps the result of an earlier [`Self::as_stored`].
    pub fn trusted(stored: &str) -> Self {
        Self(stored.into())
    }

    /// The object's JSON text.
    pub fn as_json(&self) -> &str {
        if self.is_empty() { "{}" } else { &self.0 }
    }

    /// The object's JSON text, or no text at all for an empty one.
    pub fn as_stored(&self) -> &str {
        &self.0
    }

    /// Whether the object has no keys.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Rejects an object that exceeds the size or depth limit.
    pub fn validate(&self) -> Result<()> {
        limits::at_most("metadata", self.0.len(), METADATA_BYTES, "bytes")?;
        let (mut depth, mut max_depth) = (0, 0);
        for (byte, _) in classify_bytes(&self.0).filter(|&(_, is_quoted)| !is_quoted) {
            match byte {
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            max_depth = max_depth.max(depth);
        }
        limits::at_most("metadata", max_depth, METADATA_DEPTH, "levels of nesting")
    }

    fn from_raw(raw: &RawValue) -> Result<Self> {
        if !raw.get().starts_with('{') {
            return Err(Error::invalid("metadata must be a JSON object"));
        }
        let kept = classify_bytes(raw.get()).filter(|&(byte, is_quoted)| is_quoted || !byte.is_ascii_whitespace());
        let text = String::from_utf8(kept.map(|(byte, _)| byte).collect()).expect("only ASCII was removed");
        Ok(if text == "{}" { Self::default() } else { Self(text) })
    }
}

/// Each byte of valid JSON, and whether it is inside a string.
fn classify_bytes(json: &str) -> impl Iterator<Item = (u8, bool)> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    json.bytes().map(move |byte| {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        (byte, is_quoted)
    })
}

impl FromStr for Metadata {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self> {
        Self::from_raw(serde_json::from_str(json).map_err(|error| Error::invalid(error.to_string()))?)
    }
}

impl Serialize for Metadata {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return serializer.serialize_str(&self.0);
        }
        serde_json::from_str::<&RawValue>(self.as_json()).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Metadata {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return String::deserialize(deserializer).map(Self);
        }
        Self::from_raw(&Box::<RawValue>::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl PartialSchema for Metadata {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new()
            .description(Some("The caller's own JSON object, of up to 64 KiB and 64 levels. It comes back as sent."))
            .additional_properties(Some(AdditionalProperties::FreeForm(true)))
            .into()
    }
}

impl ToSchema for Metadata {}
