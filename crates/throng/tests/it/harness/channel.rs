//! Requests on one channel. Each asserts success, unless its name starts with `try_`.

use std::ops::Range;

use serde_json::{Value, json};

use super::api::{Api, Response, collect_field, encode_segment, generate_name};

#[derive(Clone)]
pub(crate) struct Channel {
    pub(crate) api: Api,
    pub(crate) id: String,
}

impl Api {
    /// Returns a channel with a new random id.
    pub(crate) fn new_channel(&self) -> Channel {
        self.channel(&generate_name("channel"))
    }

    pub(crate) fn channel(&self, id: &str) -> Channel {
        Channel { api: self.clone(), id: id.into() }
    }
}

impl Channel {
    /// The path of `suffix` under this channel.
    pub(crate) fn get_path(&self, suffix: &str) -> String {
        format!("/v1/channels/{}{suffix}", encode_segment(&self.id))
    }

    pub(crate) fn get_message_path(&self, id: &str) -> String {
        self.get_path(&format!("/messages/{id}"))
    }

    pub(crate) fn get_reaction_path(&self, id: &str, emoji: &str, user: &str) -> String {
        self.get_path(&format!("/messages/{id}/reactions/{}/{user}", encode_segment(emoji)))
    }

    /// The path of a member's `action`, such as `ack`.
    pub(crate) fn get_member_path(&self, user: &str, action: &str) -> String {
        format!("/v1/users/{user}/channels/{}/{action}", encode_segment(&self.id))
    }

    pub(crate) async fn try_send_message(&self, message: impl ToString) -> Response {
        self.api.post(&self.get_path("/messages"), message).await
    }

    /// Returns the new message's id.
    pub(crate) async fn send_message(&self, message: Value) -> String {
        self.try_send_message(message).await.expect_status(201)["id"].as_str().unwrap().into()
    }

    pub(crate) async fn send_text(&self, content: &str) -> String {
        self.send_message(json!({"author_id": "ada", "content": content})).await
    }

    /// An import record for a message whose content is its id.
    pub(crate) fn build_record(&self, id: u64) -> Value {
        let id = id.to_string();
        json!({"type": "message", "channel_id": self.id, "id": id, "author_id": "ada", "content": id})
    }

    pub(crate) async fn import_messages(&self, ids: Range<u64>) {
        self.api.import(ids.map(|id| self.build_record(id))).await.expect_status(200);
    }

    pub(crate) async fn get_page(&self, query: &str) -> Value {
        self.api.get(&self.get_path(&format!("/messages?{query}"))).await.expect_status(200)
    }

    pub(crate) async fn get_contents(&self, query: &str) -> Vec<String> {
        collect_field(&self.get_page(query).await["messages"], "content")
    }

    /// Every message, oldest first.
    pub(crate) async fn get_history(&self) -> Value {
        let mut messages: Vec<Value> = Vec::new();
        loop {
            let after = messages.last().map_or("0", |message| message["id"].as_str().unwrap());
            let page = self.get_page(&format!("limit=100&after={after}")).await;
            messages.extend(page["messages"].as_array().unwrap().iter().rev().cloned());
            if page["has_newer"] == false {
                return messages.into();
            }
        }
    }

    /// Adds a new user as a member, and returns the user id.
    pub(crate) async fn add_new_member(&self) -> String {
        let user = generate_name("user");
        self.add_member(&user).await;
        user
    }

    pub(crate) async fn add_member(&self, user: &str) {
        self.api.post(&self.get_path("/members"), json!({"user_ids": [user]})).await.expect_status(204);
    }
}
