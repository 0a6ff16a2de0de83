//! Random histories agree with the model: on every store, with faults, evictions and restarts, and across nodes.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use throng_model::{
    Ack, AckItem, Acks, AddMembers, ChannelId, Code, Cursor, EditMessage, Emoji, ErasureStatus, ListQuery, MarkUnread,
    Message, MessageId, MessageList, MessageRecord, PageQuery, ReadStateList, ReadStateOrder, ReadStateQuery, Record,
    Result, SendMessage, Timestamp, UpdateChannel, UserId,
};
use throng_service::{Config, SCHEMA, Service};
use throng_store::{
    Store,
    testing::{FaultInjectingStore, Faults, NetworkFaults, SimulatedCluster, create_test_cql_url},
};
use tokio::time::Instant;

use crate::{
    harness::{
        SimulatedNetwork, WallClock, create_small_config, get_seeds, parse_json, parse_str, read_page,
        retry_transient_errors, run_with_paused_time, wait_until,
    },
    model,
    stores::{open_cql_store, open_embedded_store},
    writes::ChannelWrites,
};

#[tokio::test]
async fn agrees_with_model_on_embedded_store_with_faults_and_restarts() {
    for seed in get_seeds(4) {
        let (data_directory, clock, network) =
            (tempfile::tempdir().unwrap(), WallClock::new(), Arc::new(SimulatedNetwork::default()));
        let mut history = History::new(seed);
        for restart_index in 0..3 {
            let store = Arc::new(FaultInjectingStore::new(open_embedded_store(data_directory.path()), seed));
            let service = network
                .start_node("only", store.clone(), create_small_config(&clock, (seed + restart_index) % 2 == 0))
                .await
                .unwrap();
            store.set_faults(Faults { fail_reads: 0.005, fail_before: 0.02, fail_after: 0.02, ..Faults::default() });
            history.run_steps(std::slice::from_ref(&service), 250).await;
            service.close().await;
            // Ids must keep increasing although the clock steps back.
            clock.offset_micros.fetch_sub(5_000_000, std::sync::atomic::Ordering::Relaxed);
        }
    }
}

#[tokio::test]
async fn agrees_with_model_on_cql_store_with_two_nodes() {
    let (url, clock, network) = (create_test_cql_url(), WallClock::new(), Arc::new(SimulatedNetwork::default()));
    let mut history = History::new(get_seeds(1).start);
    for evict in [false, true] {
        let mut nodes = Vec::new();
        for address in ["a", "b"] {
            let store = open_cql_store(&url).await;
            nodes.push(network.start_node(address, store, create_small_config(&clock, evict)).await.unwrap());
        }
        history.run_steps(&nodes, 400).await;
        for node in nodes {
            node.close().await;
        }
    }
}

#[test]
fn agrees_with_model_with_node_crashes_and_lost_or_delayed_writes() {
    for seed in get_seeds(6) {
        run_with_paused_time(seed, async {
            let (store, clock, network) =
                (SimulatedCluster::new(&SCHEMA, seed), WallClock::new(), Arc::new(SimulatedNetwork::default()));
            let (mut history, mut clients, mut nodes) = (History::new(seed), Vec::new(), Vec::new());
            for restart_index in 0..6 {
                store.set_faults(NetworkFaults::default());
                let client = store.connect();
                let config = create_small_config(&clock, (seed + restart_index) % 2 == 0);
                nodes.push(
                    network
                        .start_node(&format!("node{restart_index}"), client.clone() as Arc<dyn Store>, config)
                        .await
                        .unwrap(),
                );
                clients.push(client);
                if nodes.len() > 3 {
                    clients.remove(0).set_disconnected(true);
                    network.disconnect_node(&format!("node{}", restart_index - 3));
                    nodes.remove(0);
                }
                store.set_faults(NetworkFaults {
                    loss_probability: 0.01,
                    delay_probability: 0.01,
                    response_loss_probability: 0.002,
                    ..NetworkFaults::default()
                });
                history.run_steps(&nodes, 120).await;
            }
        });
    }
}

