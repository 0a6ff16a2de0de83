//! Executes commands on a transaction and a state, without a store.

use std::{fmt::Debug, str::FromStr};

use serde_json::{from_value, json};
use throng_cluster::MemoryLimiters;
use throng_model::{ChannelId, Code, MessageId, Result, Timestamp, limits::EMOJI_PER_MESSAGE};

use super::{
    command::Command,
    commands::{DeleteBatch, EditMessage, SendMessage, SendResponse, SetPinned, SetReaction},
    fetch::FetchedMessages,
    header::ChannelHeader,
    read_set::ReadSet,
    state::ChannelState,
    transaction::ChannelTransaction,
};
use crate::{
    erasure::ErasureFence,
    history::BucketIndex,
    schema::{HashKey, MessageRow},
};

const BUCKET_WEIGHT: u64 = 3;

fn parse<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

struct TestChannel {
    id: ChannelId,
    state: ChannelState,
    /// How many rows the last transaction wrote or deleted.
    row_count: usize,
    event_count: usize,
}

impl TestChannel {
    fn new() -> Self {
        let state = ChannelState::new(ChannelHeader::default(), BucketIndex::default());
        Self { id: parse("c"), state, row_count: 0, event_count: 0 }
    }

    /// Runs `mutate` on a transaction whose read set has every message, and applies that.
    fn commit<T>(&mut self, mutate: impl FnOnce(&mut ChannelTransaction) -> T) -> T {
        let memory = MemoryLimiters::new(64 << 20, 0, 0);
        let mut read_set = ReadSet::new(Timestamp::from_millis(1_780_272_000_000), HashKey::ZERO);
        read_set.messages = FetchedMessages::from_messages(self.state.tail.iter_above(MessageId::ZERO).cloned());
        let fence = ErasureFence::default();
        let mut transaction = ChannelTransaction::new(&self.id, &self.state, read_set, &memory, &fence, BUCKET_WEIGHT);
        let result = mutate(&mut transaction);
        let commit = transaction.prepare().unwrap();
        self.row_count = commit.batch.changes().count();
        self.event_count = commit.events.len();
        self.state.apply(&self.id, commit.delta, 100).unwrap();
        result
    }

    fn execute<C: Command>(&mut self, command: C) -> Result<C::Response> {
        self.commit(|transaction| command.execute(transaction))
    }

    fn send_message(&mut self) -> MessageId {
        self.execute(create_send(None)).unwrap();
        self.state.get_newest_id().unwrap()
    }

    fn get_row(&self, id: MessageId) -> MessageRow<'_> {
        self.state.tail.get(id).unwrap().decode(&self.id, id).unwrap()
    }

    fn set_reaction(&mut self, message_id: MessageId, emoji: &str, user_id: &str, is_present: bool) -> Result<()> {
        let channel_id = self.id.clone();
        self.execute(SetReaction { channel_id, message_id, emoji: parse(emoji), user_id: parse(user_id), is_present })
    }
}

fn create_send(nonce: Option<&str>) -> SendMessage {
    let message = throng_model::SendMessage::new(parse("ada"), "hi");
    SendMessage {
        channel_id: parse("c"),
        message: Box::new(throng_model::SendMessage { nonce: nonce.map(parse), ..message }),
    }
}

#[test]
fn sends_in_one_millisecond_get_increasing_ids_and_close_buckets_by_weight() {
    let mut channel = TestChannel::new();
    let ids = [(); 4].map(|()| channel.send_message());
    assert!(ids.is_sorted_by(|a, b| a < b));
    let starts = ids.map(|id| channel.state.buckets.find_bucket(id).unwrap().0);
    assert_eq!(starts, [ids[0], ids[0], ids[0], ids[3]]);
}

#[test]
fn a_repeated_nonce_in_one_batch_creates_one_message() {
    let mut channel = TestChannel::new();
    let responses: [SendResponse; 2] =
        channel.commit(|transaction| [(); 2].map(|()| create_send(Some("n")).execute(transaction).unwrap()));
    assert_eq!((responses[0].created, responses[1].created), (true, false));
    assert_eq!(responses[0].message, responses[1].message);
    assert_eq!((channel.state.tail.len(), channel.event_count), (1, 1));
}

#[test]
fn an_edit_checks_the_version_and_writes_nothing_if_nothing_changes() {
    let mut channel = TestChannel::new();
    let id = channel.send_message();
    let create_edit = |edit| EditMessage { channel_id: parse("c"), id, edit: from_value(edit).unwrap() };
    channel.execute(create_edit(json!({"content": "hi"}))).unwrap();
    assert_eq!((channel.row_count, channel.get_row(id).version), (0, 0));
    channel.execute(create_edit(json!({"content": "bye", "if_version": 0}))).unwrap();
    let error = channel.execute(create_edit(json!({"content": "late", "if_version": 0}))).unwrap_err();
    assert_eq!((error.code, channel.row_count), (Code::VersionConflict, 0));
    assert_eq!((channel.get_row(id).content, channel.get_row(id).version), ("bye", 1));
}

#[test]
fn reactions_are_idempotent_ignore_variation_selectors_and_are_limited() {
    let mut channel = TestChannel::new();
    let id = channel.send_message();
    for (emoji, user_id) in [("❤\u{fe0f}", "ada"), ("❤", "ada"), ("❤", "bob")] {
        channel.set_reaction(id, emoji, user_id, true).unwrap();
    }
    let counts: Vec<_> = channel.get_row(id).reactions.iter().map(|count| (count.label, count.total)).collect();
    assert_eq!(counts, [("❤\u{fe0f}", 2)]);

    (1..EMOJI_PER_MESSAGE).for_each(|index| channel.set_reaction(id, &format!("e{index}"), "ada", true).unwrap());
    assert!(channel.set_reaction(id, "extra", "ada", true).is_err());
    assert_eq!(channel.row_count, 0);
    channel.set_reaction(id, "e1", "ada", false).unwrap();
    channel.set_reaction(id, "extra", "ada", true).unwrap();
}

#[test]
fn a_delete_releases_the_pin_lists_the_orphans_and_keeps_the_head() {
    let mut channel = TestChannel::new();
    let id = channel.send_message();
    channel.execute(SetPinned { channel_id: parse("c"), id, is_pinned: true }).unwrap();
    channel.set_reaction(id, "e", "bob", true).unwrap();
    channel.execute(DeleteBatch { ids: vec![id], author_id: Some(parse("bob")) }).unwrap();
    assert_eq!((channel.row_count, channel.state.header.pin_count), (0, 1));

    channel.execute(DeleteBatch { ids: vec![id, id.next()], author_id: None }).unwrap();
    let header = &channel.state.header;
    assert_eq!((header.pin_count, header.head, header.orphans.message_ids.as_slice()), (0, id, &[id][..]));
    assert_eq!(channel.state.buckets.message_count(), 0);
    assert!(channel.send_message() > id);
}
