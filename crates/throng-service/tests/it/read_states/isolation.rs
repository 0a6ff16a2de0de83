//! A stalled, flooded or panicking write affects only its own user.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use throng_model::{Code, MarkUnread, MessageId};
use throng_service::SCHEMA;
use throng_store::testing::Faults;

use super::{Fixture, add_members, create_names, get_cursor, send_ack, send_acks};
use crate::harness::{parse_str, retry_transient_errors, send_message, wait_until};

#[tokio::test(start_paused = true)]
async fn stalled_user_does_not_block_users_in_same_batch() {
    for is_hanging in [true, false] {
        let fixture = Fixture::start(|_| ()).await;
        let (service, stalled, healthy) = (&fixture.service, create_names("stalled", 40), create_names("healthy", 100));
        let users = [stalled.clone(), healthy.clone()].concat();
        fixture.create_channel("c", &users).await;
        let faults = fixture.select_partitions("read_states", "stalled");
        faults.set_failing_writes(!is_hanging);
        if is_hanging {
            faults.before_write.hold();
        }

        let healthy_acks = join_all(healthy.iter().map(|user| send_ack(service, user, "c", 2)));
        let (stalled_result, healthy_results) = tokio::join!(send_acks(service, &stalled, "c", 2), healthy_acks);
        assert_eq!(stalled_result.unwrap_err().code, Code::Timeout);
        assert!(healthy_results.iter().all(Result::is_ok));
        assert_eq!(send_acks(service, &users, "c", 3).await.unwrap_err().code, Code::Timeout);
        for user in &healthy {
            assert_eq!(get_cursor(service, user).await, 3);
        }

        // The accepted write is completed, the deferred one has ended with its caller, and a later one follows both.
        faults.set_failing_writes(false);
        faults.before_write.release();
        service
            .mark_unread(parse_str(&stalled[0]), parse_str("c"), MarkUnread { message_id: MessageId(2) })
            .await
            .unwrap();
        wait_until(async || service.memory().queued.used_bytes() == 0).await;
        let second_node = fixture.add_node().await;
        service.drain().await;
        assert_eq!(get_cursor(&second_node, &stalled[0]).await, 1);
        for user in &stalled[1..] {
            assert_eq!(get_cursor(&second_node, user).await, 2);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn unreadable_user_does_not_block_users_in_same_request() {
    let fixture = Fixture::start(|config| config.tuning.resident_bytes = Some(0)).await;
    let users = [create_names("stalled", 3), create_names("healthy", 20)].concat();
    fixture.create_channel("c", &users).await;
    send_message(&fixture.service, "evicts-every-user", "x").await.unwrap();
    fixture.select_partitions("read_states", "stalled").before_read.hold();
    assert_eq!(send_acks(&fixture.service, &users, "c", 4).await.unwrap_err().code, Code::Timeout);
    for user in &users[3..] {
        assert_eq!(get_cursor(&fixture.service, user).await, 4);
    }
}

#[tokio::test(start_paused = true)]
async fn more_stalled_users_than_queue_holds_leave_it_available() {
    let fixture = Fixture::start(|_| ()).await;
    let (service, stalled, healthy) = (&fixture.service, create_names("stalled", 10_000), create_names("healthy", 500));
    fixture.create_channel("c", &[stalled.clone(), healthy.clone()].concat()).await;
    fixture.select_partitions("read_states", "stalled").before_write.hold();
    for users in stalled.chunks(1000) {
        assert_eq!(send_acks(service, users, "c", 2).await.unwrap_err().code, Code::Timeout);
    }
    let queue = &service.memory().queued;
    assert!(queue.used_bytes() < queue.capacity() / 2, "{} bytes are queued", queue.used_bytes());
    send_acks(service, &healthy, "c", 2).await.unwrap();
    add_members(service, "other", &healthy).await.unwrap();
    send_message(service, "c", "x").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn flooded_user_is_rejected_and_timed_out_updates_release_their_memory() {
    let fixture = Fixture::start(|_| ()).await;
    let (service, stalled, healthy) = (&fixture.service, create_names("stalled", 1), create_names("healthy", 100));
    fixture.create_channel("c", &[stalled.clone(), healthy.clone()].concat()).await;
    fixture.select_partitions("read_states", "stalled").before_write.hold();
    send_ack(service, &stalled[0], "c", 1).await.unwrap_err();
    let queued_bytes = service.memory().queued.used_bytes();

    let flood = join_all((0..10_000).map(|_| send_ack(service, &stalled[0], "c", 2)));
    let healthy_acks = async {
        wait_until(async || service.memory().queued.used_bytes() > 1 << 20).await;
        send_acks(service, &healthy, "c", 2).await
    };
    let (flood_results, healthy_result) = tokio::join!(flood, healthy_acks);
    healthy_result.unwrap();
    assert!(flood_results.into_iter().any(|result| result.unwrap_err().code == Code::Overloaded));
    assert_eq!(service.memory().queued.used_bytes(), queued_bytes);
}

#[tokio::test(start_paused = true)]
async fn stalled_member_list_blocks_no_ack_and_no_other_channel() {
    let fixture = Fixture::start(|_| ()).await;
    let (service, users) = (&fixture.service, create_names("user", 50));
    fixture.create_channel("healthy", &users).await;
    fixture.create_channel("stalled", &users[..1]).await;
    let faults = fixture.select_partitions("members", "stalled");
    faults.before_write.hold();
    assert_eq!(add_members(service, "stalled", &users[1..]).await.unwrap_err().code, Code::Timeout);
    assert_eq!(
        service.remove_member(parse_str("stalled"), parse_str(&users[0])).await.unwrap_err().code,
        Code::Timeout
    );
    send_acks(service, &users, "healthy", 5).await.unwrap();
    add_members(service, "other", &users).await.unwrap();

    faults.before_write.release();
    wait_until(async || service.memory().queued.used_bytes() == 0).await;
    assert_eq!((fixture.count_rows("members").await, fixture.count_rows("read_states").await), (149, 149));
}

#[tokio::test(start_paused = true)]
async fn deferred_join_writes_its_member_row_once() {
    let fixture = Fixture::start(|_| ()).await;
    let (service, users) = (&fixture.service, create_names("user", 1));
    fixture.create_channel("c", &users).await;
    let state_faults = fixture.select_partitions("read_states", "user");
    state_faults.before_write.hold();
    send_ack(service, &users[0], "c", 1).await.unwrap_err();
    let stall_later_member_writes = async {
        wait_until(async || fixture.count_rows("members").await == 2).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
        fixture.select_partitions("members", "other").before_write.hold();
        state_faults.before_write.release();
    };
    tokio::join!(add_members(service, "other", &users), stall_later_member_writes).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn stalled_user_does_not_block_flush_of_others() {
    let fixture = Fixture::start(|config| config.ack_write_behind = Some(Duration::from_secs(1))).await;
    let users = [create_names("stalled", 40), create_names("healthy", 100)].concat();
    fixture.create_channel("c", &users).await;
    let count_rows_with_healthy_cursor = async || {
        let rows = fixture.read_table("read_states").await;
        let is_healthy = |key: &[u8]| key[1..].starts_with(b"healthy");
        let cursor = rows.raw().find(|row| is_healthy(row.key)).unwrap().value;
        rows.raw().filter(|row| row.value == cursor).count()
    };
    let faults = fixture.select_partitions("read_states", "stalled");
    faults.before_write.hold();
    send_acks(&fixture.service, &users, "c", 2).await.unwrap();
    wait_until(async || count_rows_with_healthy_cursor().await == 100).await;
    send_acks(&fixture.service, &users[40..], "c", 3).await.unwrap();
    fixture
        .service
        .mark_unread(parse_str(&users[40]), parse_str("c"), MarkUnread { message_id: MessageId(3) })
        .await
        .unwrap();

    faults.before_write.release();
    let second_node = fixture.add_node().await;
    fixture.service.drain().await;
    for (index, user) in users.iter().enumerate() {
        assert_eq!(get_cursor(&second_node, user).await, if index <= 40 { 2 } else { 3 }, "{user}");
    }
}

#[tokio::test(start_paused = true)]
async fn stalled_user_does_not_block_handover() {
    let fixture = Fixture::start(|config| config.ack_write_behind = Some(Duration::from_secs(3600))).await;
    let users = [create_names("stalled", 40), create_names("healthy", 100)].concat();
    fixture.create_channel("c", &users).await;
    fixture.select_partitions("read_states", "stalled").before_write.hold();
    send_acks(&fixture.service, &users, "c", 2).await.unwrap();
    let second_node = fixture.add_node().await;
    for user in &users[40..] {
        assert_eq!(get_cursor(&second_node, user).await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn panic_fails_its_batch_and_discards_cached_states() {
    let fixture = Fixture::start(|_| ()).await;
    let (service, users) = (&fixture.service, create_names("user", 50));
    fixture.create_channel("c", &users).await;
    let should_panic = Arc::new(AtomicBool::new(false));
    fixture.store.select_partitions(&SCHEMA, {
        let should_panic = should_panic.clone();
        move |table, _| {
            assert!(table.name != "read_states" || !should_panic.swap(false, SeqCst), "injected panic");
            false
        }
    });

    // The first attempt is stored but reports a failure, and the second panics.
    fixture.store.set_faults(Faults { fail_after: 1.0, ..Faults::default() });
    fixture.store.after_write.hold();
    let inject_panic = async {
        fixture.store.after_write.wait_for_calls(1).await;
        should_panic.store(true, SeqCst);
        fixture.store.clear_faults();
        fixture.store.after_write.release();
    };
    let (result, ()) = tokio::join!(send_ack(service, &users[0], "c", 5), inject_panic);
    assert_eq!(result.unwrap_err().code, Code::Internal);
    assert_eq!(get_cursor(service, &users[0]).await, 5);
    retry_transient_errors(|| send_acks(service, &users, "c", 6)).await.unwrap();
    assert_eq!(get_cursor(service, &users[0]).await, 6);
}
