//! Searches encoded JSON for a user's id, without parsing it.

use throng_model::UserId;

/// Holds the id as a JSON string.
pub(crate) struct UserIdMatcher(String);

impl UserIdMatcher {
    pub(crate) fn new(user_id: &UserId) -> Self {
        Self(serde_json::to_string(user_id).expect("an id is serializable as JSON"))
    }

    /// Whether any string in `json` equals the id.
    pub(crate) fn is_match(&self, json: &[u8]) -> bool {
        str::from_utf8(json).is_ok_and(|json| json.contains(&self.0))
    }
}
