//! Caller-chosen ids. All have the same validation, and are compared byte for byte.

use std::{fmt, marker::PhantomData, ops::Deref, str::FromStr};

use compact_str::{CompactString, ToCompactString};
use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

use crate::{Error, Result, limits::NAME_BYTES};

fn validate_name(text: &str, description: &str) -> Result<()> {
    let problem = if text.is_empty() || text.len() > NAME_BYTES {
        format!("must have 1 to {NAME_BYTES} bytes, and this has {}", text.len())
    } else if text.chars().any(char::is_control) {
        "must not contain control characters".into()
    } else if matches!(text, "." | "..") {
        "must not be `.` or `..`, which a URL's path cannot carry".into()
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("{description} {problem}")))
}

struct NameVisitor<T>(PhantomData<T>);

impl<T: FromStr<Err = Error>> de::Visitor<'_> for NameVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string, or an integer that fits 64 bits")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_compact_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_compact_string())
    }
}

macro_rules! name {
    ($name:ident, $description:literal, $example:literal, $doc:literal) => {
        #[doc = $doc]
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[serde(transparent)]
        pub struct $name(CompactString);

        impl $name {
            /// Wraps text that has been checked before, such as a stored value.
            pub fn trusted(text: &str) -> Self {
                Self(text.into())
            }

            /// The text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                validate_name(text, $description).map(|()| Self(text.into()))
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(NameVisitor(PhantomData))
            }
        }

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                ObjectBuilder::new()
                    .schema_type(Type::String)
                    .description(Some(concat!($doc, " 1 to 128 bytes, without control characters.")))
                    .min_length(Some(1))
                    .max_length(Some(NAME_BYTES))
                    .pattern(Some(r"^[^\x00-\x1f\x7f-\x9f]+$"))
                    .examples([$example])
                    .into()
            }
        }

        impl ToSchema for $name {}
    };
}

name!(ChannelId, "a channel id", "general", "The caller's own name for a channel.");
name!(UserId, "a user id", "ada", "The caller's own name for a user.");
name!(Emoji, "an emoji", "👍", "What a user reacts with: an emoji, or any name for one.");
name!(Nonce, "a nonce", "6f1c2a", "The caller's name for one send, which makes it safe to repeat.");

impl Emoji {
    /// The key by which emoji are compared: `spelling` without variation selectors (U+FE0F).
    pub fn identity(spelling: &str) -> CompactString {
        spelling.chars().filter(|&c| c != '\u{fe0f}').collect()
    }
}
