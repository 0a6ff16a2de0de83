//! After random writes, an export imported into an empty server returns the same response to every read.

use fastrand::Rng;
use throng_client::*;

use crate::harness::{Server, Store, TempDirectory, wait_until};

const CHANNELS: [&str; 3] = ["general", "team/общий ?#%2e", "7"];
const USERS: [&str; 4] = ["ada", "bob@example.org", "c d+e", "李"];
const EMOJI: [&str; 4] = ["👍", "❤", "❤\u{fe0f}", "party:77"];
const TEXTS: [&str; 4] = ["", "hi", "two\r\nlines \"quoted\" \0 \u{2028}", "\u{feff}👩‍🔬"];
const METADATA: [&str; 3] = ["{}", r#"{"n": 18446744073709551615, "x": 1.10}"#, "{\n\"files\": [{\"a\": \"b\\n\"}]}"];
const STEP_COUNT: usize = 250;

#[tokio::test]
async fn round_trips_from_embedded_to_embedded() {
    for seed in 0..4 {
        assert_round_trip(seed, Store::new_directory(), Store::new_directory()).await;
    }
}

#[tokio::test]
async fn round_trips_from_embedded_to_cql() {
    assert_round_trip(4, Store::new_directory(), Store::new_keyspace()).await;
}

#[tokio::test]
async fn round_trips_from_cql_to_embedded() {
    assert_round_trip(5, Store::new_keyspace(), Store::new_directory()).await;
}

async fn assert_round_trip(seed: u64, from: Store, to: Store) {
    let source = Server::start(from);
    let target = Server::start(to);
    let directory = TempDirectory::new();
    let mut workload = RandomWorkload { client: &source.client, rng: Rng::with_seed(seed), sent: Vec::new() };
    for _ in 0..STEP_COUNT {
        if let Err(error) = workload.run_step().await {
            assert!(matches!(error.code(), Some(Code::NotFound | Code::NotMember)), "seed {seed}: {error}");
        }
    }
    let expected = collect_reads(&source).await.unwrap();
    assert!(expected.iter().any(|(label, _)| label.starts_with("reactors")), "seed {seed} created no reactions");

    directory.run(&source.node.url, "export all.jsonl.zst").await.expect_success("Exported");
    // The second time must change nothing.
    for expected_text in ["0 were there already", "Loaded 0 messages"] {
        directory.run(&target.node.url, "import all.jsonl.zst").await.expect_success(expected_text);
        let actual = collect_reads(&target).await.unwrap();
        for (actual, expected) in actual.iter().zip(&expected) {
            assert_eq!(actual, expected, "seed {seed}");
        }
        assert_eq!(actual.len(), expected.len(), "seed {seed}");
    }
}

/// Makes every kind of write, at random.
struct RandomWorkload<'a> {
    client: &'a Client,
    rng: Rng,
    sent: Vec<(ChannelId, MessageId)>,
}