const USERS: [&str; 4] = ["ada", "bob", "cy", "общий"];
const EMOJI: [&str; 3] = ["👍", "❤", "❤\u{fe0f}"];

pub(crate) struct History {
    rng: Rng,
    channels: BTreeMap<ChannelId, model::Channel>,
    /// The last send, which may be retried immediately.
    erased_users: Vec<UserId>,
    last_send: Option<(ChannelId, SendMessage, MessageId)>,
    serial: u64,
}

/// Reads every page of a list, `limit` items at a time.
async fn read_all_pages<T, F: Future<Output = Result<(Vec<T>, Option<Cursor>)>>>(
    limit: u32,
    read: impl Fn(ListQuery) -> F,
) -> Result<Vec<T>> {
    let (mut all, mut cursor) = (Vec::new(), None);
    let mut previous_timed_out = false;
    loop {
        let start = Instant::now();
        let (items, next) =
            retry_transient_errors(|| read(ListQuery { limit: Some(limit), cursor: cursor.clone() })).await?;
        let timed_out = start.elapsed() >= Config::default().timeout / 2;
        assert!(
            items.len() == limit as usize || next.is_none() || timed_out,
            "a short page must be the last or have timed out"
        );
        assert!(
            !items.is_empty() || cursor.is_none() || timed_out || previous_timed_out,
            "a cursor led to an empty page"
        );
        previous_timed_out = timed_out;
        all.extend(items);
        cursor = next;
        if cursor.is_none() {
            return Ok(all);
        }
    }
}

fn parse_message_list(json: throng_service::EncodedJson) -> (Vec<Message>, Option<Cursor>) {
    let list: MessageList = parse_json(&json);
    assert_eq!(serde_json::to_vec(&list).unwrap(), json.0, "the server's encoding differs from the model's");
    (list.messages, list.next_cursor)
}

impl History {
    pub(crate) fn new(seed: u64) -> Self {
        println!("seed {seed}");
        let channels = ["general", "team/общий", "z"].map(|id| (parse_str(id), model::Channel::default())).into();
        Self { rng: Rng::with_seed(seed), channels, last_send: None, erased_users: Vec::new(), serial: 0 }
    }

    pub(crate) async fn run_steps(&mut self, nodes: &[Service], steps: usize) {
        self.last_send = None;
        for _ in 0..steps {
            // One channel gets most of the traffic, so that its history grows long.
            let channel_id = self.channels.keys().nth(self.rng.usize(..6).saturating_sub(3)).unwrap().clone();
            let [writer, reader] = [(); 2].map(|()| &nodes[self.rng.usize(..nodes.len())]);
            self.run_random_write(writer, channel_id.clone()).await;
            self.run_random_read(reader, channel_id).await;
        }
    }

    /// Verifies every message and every unread count, and makes random reads of the rest.
    pub(crate) async fn verify_state(&mut self, node: &Service) {
        for channel_id in self.channels.keys().cloned().collect::<Vec<_>>() {
            let channel = &self.channels[&channel_id];
            for &id in channel.messages.keys().step_by(20).chain([&MessageId::MAX]) {
                let viewer_id = Some(parse_str(self.rng.choice(USERS).unwrap()));
                let query = PageQuery { around: Some(id), viewer_id, ..PageQuery::default() };
                let expected = channel.get_page(query.window().unwrap(), query.viewer_id.as_ref());
                assert_eq!(
                    retry_transient_errors(|| read_page(node, &channel_id, query.clone())).await.unwrap(),
                    expected,
                    "{query:?}"
                );
            }
            for _ in 0..60 {
                self.run_random_read(node, channel_id.clone()).await;
            }
        }
        for user in USERS {
            self.verify_read_states(node, parse_str(user), 8).await;
        }
    }

    fn pick_user(&mut self) -> UserId {
        parse_str(self.rng.choice(USERS).unwrap())
    }

    fn pick_users(&mut self) -> Vec<UserId> {
        (0..self.rng.usize(..3)).map(|_| self.pick_user()).collect()
    }

