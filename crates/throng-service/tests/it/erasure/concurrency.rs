//! An erasure that runs beside the user's writes, a purge, or the crash of a node.

use futures_util::StreamExt;
use throng_model::{Code, EditMessage, EventFilter, PageQuery};

use super::*;
use crate::harness::{parse_event_id, read_page, retry_transient_errors};

#[tokio::test(start_paused = true)]
async fn rejects_writes_on_every_node_until_done() {
    let database = TestDatabase::new(0);
    let nodes = [database.start_node("0").await, database.start_node("1").await];
    let channels = ["a", "b", "c", "d", "e", "f"];
    let service = &nodes[0].service;
    let mut ids = Vec::new();
    for channel_id in channels {
        ids.push(populate_channel(service, channel_id).await.id);
    }
    let faults = nodes.each_ref().map(|node| node.select_partitions("user_memberships", USER));
    faults.iter().for_each(|faults| faults.set_failing_reads(true));
    nodes[0].start_blocked_erasure().await;

    for (channel_id, id) in channels.into_iter().zip(ids) {
        assert_eq!(send_as_user(service, channel_id).await.unwrap_err().code, Code::Conflict);
        assert_eq!(add_reaction(service, channel_id, id, USER).await.unwrap_err().code, Code::Conflict);
        assert_eq!(add_member(service, channel_id, USER).await.unwrap_err().code, Code::Conflict);
        assert_eq!(send_mention(service, channel_id).await.unwrap().mentions, [parse_str("cy")]);
        let edit = EditMessage { mentions: Some(vec![parse_str(USER)]), ..EditMessage::default() };
        let edited: Message = parse_json(&service.edit_message(parse_str(channel_id), id, edit).await.unwrap());
        assert_eq!(edited.mentions, []);
        assert_eq!(import_records(service, [create_message_record(channel_id, 1, USER)]).await.erased.messages, 1);
    }
    faults.iter().for_each(|faults| faults.set_failing_reads(false));
    nodes[1].wait_for_erasure().await;
    database.assert_no_user_data().await;
    for channel_id in channels {
        assert_eq!(populate_channel(service, channel_id).await.mentions.len(), 2);
    }
}

#[tokio::test]
async fn waits_for_send_whose_commit_is_in_flight() {
    let directory = tempfile::tempdir().unwrap();
    let store = Arc::new(FaultInjectingStore::new(crate::stores::open_embedded_store(directory.path()), 0));
    let service = Service::new(store.clone(), Config::default(), None).await.unwrap();
    service.start().await.unwrap();
    let faults = store.select_partitions(&SCHEMA, |_, channel_id| channel_id == "c");
    faults.before_write.hold();
    let erase = async {
        faults.before_write.wait_for_calls(1).await;
        service.erase_user(parse_str(USER)).await.unwrap();
        sleep(Duration::from_millis(500)).await;
        assert!(!is_erasure_done(&service).await);
        faults.before_write.release();
    };
    tokio::join!(send_as_user(&service, "c"), erase).0.unwrap();
    wait_until(async || is_erasure_done(&service).await).await;
    assert_no_user_data(&*store).await;
    service.close().await;
}

#[tokio::test(start_paused = true)]
async fn erases_writes_that_node_without_fence_accepted() {
    let database = TestDatabase::new(0);
    let first = database.start_node("0").await;
    let faults = first.select_partitions("user_memberships", USER);
    faults.set_failing_reads(true);
    first.start_blocked_erasure().await;

    // This node has not received the fence. It acquires half of the slots.
    let _second = database.start_node("1").await;
    let mut accepted_count = 0;
    for index in 0..12 {
        accepted_count += usize::from(send_as_user(&first.service, &format!("c{index}")).await.is_ok());
    }
    assert!(accepted_count > 0 && !is_erasure_done(&first.service).await, "the job must stay on the first node");
    faults.set_failing_reads(false);
    first.wait_for_erasure().await;
    database.assert_no_user_data().await;
}