impl RandomWorkload<'_> {
    fn choose_value<T: std::str::FromStr<Err: std::fmt::Debug>>(&mut self, from: &[&str]) -> T {
        self.rng.choice(from).unwrap().parse().unwrap()
    }

    fn choose_users(&mut self) -> Vec<UserId> {
        (0..self.rng.usize(..3)).map(|_| self.choose_value(&USERS)).collect()
    }

    async fn run_step(&mut self) -> Result<()> {
        let client = self.client;
        let (user, emoji): (UserId, Emoji) = (self.choose_value(&USERS), self.choose_value(&EMOJI));
        let content = self.choose_value(&TEXTS);
        let metadata = Some(self.choose_value(&METADATA));
        let mentions = self.choose_users();
        let recent = &self.sent[self.sent.len().saturating_sub(12)..];
        let (channel, id) = match self.rng.choice(recent) {
            Some(earlier) if self.rng.u8(..4) > 0 => earlier.clone(),
            _ => (self.choose_value(&CHANNELS), MessageId(1)),
        };
        match self.rng.u32(..200) {
            0..50 => {
                let reply_to = self.rng.bool().then_some(id);
                let mention_everyone = self.rng.u8(..8) == 0;
                let plain = SendMessage::new(user, content);
                let message = SendMessage { reply_to, mentions, mention_everyone, metadata, ..plain };
                self.sent.push((channel.clone(), client.send(&channel, message).await?.id));
            }
            50..58 => {
                let created_at = Some(self.choose_value(&["2012-03-01T10:00:00Z", "2020-03-01T10:00:00.000007Z"]));
                let external_id = Some(self.sent.len().to_string());
                let old =
                    MessageRecord { created_at, external_id, ..MessageRecord::new(channel.clone(), user, content) };
                self.sent.push((channel, client.import(&[Record::Message(old)]).await?.ids[0]));
            }
            58..64 => {
                let count = Some(self.rng.u32(3..50));
                let counted = ReactionsRecord { channel_id: channel, message_id: id, emoji, user_ids: mentions, count };
                client.import(&[Record::Reactions(counted)]).await?;
            }
            64..80 => {
                let edit =
                    EditMessage { content: Some(content), mentions: Some(mentions), metadata, ..Default::default() };
                client.edit(&channel, id, &edit).await?;
            }
            80..86 => client.delete(&channel, id).await?,
            86..88 => client.bulk_delete(&channel, vec![id, id.next()]).await?,
            88..125 => client.react(&channel, id, &emoji, &user).await?,
            125..140 => client.unreact(&channel, id, &emoji, &user).await?,
            140..150 => client.pin(&channel, id).await?,
            150..154 => client.unpin(&channel, id).await?,
            154..168 => {
                let last_read_id = self.rng.choice([None, Some(id), Some(MessageId::ZERO)]).unwrap();
                client.add_members(&channel, &AddMembers { user_ids: vec![user], last_read_id }).await?;
            }
            168..171 => client.remove_member(&channel, &user).await?,
            171..180 => client.ack(&user, &channel, self.rng.bool().then_some(id)).await?,
            180..184 => client.acks(vec![AckItem { user_id: user, channel_id: channel, message_id: Some(id) }]).await?,
            184..192 => client.mark_unread(&user, &channel, id).await?,
            192..198 => drop(client.update_channel(&channel, &UpdateChannel { metadata }).await?),
            198 => client.delete_channel(&channel).await?,
            _ => {
                client.erase_user(&user).await?;
                let done = async || client.erasure(&user).await.unwrap().status == ErasureStatus::Done;
                wait_until("the user is erased", done).await;
            }
        }
        Ok(())
    }
}

/// Returns each read's label and its response as text, which exposes any rounded number.
async fn collect_reads(server: &Server) -> Result<Vec<(String, String)>> {
    let client = &server.client;
    let all = ListQuery { limit: Some(1000), cursor: None };
    let mut reads = Vec::new();
    let mut record_read = |label: String, response: &dyn std::fmt::Debug| reads.push((label, format!("{response:?}")));

    let mut channels = client.channels(&all).await?.channels;
    channels.sort_by(|a, b| a.channel_id.cmp(&b.channel_id));
    record_read("channels".into(), &channels);
    for channel in CHANNELS.map(ChannelId::trusted) {
        record_read(format!("channel {channel}"), &client.channel(&channel).await?);
        record_read(format!("members of {channel}"), &client.members(&channel, &all).await?);
        record_read(format!("pins of {channel}"), &client.pins(&channel, &all).await?);
        for Message { id, reactions, .. } in server.get_history(&channel).await {
            record_read(format!("message {id}"), &client.message(&channel, id).await?);
            for Reaction { emoji, .. } in reactions {
                record_read(
                    format!("reactors to {id} with {emoji}"),
                    &client.reactors(&channel, id, &emoji, &all).await?,
                );
            }
        }
    }
    for user in USERS.map(UserId::trusted) {
        let view = PageQuery { limit: Some(100), viewer_id: Some(user.clone()), ..PageQuery::default() };
        let requests = CHANNELS.map(|channel| PageRequest::new(ChannelId::trusted(channel), view.clone()));
        record_read(format!("pages of {user}"), &client.pages(requests.into()).await?);
        let inbox = ReadStateQuery { order: ReadStateOrder::Activity, with_last_message: true, ..Default::default() };
        record_read(format!("inbox of {user}"), &client.read_states(&user, &inbox).await?);
        // The API leaves this list's order to the store.
        let mut written = client.user_messages(&user, &all).await?.messages;
        written.sort_by_key(|message| (message.channel_id.clone(), message.id));
        record_read(format!("messages of {user}"), &written);
    }
    Ok(reads)
}