    /// Usually returns the id of a message, often a recent one, and sometimes an adjacent or extreme id.
    fn pick_message_id(&mut self, channel_id: &ChannelId) -> MessageId {
        let ids = self.channels[channel_id].messages.keys().rev();
        let depth = if self.rng.bool() { 4 } else { usize::MAX };
        let id = self.rng.choice(ids.take(depth)).copied().unwrap_or_default();
        match self.rng.u8(..20) {
            0 => id.next(),
            1 => id.previous(),
            2 => MessageId::ZERO,
            3 => MessageId::MAX,
            _ => id,
        }
    }

    async fn run_random_write(&mut self, node: &Service, channel_id: ChannelId) {
        let (id, user, clone_channel_id) = (self.pick_message_id(&channel_id), self.pick_user(), || channel_id.clone());
        let (exists, is_added) = (self.channels[&channel_id].messages.contains_key(&id), self.rng.u8(..3) > 0);
        let assert_found = |outcome: Result<()>| {
            assert_eq!(outcome.err().map(|error| error.code), (is_added && !exists).then_some(Code::NotFound))
        };
        match self.rng.u32(..1000) {
            0..350 => self.send_new_message(node, channel_id).await,
            350..380 => self.repeat_send(node).await,
            380..470 => self.edit_message(node, channel_id, id).await,
            470..570 => {
                let mut ids = vec![id];
                if self.rng.u8(..8) == 0 {
                    ids.extend(
                        self.channels[&channel_id]
                            .messages
                            .range(..=id)
                            .rev()
                            .take(self.rng.usize(..15))
                            .map(|(&id, _)| id),
                    );
                }
                retry_transient_errors(|| node.delete_messages(clone_channel_id(), ids.clone())).await.unwrap();
                ids.into_iter().for_each(|id| self.get_channel_mut(&channel_id).delete_message(id));
            }
            570..730 => {
                let emoji: Emoji = parse_str(self.rng.choice(EMOJI).unwrap());
                assert_found(
                    retry_transient_errors(|| {
                        node.set_reaction(clone_channel_id(), id, emoji.clone(), user.clone(), is_added)
                    })
                    .await,
                );
                self.get_channel_mut(&channel_id).set_reaction(id, &emoji, &user, is_added);
            }
            730..770 => {
                assert_found(retry_transient_errors(|| node.set_pinned(clone_channel_id(), id, is_added)).await);
                self.get_channel_mut(&channel_id).messages.entry(id).and_modify(|message| message.pinned = is_added);
            }
            770..810 => self.import_messages(node, channel_id).await,
            810..985 => self.move_cursor(node, channel_id, user, id).await,
            985..992 => {
                let update = UpdateChannel { metadata: Some(parse_str(format!(r#"{{"n": {}}}"#, self.rng.u64(..)))) };
                retry_transient_errors(|| node.update_channel(clone_channel_id(), update.clone())).await.unwrap();
                let channel = self.get_channel_mut(&channel_id);
                (channel.in_use, channel.metadata) = (true, update.metadata.unwrap());
            }
            992..996 => {
                retry_transient_errors(|| node.delete_channel(clone_channel_id())).await.unwrap();
                let channel = self.get_channel_mut(&channel_id);
                *channel = model::Channel { head: channel.head, ..Default::default() };
            }
            _ => {
                retry_transient_errors(|| node.erase_user(user.clone())).await.unwrap();
                wait_until(async || {
                    node.get_erasure_status(user.clone()).await.is_ok_and(|job| job.status == ErasureStatus::Done)
                })
                .await;
                self.channels.values_mut().for_each(|channel| channel.erase_user(&user));
                self.erased_users.push(user);
            }
        }
    }

    fn get_channel_mut(&mut self, channel_id: &ChannelId) -> &mut model::Channel {
        self.channels.get_mut(channel_id).unwrap()
    }

    async fn send_new_message(&mut self, node: &Service, channel_id: ChannelId) {
        self.serial += 1;
        let send = SendMessage {
            nonce: Some(parse_str(self.serial.to_string())),
            reply_to: Some(self.pick_message_id(&channel_id)).filter(|&id| id != MessageId::ZERO && self.rng.bool()),
            mentions: self.pick_users(),
            mention_everyone: self.rng.u8(..5) == 0,
            metadata: self.rng.bool().then(|| parse_str(r#"{"big": 18446744073709551615, "s": "a \" b"}"#)),
            ..SendMessage::new(self.pick_user(), self.rng.choice(["", "hi", "\"\\\n\0 é"]).unwrap())
        };
        let message: Message = parse_json(
            &retry_transient_errors(|| node.send_message(channel_id.clone(), send.clone())).await.unwrap().message,
        );
        assert!(message.id > self.get_channel_mut(&channel_id).head, "message id {} did not increase", message.id);
        assert_eq!(
            (&message.content, &message.mentions, message.reply_to),
            (&send.content, &send.mentions, send.reply_to)
        );
        assert_eq!(
            (message.mention_everyone, &message.metadata),
            (send.mention_everyone, &send.metadata.clone().unwrap_or_default())
        );
        self.last_send = Some((channel_id.clone(), send, message.id));
        self.get_channel_mut(&channel_id).add_message(message);
    }

    async fn repeat_send(&mut self, node: &Service) {
        let Some((channel_id, send, id)) = &self.last_send else { return };
        let outcome = retry_transient_errors(|| node.send_message(channel_id.clone(), send.clone())).await;
        let outcome =
            outcome.map(|sent| (sent.created, parse_json::<Message>(&sent.message))).map_err(|error| error.code);
        assert_eq!(
            outcome,
            self.channels[channel_id]
                .messages
                .get(id)
                .map(|message| (false, message.clone()))
                .ok_or(Code::MessageDeleted)
        );
    }

    async fn edit_message(&mut self, node: &Service, channel_id: ChannelId, id: MessageId) {
        let edit = EditMessage {
            content: self.rng.choice([None, Some("hi"), Some("edited")]).unwrap().map(String::from),
            mentions: self.rng.bool().then(|| self.pick_users()),
            mention_everyone: self.rng.choice([None, Some(true), Some(false)]).unwrap(),
            metadata: (self.rng.u8(..4) == 0).then(|| parse_str("{}")),
            if_version: None,
        };
        let edited = retry_transient_errors(|| node.edit_message(channel_id.clone(), id, edit.clone()))
            .await
            .map(|json| parse_json::<Message>(&json));
        match self.get_channel_mut(&channel_id).edit_message(id, edit) {
            Some((expected, content_changed)) => {
                let edited = edited.unwrap();
                if content_changed {
                    expected.edited_at = Some(edited.edited_at.expect("a content change must set edited_at"));
                }
                assert_eq!(&edited, expected);
            }
            None => assert_eq!(edited.unwrap_err().code, Code::NotFound),
        }
    }

    /// Imports old messages in random order. Some of them exist already or were deleted.
    async fn import_messages(&mut self, node: &Service, channel_id: ChannelId) {
        let count = if self.rng.u8(..8) == 0 { 130 } else { self.rng.usize(1..15) };
        let (author, mut lines, mut records) = (self.rng.bool().then(|| self.pick_user()), Vec::new(), Vec::new());
        for _ in 0..count {
            let created_at = Timestamp::from_millis(1_600_000_000_000 + self.rng.i64(0..300));
            let record = MessageRecord {
                id: Some(MessageId::at(created_at)),
                mentions: self.pick_users(),
                mention_everyone: self.rng.bool(),
                ..MessageRecord::new(
                    channel_id.clone(),
                    author.clone().unwrap_or_else(|| self.pick_user()),
                    "old".into(),
                )
            };
            serde_json::to_writer(&mut lines, &Record::Message(record.clone())).unwrap();
            lines.push(b'\n');
            records.push(MessageRecord { created_at: Some(created_at), ..record });
        }
        let imported = retry_transient_errors(|| node.import(&lines)).await.unwrap();
        assert_eq!(imported.ids, records.iter().map(|record| record.id.unwrap()).collect::<Vec<_>>());
        // Every record predates every erasure.
        records.retain(|record| !self.erased_users.contains(&record.author_id));
        assert_eq!(imported.erased.messages as usize, count - records.len());
        for mut record in records {
            record.mentions.retain(|user| !self.erased_users.contains(user));
            self.get_channel_mut(&channel_id)
                .add_message(serde_json::from_value(serde_json::to_value(record).unwrap()).unwrap());
        }
    }

    async fn move_cursor(&mut self, node: &Service, channel_id: ChannelId, user: UserId, id: MessageId) {
        let (choice, requested_id) = (self.rng.u8(..20), (self.rng.u8(..5) > 0).then_some(id));
        let (clone_channel_id, clone_user_id) = (|| channel_id.clone(), || user.clone());
        let channel = self.get_channel_mut(&channel_id);
        let (is_member, head) = (channel.cursors.contains_key(&user), channel.head);
        let cursor = requested_id.map_or(channel.get_newest_id().unwrap_or_default(), |id| id.min(head));
        let assert_membership = |outcome: Result<()>| {
            assert_eq!(outcome.err().map(|error| error.code), (!is_member).then_some(Code::NotMember))
        };
        match choice {
            0..5 => {
                retry_transient_errors(|| {
                    node.add_members(
                        clone_channel_id(),
                        AddMembers { user_ids: vec![clone_user_id()], last_read_id: requested_id },
                    )
                })
                .await
                .unwrap();
                channel.in_use = true;
                channel.cursors.entry(user).or_insert(cursor);
            }
            5..7 => {
                retry_transient_errors(|| node.remove_member(clone_channel_id(), clone_user_id())).await.unwrap();
                channel.cursors.remove(&user);
            }
            7..13 => {
                assert_membership(
                    retry_transient_errors(|| {
                        node.mark_unread(clone_user_id(), clone_channel_id(), MarkUnread { message_id: id })
                    })
                    .await,
                );
                channel.cursors.entry(user).and_modify(|old| *old = id.previous().min(head));
            }
            _ => {
                if choice % 2 == 0 {
                    assert_membership(
                        retry_transient_errors(|| {
                            node.ack(clone_user_id(), clone_channel_id(), Ack { message_id: requested_id })
                        })
                        .await,
                    );
                } else {
                    let acks = Acks {
                        acks: vec![
                            AckItem {
                                user_id: clone_user_id(),
                                channel_id: clone_channel_id(),
                                message_id: requested_id
                            };
                            2
                        ],
                    };
                    retry_transient_errors(|| node.ack_batch(acks.clone())).await.unwrap();
                }
                channel.cursors.entry(user).and_modify(|old| *old = cursor.max(*old));
            }
        }
    }

    async fn run_random_read(&mut self, node: &Service, channel_id: ChannelId) {
        let (id, user, limit, clone_channel_id) =
            (self.pick_message_id(&channel_id), self.pick_user(), self.rng.u32(1..9), || channel_id.clone());
        let channel = &self.channels[&channel_id];
        match self.rng.u8(..40) {
            0..20 => {
                let anchor_index = self.rng.u8(..4);
                let anchored = |anchor| (anchor_index == anchor).then_some(id);
                let viewer_id = self.rng.bool().then_some(user);
                let limit = Some(self.rng.choice([1, 4, 4, 9, 100]).unwrap());
                let query = PageQuery {
                    limit,
                    before: anchored(0),
                    after: anchored(1),
                    around: anchored(2),
                    viewer_id,
                    max_stale: None,
                };
                let expected = channel.get_page(query.window().unwrap(), query.viewer_id.as_ref());
                assert_eq!(
                    retry_transient_errors(|| read_page(node, &channel_id, query.clone())).await.unwrap(),
                    expected,
                    "{query:?}"
                );
            }
            20..23 => {
                let found = retry_transient_errors(|| node.get_message(clone_channel_id(), id))
                    .await
                    .map(|json| parse_json::<Message>(&json));
                assert_eq!(found.map_err(|error| error.code), channel.messages.get(&id).cloned().ok_or(Code::NotFound));
            }
            23..33 => self.verify_read_states(node, user, limit).await,
            33..35 => {
                let emoji = self.rng.choice(EMOJI).unwrap();
                let read = async |query| {
                    node.list_reactors(clone_channel_id(), id, parse_str(emoji), query)
                        .await
                        .map(|list| (list.user_ids, list.next_cursor))
                };
                assert_eq!(
                    read_all_pages(limit.min(2), read).await.ok(),
                    channel.messages.contains_key(&id).then(|| channel.list_reactors(id, emoji))
                );
            }
            35 => {
                let pinned: Vec<_> =
                    channel.messages.values().rev().filter(|message| message.pinned).cloned().collect();
                assert_eq!(
                    read_all_pages(limit, async |query| node
                        .list_pins(clone_channel_id(), query)
                        .await
                        .map(parse_message_list))
                    .await
                    .unwrap(),
                    pinned
                );
            }
            36 | 37 => {
                let members = read_all_pages(limit.min(2), async |query| {
                    node.list_members(clone_channel_id(), query).await.map(|list| (list.members, list.next_cursor))
                })
                .await;
                assert_eq!(
                    members
                        .unwrap()
                        .into_iter()
                        .map(|member| (member.user_id, member.last_read_id))
                        .collect::<BTreeMap<_, _>>(),
                    channel.cursors
                );
            }
            38 => {
                let all = self.channels.values().flat_map(|channel| channel.messages.values()).rev();
                let expected: Vec<_> = all.filter(|message| message.author_id == user).cloned().collect();
                assert_eq!(
                    read_all_pages(limit, async |query| node
                        .list_user_messages(user.clone(), query)
                        .await
                        .map(parse_message_list))
                    .await
                    .unwrap(),
                    expected
                );
            }
            _ => {
                let mut listed = read_all_pages(2, async |query| {
                    node.list_channels(query)
                        .await
                        .map(|json| parse_json::<throng_model::ChannelList>(&json))
                        .map(|list| (list.channels, list.next_cursor))
                })
                .await
                .unwrap();
                listed.sort_by(|a, b| a.channel_id.cmp(&b.channel_id));
                let listed: Vec<_> = listed
                    .iter()
                    .map(|channel| (&channel.channel_id, &channel.metadata, channel.last_message_id))
                    .collect();
                let in_use = self.channels.iter().filter(|(_, channel)| channel.in_use);
                assert_eq!(
                    listed,
                    in_use.map(|(id, channel)| (id, &channel.metadata, channel.get_newest_id())).collect::<Vec<_>>()
                );
            }
        }
    }

    async fn verify_read_states(&mut self, node: &Service, user: UserId, limit: u32) {
        let order = if self.rng.bool() { ReadStateOrder::Activity } else { ReadStateOrder::Channel };
        let (unread, with_last_message) = (self.rng.u8(..4) == 0, self.rng.bool());
        let states =
            self.channels.iter().filter_map(|(id, channel)| channel.get_read_state(id, &user, with_last_message));
        let mut expected: Vec<_> = states.filter(|state| !unread || state.unread_count > 0).collect();
        if order == ReadStateOrder::Activity {
            expected.sort_by_key(|state| Reverse(state.last_message_id));
        }
        let read = async |ListQuery { limit, cursor }| {
            let json = node
                .list_read_states(user.clone(), ReadStateQuery { order, unread, with_last_message, limit, cursor })
                .await?;
            let list: ReadStateList = parse_json(&json);
            assert_eq!(serde_json::to_vec(&list).unwrap(), json.0, "the server's encoding differs from the model's");
            Ok((list.read_states, list.next_cursor))
        };
        assert_eq!(read_all_pages(limit, read).await.unwrap(), expected);
    }
}
