//! Parsers for flag values.

/// Returns a parser for counts from 1 to `u32::MAX`.
pub(super) fn create_positive_parser() -> clap::builder::RangedU64ValueParser {
    clap::value_parser!(u64).range(1..=u32::MAX.into())
}
