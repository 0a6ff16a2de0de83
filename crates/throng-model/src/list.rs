//! The pagination of every list except message history.

use std::fmt;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::{IntoParams, ToSchema};

use crate::{Error, Result, limits};

/// An opaque position in a list, which the caller passes back unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Cursor(pub String);

impl Cursor {
    /// Encodes a list-specific `position`.
    pub fn encode(position: &impl Serialize) -> Self {
        Self(URL_SAFE_NO_PAD.encode(serde_json::to_vec(position).expect("serializing a position cannot fail")))
    }

    /// Decodes the position that [`Self::encode`] encoded.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        let json = URL_SAFE_NO_PAD.decode(&self.0).ok();
        json.and_then(|json| serde_json::from_slice(&json).ok())
            .ok_or_else(|| Error::invalid("`cursor` is not from this list; pass a `next_cursor` as it was given"))
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The pagination parameters of a list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// The maximum number of items to return.
    #[param(minimum = 1, maximum = 1000, default = 100)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
    /// The `next_cursor` of the previous response.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Cursor>,
}

impl ListQuery {
    /// Returns the validated `limit` and the decoded `cursor`.
    pub fn resolve<T: DeserializeOwned>(&self) -> Result<(usize, Option<T>)> {
        let limit = limits::resolve_limit(self.limit, 100, limits::BATCH_ITEMS)?;
        Ok((limit, self.cursor.as_ref().map(Cursor::decode).transpose()?))
    }
}
