//! The JSON encoding of register values.

use serde::{Serialize, de::DeserializeOwned};
use throng_model::{Code, Error, Result};
use throng_store::Register;

/// A register's decoded value, with the state that a compare-and-swap must expect.
pub struct Versioned<T> {
    /// The register as it was read.
    pub register: Register,
    /// Its decoded value.
    pub value: T,
}

impl<T: DeserializeOwned + Default> Versioned<T> {
    /// Decodes `register`, which was read under `name`.
    pub fn decode(name: &str, register: Register) -> Result<Self> {
        decode_register(name, &register).map(|value| Self { register, value })
    }
}

/// Decodes the value of the register `name`. A register that was never written decodes to `T::default()`.
pub(crate) fn decode_register<T: DeserializeOwned + Default>(name: &str, register: &Register) -> Result<T> {
    if register.version == 0 {
        return Ok(T::default());
    }
    serde_json::from_str(&register.value).map_err(|error| {
        let detail = format!("register `{name}` is corrupt ({error}); only Throng may write to its tables");
        Error::new(Code::Internal, detail)
    })
}

/// Encodes `value` for a register.
pub fn encode_register(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("register values serialize to JSON")
}
