//! Parses JSON, and reports the path of the field that caused an error.

use serde::Deserialize;

use crate::{Error, Result};

/// Parses a request, which is always a JSON object. A byte-order mark may come first.
pub fn from_json<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    // Derived deserializers would also accept an array of the fields' values.
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(Error::invalid("expected a JSON object"));
    }
    // Tracking the path slows parsing, so it is done only in a second pass after a failure.
    serde_json::from_slice(bytes).map_err(|error| {
        match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(bytes)) {
            Err(path_error) if path_error.path().iter().len() > 0 && !error.is_eof() => {
                Error::invalid(format!("`{}`: {error}", path_error.path()))
            }
            _ => Error::invalid(error.to_string()),
        }
    })
}