#[tokio::test(start_paused = true)]
async fn erases_message_whose_owner_crashed_before_writing_its_rows() {
    let database = TestDatabase::new(0);
    let node = database.start_node("0").await;
    send_mention(&node.service, "c").await.unwrap();
    sleep(Duration::from_secs(5)).await;
    let faults = node.store.select_partitions(&SCHEMA, |table, _| ["messages", "footprints"].contains(&table.name));
    faults.set_failing_writes(true);
    send_as_user(&node.service, "c").await.unwrap();
    database.crash_node(node);
    assert!(!find_user_data(&*database.cluster.connect()).await.contains("footprints"));

    let node = database.start_node("1").await;
    erase_user(&node.service).await;
    database.assert_no_user_data().await;
    assert_eq!(read_page(&node.service, "c", PageQuery::default()).await.unwrap().messages.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn removes_member_row_of_join_or_leave_that_crashed() {
    let database = TestDatabase::new(0);
    let node = database.start_node("0").await;
    add_member(&node.service, "left", USER).await.unwrap();
    node.select_partitions("members", "left").set_failing_writes(true);
    node.service.remove_member(parse_str("left"), parse_str(USER)).await.unwrap_err();
    node.select_partitions("read_states", USER).set_failing_writes(true);
    add_member(&node.service, "joined", USER).await.unwrap_err();
    database.crash_node(node);
    assert_eq!(find_user_data(&*database.cluster.connect()).await, ["members", "user_memberships"].into());

    erase_user(&database.start_node("1").await.service).await;
    database.assert_no_user_data().await;
}

#[tokio::test(start_paused = true)]
async fn waits_for_purge_that_has_removed_only_index_rows() {
    let database = TestDatabase::new(0);
    let node = database.start_node("0").await;
    import_records(&node.service, (1..=4).map(|id| create_message_record("c", id, USER))).await;
    sleep(Duration::from_secs(30)).await;
    let faults = node.select_partitions("messages", "c");
    faults.set_failing_writes(true);
    node.service.delete_channel(parse_str("c")).await.unwrap();
    wait_until(async || !find_user_data(&*database.cluster.connect()).await.contains("footprints")).await;

    node.start_blocked_erasure().await;
    faults.set_failing_writes(false);
    node.wait_for_erasure().await;
    database.assert_no_user_data().await;
}

#[tokio::test(start_paused = true)]
async fn waits_for_orphan_removal_whose_cursor_names_user() {
    let database = TestDatabase::new(0);
    let node = database.start_node("0").await;
    let create_reactions = |user_ids: Vec<String>| {
        json!({"type": "reactions", "channel_id": "c", "message_id": "1", "emoji": "x",
            "user_ids": user_ids})
    };
    let first_step = create_reactions((0..1000).map(|index| index.to_string()).collect());
    let second_step = create_reactions(vec![USER.into(), "zoe".into()]);
    import_records(&node.service, [create_message_record("c", 1, "bob"), first_step, second_step]).await;
    sleep(Duration::from_secs(30)).await;
    let faults = node.select_partitions("reactors", "c");
    faults.before_read.hold();
    node.service.delete_messages(parse_str("c"), vec![MessageId(1)]).await.unwrap();
    faults.before_read.wait_for_calls(1).await;
    faults.before_read.release();
    faults.before_read.hold();
    sleep(Duration::from_millis(500)).await;
    faults.set_failing_reads(true);
    faults.before_read.release();
    wait_until(async || find_user_data(&*database.cluster.connect()).await.contains("channels")).await;

    node.start_blocked_erasure().await;
    faults.set_failing_reads(false);
    node.wait_for_erasure().await;
    database.assert_no_user_data().await;
}

#[tokio::test(start_paused = true)]
async fn removes_mentions_from_buffered_events() {
    let database = TestDatabase::new(0);
    let service = &database.start_node("0").await.service;
    let mut stream = Box::pin(service.subscribe(EventFilter::default(), None).await.unwrap());
    let start_id = parse_event_id(&String::from_utf8_lossy(&stream.next().await.unwrap()));
    retry_transient_errors(|| send_mention(service, "c")).await.unwrap();
    let original = String::from_utf8(stream.next().await.unwrap().into()).unwrap();
    erase_user(service).await;

    let replay = Box::pin(service.subscribe(EventFilter::default(), Some(&start_id)).await.unwrap()).next().await;
    let replay = String::from_utf8(replay.unwrap().into()).unwrap();
    assert!(replay.contains(&original.replace(&format!("\"{USER}\","), "")), "{original} {replay}");
    assert!(replay.contains("message.updated") && !replay.contains(USER), "{replay}");
}
