//! Instants, as the API reads and writes them.

use std::{fmt, str::FromStr, time::Duration};

use jiff::{fmt::rfc2822, tz::Offset};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{KnownFormat, ObjectBuilder, RefOr, Schema, SchemaFormat, Type},
};

use crate::{Error, Result};

/// An instant, to the microsecond. It is written in UTC, as `2027-01-04T16:00:00.000Z`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The start of 1900. An earlier date is rejected as an error.
    pub const MIN: Self = Self(-2_208_988_800_000_000);
    /// The start of 9999.
    pub const MAX: Self = Self(253_370_764_800_000_000);

    /// The system clock's time.
    pub fn now() -> Self {
        Self::from_micros(jiff::Timestamp::now().as_microsecond())
    }

    /// From microseconds since 1970, clamped to [`Self::MIN`] and [`Self::MAX`].
    pub fn from_micros(micros: i64) -> Self {
        Self(micros.clamp(Self::MIN.0, Self::MAX.0))
    }

    /// From milliseconds since 1970.
    pub fn from_millis(millis: i64) -> Self {
        Self::from_micros(millis.saturating_mul(1000))
    }

    /// Microseconds since 1970.
    pub fn as_micros(self) -> i64 {
        self.0
    }

    /// Whole milliseconds since 1970.
    pub fn as_millis(self) -> i64 {
        self.0.div_euclid(1000)
    }

    /// The instant that is `duration` later.
    pub fn plus(self, duration: Duration) -> Self {
        Self::from_micros(self.0.saturating_add(duration.as_micros() as i64))
    }

    /// The RFC 3339 form, to the millisecond. It avoids `fmt` because a page formats one for each message.
    pub fn to_ascii(self) -> [u8; 24] {
        let instant = jiff::Timestamp::from_microsecond(self.0).expect("kept within jiff's range");
        let datetime = Offset::UTC.to_datetime(instant);
        let mut text = *b"0000-00-00T00:00:00.000Z";
        let mut write_digits = |digits: std::ops::Range<usize>, mut value: i16| {
            for digit in text[digits].iter_mut().rev() {
                *digit += (value % 10) as u8;
                value /= 10;
            }
        };
        write_digits(0..4, datetime.year());
        write_digits(5..7, datetime.month().into());
        write_digits(8..10, datetime.day().into());
        write_digits(11..13, datetime.hour().into());
        write_digits(14..16, datetime.minute().into());
        write_digits(17..19, datetime.second().into());
        write_digits(20..23, datetime.millisecond());
        text
    }
}

/// Includes microseconds only if they are nonzero, which preserves the order of imported messages within a millisecond.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = self.to_ascii();
        let millis = str::from_utf8(&text[..23]).expect("digits and punctuation");
        match self.0.rem_euclid(1000) {
            0 => write!(f, "{millis}Z"),
            micros => write!(f, "{millis}{micros:03}Z"),
        }
    }
}

/// Accepts RFC 3339, common variants of ISO 8601, and RFC 2822. A date without an offset is rejected as ambiguous.
impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let parsed = text.parse::<jiff::Timestamp>().ok().or_else(|| {
            // `10:00:00 +0100` and `10:00:00 UTC`, as Ruby, Git and BigQuery print them.
            let (time, zone) = text.rsplit_once(' ')?;
            let zone = if zone.eq_ignore_ascii_case("UTC") || zone.eq_ignore_ascii_case("GMT") { "Z" } else { zone };
            format!("{time}{zone}").parse().ok()
        });
        let parsed = parsed.or_else(|| Some(rfc2822::parse(text).ok()?.timestamp()));
        let problem = match parsed.map(jiff::Timestamp::as_microsecond) {
            Some(micros) if micros >= Self::MIN.0 => return Ok(Self::from_micros(micros)),
            Some(_) => "is before 1900",
            None if text.parse::<jiff::civil::Date>().is_ok() => "needs a time and a time zone",
            None => "is not a date that can be read one way only",
        };
        Err(Error::invalid(format!(
            "`{:.64}` {problem}; write it like 2012-03-01T10:00:00Z",
            text.escape_debug().to_string()
        )))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TimestampVisitor;

        impl de::Visitor<'_> for TimestampVisitor {
            type Value = Timestamp;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a date like \"2012-03-01T10:00:00Z\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Timestamp, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_str(TimestampVisitor)
    }
}

impl PartialSchema for Timestamp {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new()
            .schema_type(Type::String)
            .format(Some(SchemaFormat::KnownFormat(KnownFormat::DateTime)))
            .examples(["2027-01-04T16:00:00.000Z"])
            .into()
    }
}

impl ToSchema for Timestamp {}
