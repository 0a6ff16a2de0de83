//! Hashes of text that callers choose. Each is keyed at random for this process, so none is stored or sent.

use std::{
    hash::{BuildHasher, Hash},
    sync::LazyLock,
};

use foldhash::quality::RandomState;
use siphasher::sip128::{Hasher128, SipHasher13};

/// A fast 64-bit hash for a table index or a Bloom filter. Different values can have the same one.
pub(crate) fn compute_fingerprint(value: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    #[cfg(test)]
    if tests::FORCE_COLLISIONS.get() {
        return 0;
    }
    KEY.hash_one(value)
}

/// A 128-bit SipHash, which replaces a value where millions are held. Equal digests mean equal values: without the key,
/// a caller cannot do better than a chance of 2^-128 for each pair.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Digest([u64; 2]);

impl Digest {
    pub(crate) fn new(value: impl Hash) -> Self {
        static KEYED_HASHER: LazyLock<SipHasher13> = LazyLock::new(|| {
            let mut key = [0; 16];
            getrandom::fill(&mut key).expect("the operating system provides random bytes");
            SipHasher13::new_with_key(&key)
        });
        let mut hasher = *KEYED_HASHER;
        value.hash(&mut hasher);
        let hash = hasher.finish128();
        Self([hash.h1, hash.h2])
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, sync::Arc};

    use serde_json::{Value, json};
    use throng_model::{MessageId, PageQuery, SendMessage};
    use throng_store_embedded::EmbeddedStore;

    use crate::{Config, EncodedJson, SCHEMA, Service, commands};

    thread_local! {
        /// Makes every fingerprint that this thread computes equal.
        pub(super) static FORCE_COLLISIONS: Cell<bool> = const { Cell::new(false) };
    }

    fn parse<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
        text.parse().unwrap()
    }

    fn decode(json: &EncodedJson) -> Value {
        serde_json::from_slice(&json.0).unwrap()
    }

    #[tokio::test]
    async fn colliding_fingerprints_merge_nothing() {
        FORCE_COLLISIONS.set(true);
        let directory = tempfile::tempdir().unwrap();
        let store = Arc::new(EmbeddedStore::open(directory.path(), &SCHEMA, 32 << 20).unwrap());
        let service = Service::new(store, Config::default(), None).await.unwrap();
        service.start().await.unwrap();

        let import_line = |external_id| {
            let line = json!({"type": "message", "channel_id": "c", "author_id": "bob", "content": "",
                "created_at": "2020-01-01T00:00:00Z", "external_id": external_id});
            line.to_string()
        };
        let member_line = json!({"type": "member", "channel_id": "c", "user_id": "ada", "last_read_id": "1"});
        let lines = [import_line("1"), import_line("2"), member_line.to_string()].join("\n");
        let imported = service.import(lines.as_bytes()).await.unwrap();
        assert_eq!(imported.added, 2);

        let send = |nonce| {
            let message = SendMessage::new(parse("cy"), "");
            let message = Box::new(SendMessage { nonce: Some(parse(nonce)), mentions: vec![parse("bob")], ..message });
            service.write(commands::SendMessage { channel_id: parse("c"), message })
        };
        let (first, second) = tokio::try_join!(send("1"), send("2")).unwrap();
        assert!(first.created && second.created);
        let messages = decode(&service.list_user_messages(parse("cy"), Default::default()).await.unwrap());
        assert_eq!(messages["messages"].as_array().unwrap().len(), 2);
        let states = decode(&service.list_read_states(parse("ada"), Default::default()).await.unwrap());
        let state = &states["read_states"][0];
        assert_eq!((&state["unread_count"], &state["mention_count"]), (&json!(4), &json!(0)));

        let message_id: MessageId = imported.ids[0];
        let react = |user_id| {
            service.write(commands::SetReaction {
                channel_id: parse("c"),
                message_id,
                emoji: parse("👍"),
                user_id: parse(user_id),
                is_present: true,
            })
        };
        tokio::try_join!(react("ada"), react("bob")).unwrap();
        react("cy").await.unwrap();
        assert_eq!(decode(&service.get_message(parse("c"), message_id).await.unwrap())["reactions"][0]["count"], 3);
        let query = PageQuery { viewer_id: Some(parse("dee")), ..PageQuery::default() };
        let page = service.get_page(parse("c"), query).await.unwrap();
        assert_eq!(decode(&EncodedJson(page.body.json().clone()))["viewer_reactions"], json!([]));
        service.close().await;
    }
}
