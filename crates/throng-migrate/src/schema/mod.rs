//! Keyspace schemas. `metadata` reads one from `system_schema`, `check` compares two, and `create` generates and runs
//! the DDL.
//!
//! `DESCRIBE` would be shorter, but older servers lack it and its text cannot be renamed without parsing it.

mod check;
mod create;
mod metadata;

pub(crate) use check::{find_mismatches, list_warnings};
pub(crate) use create::{CreateStatement, list_derived_objects, list_missing_objects};
pub(crate) use metadata::{ColumnRole, Schema, Table, TablePair};
