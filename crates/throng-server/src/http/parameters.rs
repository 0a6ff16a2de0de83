//! Strict parsing of path and query parameters. Every error names its parameter.
//!
//! Common form decoders accept invalid percent-encoding and replace invalid UTF-8, which would map two different ids to
//! one channel.

use std::{borrow::Cow, sync::Arc};

use axum::{extract::FromRequestParts, http::request::Parts};
use percent_encoding::percent_decode_str;
use serde::{
    Deserializer,
    de::{
        self, DeserializeOwned, DeserializeSeed, Error as _, IntoDeserializer, MapAccess, Visitor,
        value::{Error as DeserializeError, SeqDeserializer},
    },
    forward_to_deserialize_any,
};
use throng_model::{Error, Result};

use super::error::ApiError;

/// A request extension: the path of the matched route, with its parameters in braces.
#[derive(Clone)]
pub(super) struct PathTemplate(pub(super) Arc<str>);

/// The parameters of the path, as a struct with a field for each.
pub(crate) struct Path<T>(pub(crate) T);

/// The parameters of the query, as a struct. Only a `Vec` field may be repeated.
pub(crate) struct Query<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let PathTemplate(template) = head.extensions.get().expect("the route table inserts the template");
        Ok(Self(parse_path(template, head.uri.path())?))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(Self(parse_query(head.uri.query())?))
    }
}

/// Parses the segments of `path` at the positions where `template` has a `{name}`.
pub(crate) fn parse_path<T: DeserializeOwned>(template: &str, path: &str) -> Result<T> {
    let segments = template.split('/').zip(path.split('/'));
    let pairs = segments.filter_map(|(name, value)| Some((name.strip_prefix('{')?.strip_suffix('}')?, value)));
    deserialize_pairs(EncodedPairs { pairs, plus_is_space: false })
}

pub(crate) fn parse_query<T: DeserializeOwned>(query: Option<&str>) -> Result<T> {
    let pairs = query.into_iter().flat_map(|query| query.split('&')).filter(|pair| !pair.is_empty());
    deserialize_pairs(EncodedPairs {
        pairs: pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))),
        plus_is_space: true,
    })
}

fn deserialize_pairs<'a, T: DeserializeOwned>(
    pairs: EncodedPairs<impl Iterator<Item = (&'a str, &'a str)> + Clone>,
) -> Result<T> {
    T::deserialize(pairs).map_err(|error| Error::invalid(error.to_string()))
}

/// Name-value pairs, still percent-encoded.
struct EncodedPairs<I> {
    pairs: I,
    plus_is_space: bool,
}

impl<'de, 'a, I: Iterator<Item = (&'a str, &'a str)> + Clone> Deserializer<'de> for EncodedPairs<I> {
    type Error = DeserializeError;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        field_names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DeserializeError> {
        visitor.visit_map(FieldAccess { remaining: self, field_names, seen_mask: 0, current: None })
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, DeserializeError> {
        Err(DeserializeError::custom("parameters are read into a struct"))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// Yields each name once, with all of its values.
struct FieldAccess<'a, I> {
    remaining: EncodedPairs<I>,
    field_names: &'static [&'static str],
    /// One bit for each of `field_names`.
    seen_mask: u64,
    current: Option<(&'a str, &'a str)>,
}

impl<'de, 'a, I: Iterator<Item = (&'a str, &'a str)> + Clone> MapAccess<'de> for FieldAccess<'a, I> {
    type Error = DeserializeError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, DeserializeError> {
        for (name, value) in &mut self.remaining.pairs {
            let index = self
                .field_names
                .iter()
                .position(|&field_name| field_name == name)
                .ok_or_else(|| new_unknown_parameter_error(name, self.field_names))?;
            if self.seen_mask & 1 << index == 0 {
                self.seen_mask |= 1 << index;
                self.current = Some((name, value));
                return seed.deserialize(name.into_deserializer()).map(Some);
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, DeserializeError> {
        let (name, first) = self.current.take().expect("a value follows its key");
        let repeats =
            self.remaining.pairs.clone().filter(|&(other, _)| other == name).map(|(_, value)| value).collect();
        seed.deserialize(ParameterValues { first, repeats, plus_is_space: self.remaining.plus_is_space })
            .map_err(|error| DeserializeError::custom(format_args!("`{name}`: {error}")))
    }
}

fn new_unknown_parameter_error(name: &str, field_names: &[&str]) -> DeserializeError {
    let expected = if field_names.is_empty() { "none".into() } else { format!("`{}`", field_names.join("`, `")) };
    DeserializeError::custom(format_args!("unknown query parameter `{name:.64}`; this route takes {expected}"))
}

/// All values of one parameter.
struct ParameterValues<'a> {
    first: &'a str,
    repeats: Vec<&'a str>,
    plus_is_space: bool,
}

impl<'a> ParameterValues<'a> {
    fn decode_single_value(&self) -> Result<Cow<'a, str>, DeserializeError> {
        if !self.repeats.is_empty() {
            return Err(DeserializeError::custom("it is repeated; give it once"));
        }
        if !self.first.bytes().any(|byte| byte == b'%' || byte == b'+') {
            return Ok(self.first.into());
        }
        let is_escape =
            |after: &str| after.as_bytes().get(..2).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit));
        if !self.first.split('%').skip(1).all(is_escape) {
            return Err(DeserializeError::custom(
                "a % must be followed by two hexadecimal digits; write a % itself as %25",
            ));
        }
        let with_spaces = self.first.replace('+', if self.plus_is_space { " " } else { "+" });
        let decoded = String::from_utf8(percent_decode_str(&with_spaces).collect());
        decoded.map(Cow::Owned).map_err(|_| DeserializeError::custom("it is not UTF-8 once percent-decoded"))
    }
}

impl<'de> IntoDeserializer<'de, DeserializeError> for ParameterValues<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for ParameterValues<'_> {
    type Error = DeserializeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeserializeError> {
        visitor.visit_str(&self.decode_single_value()?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeserializeError> {
        visitor.visit_some(self)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeserializeError> {
        let text = self.decode_single_value()?.to_ascii_lowercase();
        visitor.visit_bool(text.parse().map_err(|_| DeserializeError::custom("it must be `true` or `false`"))?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeserializeError> {
        visitor.visit_u32(
            self.decode_single_value()?
                .parse()
                .map_err(|_| DeserializeError::custom("it must be a whole number, 0 or more and below 2^32"))?,
        )
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeserializeError> {
        let Self { first, repeats, plus_is_space } = self;
        let elements =
            [first].into_iter().chain(repeats).map(|first| Self { first, repeats: Vec::new(), plus_is_space });
        visitor.visit_seq(SeqDeserializer::new(elements))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DeserializeError> {
        visitor.visit_enum(de::value::CowStrDeserializer::new(self.decode_single_value()?))
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct map struct identifier ignored_any
    }
}
