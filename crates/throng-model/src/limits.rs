//! The limits of the API.

use std::{fmt, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor},
};

use crate::{Error, Result};

/// Bytes in a channel id, user id, emoji or nonce.
pub const NAME_BYTES: usize = 128;
/// Bytes in a message's `external_id`.
pub const EXTERNAL_ID_BYTES: usize = 1024;
/// Bytes in a message's content.
pub const CONTENT_BYTES: usize = 128 << 10;
/// Bytes in a metadata object, excluding white space between its tokens.
pub const METADATA_BYTES: usize = 64 << 10;
/// Levels of nesting in a metadata object, itself included.
pub const METADATA_DEPTH: usize = 64;
/// Distinct emoji on one message.
pub const EMOJI_PER_MESSAGE: usize = 100;
/// Pinned messages in one channel.
pub const PINS_PER_CHANNEL: usize = 1_000;
/// Channels that one user can be a member of.
pub const CHANNELS_PER_USER: usize = 100_000;
/// Items in any list of a request, including a message's `mentions`, and in one list response.
pub const BATCH_ITEMS: usize = 1_000;
/// Bytes in a request body.
pub const BODY_BYTES: usize = 4 << 20;
/// Messages in a page.
pub const PAGE_MESSAGES: usize = 100;
/// Bytes in a page. A longer page is truncated.
pub const PAGE_BYTES: usize = 4 << 20;
/// Bytes in all the pages of one batch request.
pub const PAGES_BYTES: usize = 16 << 20;
/// The highest `max_stale`, in seconds.
pub const MAX_STALE_SECONDS: u32 = 86_400;
/// The maximum value of an unread or mention count.
pub const BADGE_COUNT: usize = 100;
/// The number of a user's own messages that an unread count skips before it may stop.
pub const OWN_MESSAGES_PASSED: usize = 1_000;
/// How long a nonce deduplicates sends.
pub const NONCE_WINDOW: Duration = Duration::from_secs(600);
/// How far ahead of the server's clock an imported date may be before it counts as the future.
pub const CLOCK_SKEW: Duration = Duration::from_secs(5);

/// Returns an error that names `field` if `size` exceeds `limit`. Both are measured in `unit`.
pub fn at_most(field: &str, size: usize, limit: usize, unit: &str) -> Result<()> {
    if size <= limit {
        return Ok(());
    }
    Err(Error::limit(format!("`{field}` has {size} {unit}; send at most {limit}")))
}

/// Returns an error that names `field` if `list` has more than [`BATCH_ITEMS`] items.
pub fn items<T>(field: &str, list: &[T]) -> Result<()> {
    if list.len() <= BATCH_ITEMS {
        return Ok(());
    }
    Err(Error::limit(format!("`{field}` has too many items; send at most {BATCH_ITEMS}")))
}

/// A list that keeps only enough items for [`items`] to reject it. A body of tiny items would otherwise use many times
/// its size in memory.
struct BoundedList<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for BoundedList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for BoundedList<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while self.0.len() <= BATCH_ITEMS {
            let Some(item) = items.next_element()? else { return Ok(self) };
            self.0.push(item);
        }
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(self)
    }
}

pub(crate) fn deserialize_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    BoundedList::deserialize(deserializer).map(|list| list.0)
}

pub(crate) fn deserialize_optional_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    Ok(Option::<BoundedList<T>>::deserialize(deserializer)?.map(|list| list.0))
}

/// Validates a `limit` parameter, which must be from 1 to `max`.
pub(crate) fn resolve_limit(limit: Option<u32>, default: usize, max: usize) -> Result<usize> {
    match limit.map_or(default, |limit| limit as usize) {
        limit if (1..=max).contains(&limit) => Ok(limit),
        limit => Err(Error::invalid(format!("`limit` is {limit}; it must be from 1 to {max}"))),
    }
}
