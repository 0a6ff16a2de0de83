//! Message ids: snowflakes in Discord's layout.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

use crate::{Error, Result, Timestamp};

/// 2015-01-01T00:00:00Z.
const EPOCH_MILLIS: i64 = 1_420_070_400_000;
/// The bits below the millisecond.
const TIME_SHIFT: u32 = 22;
/// The bits below the microsecond, in an id made for an imported message.
const TIE_BITS: u32 = 12;

/// A message's id, which also orders it in its channel: milliseconds since 2015, shifted left by 22 bits.
///
/// In JSON it is a decimal string, because JavaScript rounds numbers this large. No message has the id zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(pub u64);

impl MessageId {
    /// Below every message.
    pub const ZERO: Self = Self(0);
    /// Above every message.
    pub const MAX: Self = Self(u64::MAX);

    /// The lowest id for a message of this instant. A later instant always has a higher one.
    ///
    /// Snowflakes cannot represent times before 2015, so those times use the smallest ids, one for each microsecond
    /// since 1900. Snowflakes exceed those ids from 11 January 2015.
    pub fn at(time: Timestamp) -> Self {
        let micros = time.as_micros();
        let pre_epoch_id = (micros - Timestamp::MIN.as_micros()) as u64 + 1;
        let millis = (time.as_millis() - EPOCH_MILLIS).clamp(0, i64::MAX >> TIME_SHIFT) as u64;
        Self(pre_epoch_id.max(millis << TIME_SHIFT | (micros.rem_euclid(1000) as u64) << TIE_BITS))
    }

    /// The upper bound of the ids that are searched for a message with the same timestamp as this id.
    pub fn end_of_ties(self) -> Self {
        Self(self.0.saturating_add(1 << TIME_SHIFT))
    }

    /// The millisecond in this id.
    pub fn time(self) -> Timestamp {
        Timestamp::from_micros(((self.0 >> TIME_SHIFT) as i64 + EPOCH_MILLIS) * 1000)
    }

    /// The id above this one.
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// The id below this one.
    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse() {
            Ok(id) if !text.starts_with('+') => Ok(Self(id)),
            _ => Err(Error::invalid(format!(
                "a message id must be decimal digits, below 2^64; got `{:.64}`",
                text.escape_debug().to_string()
            ))),
        }
    }
}

impl Serialize for MessageId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { serializer.serialize_u64(self.0) }
    }
}

impl<'de> Deserialize<'de> for MessageId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct MessageIdVisitor;

        impl de::Visitor<'_> for MessageIdVisitor {
            type Value = MessageId;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a message id as a string of digits, in quotes")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<MessageId, E> {
                text.parse().map_err(E::custom)
            }
        }

        if deserializer.is_human_readable() {
            deserializer.deserialize_str(MessageIdVisitor)
        } else {
            u64::deserialize(deserializer).map(Self)
        }
    }
}

impl PartialSchema for MessageId {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new()
            .schema_type(Type::String)
            .description(Some("A snowflake below 2^64, in decimal. Ids rise within a channel."))
            .pattern(Some("^[0-9]{1,20}$"))
            .examples(["1589000000000000000"])
            .into()
    }
}

impl ToSchema for MessageId {}
