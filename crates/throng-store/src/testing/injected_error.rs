//! The error that an injected fault returns.

use crate::error::Error;

pub(super) fn new_injected_error(fault: &str) -> Error {
    Error::Unavailable(format!("injected fault: {fault}"))
}
