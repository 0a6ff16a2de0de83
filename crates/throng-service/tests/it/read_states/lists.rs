//! Lists keep to the timeout and to the memory budget, however many channels a user is in.

use std::time::Duration;

use futures_util::future::join_all;
use throng_model::{
    Code, ErasureStatus, ListQuery, MarkUnread, MessageId, ReadState, ReadStateList, ReadStateOrder, ReadStateQuery,
};
use throng_store::testing::Faults;
use tokio::time::Instant;

use super::{Fixture, create_names, format_member, format_message, list_pages, send_ack, send_acks};
use crate::harness::{parse_json, parse_str, wait_until};

const CHANNEL_COUNT: usize = 2500;
/// A cache that holds about a fifth of a user in `CHANNEL_COUNT` channels.
const SMALL_CACHE_BYTES: usize = 64 << 10;

/// Makes `ada` a member of `CHANNEL_COUNT` channels, and returns those with a message. A later one has a higher id.
async fn create_large_user(fixture: &Fixture) -> Vec<String> {
    let channels = create_names("c", CHANNEL_COUNT);
    let unread_channels: Vec<_> = channels.iter().skip(499).step_by(500).cloned().collect();
    fixture.import_lines(unread_channels.iter().zip(1..).map(|(channel, id)| format_message(channel, id))).await;
    fixture.import_lines(channels.iter().map(|channel| format_member(channel, "ada"))).await;
    unread_channels
}

fn get_channel_ids(pages: &[Vec<ReadState>]) -> Vec<String> {
    pages.iter().flatten().map(|state| state.channel_id.to_string()).collect()
}

fn create_activity_query(limit: u32) -> ReadStateQuery {
    ReadStateQuery { order: ReadStateOrder::Activity, limit: Some(limit), ..ReadStateQuery::default() }
}

#[tokio::test(start_paused = true)]
async fn large_user_is_listed_updated_and_erased_with_any_cache_size() {
    for cache_bytes in [SMALL_CACHE_BYTES, 64 << 20] {
        let fixture = Fixture::start(|config| config.tuning.resident_bytes = Some(cache_bytes)).await;
        let (service, mut unread_channels) = (&fixture.service, create_large_user(&fixture).await);
        let pages = list_pages(service, "ada", ReadStateQuery { limit: Some(1000), ..ReadStateQuery::default() }).await;
        assert_eq!((pages.len(), get_channel_ids(&pages)), (3, create_names("c", CHANNEL_COUNT)));
        let expected_cached_count = if cache_bytes == SMALL_CACHE_BYTES { 0 } else { CHANNEL_COUNT };
        assert_eq!(service.list_nodes().await[0].read_states, expected_cached_count);

        send_ack(service, "ada", &unread_channels.remove(0), 1).await.unwrap();
        send_ack(service, "ada", &unread_channels[0], 2).await.unwrap();
        let mark = MarkUnread { message_id: MessageId(2) };
        service.mark_unread(parse_str("ada"), parse_str(&unread_channels[0]), mark).await.unwrap();
        assert_eq!(send_ack(service, "ada", "other", 1).await.unwrap_err().code, Code::NotMember);
        unread_channels.reverse();
        let pages = list_pages(service, "ada", ReadStateQuery { unread: true, ..create_activity_query(3) }).await;
        assert_eq!(get_channel_ids(&pages), unread_channels);

        service.erase_user(parse_str("ada")).await.unwrap();
        wait_until(async || service.get_erasure_status(parse_str("ada")).await.unwrap().status == ErasureStatus::Done)
            .await;
        assert_eq!((fixture.count_rows("members").await, fixture.count_rows("read_states").await), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn slow_list_returns_partial_pages_within_timeout() {
    let fixture = Fixture::start(|config| config.tuning.resident_bytes = Some(SMALL_CACHE_BYTES)).await;
    let (service, unread_channels) = (&fixture.service, create_large_user(&fixture).await);
    fixture.store.set_faults(Faults { delay: Duration::from_millis(100), ..Faults::default() });

    let mut query = ReadStateQuery { unread: true, ..ReadStateQuery::default() };
    let mut pages = Vec::new();
    while pages.is_empty() || query.cursor.is_some() {
        let start_time = Instant::now();
        let list: ReadStateList = parse_json(&service.list_read_states(parse_str("ada"), query.clone()).await.unwrap());
        assert!(start_time.elapsed() <= fixture.config.timeout);
        assert_ne!(list.next_cursor, query.cursor);
        query.cursor = list.next_cursor;
        pages.push(list.read_states);
    }
    assert!(pages.len() > 1);
    assert_eq!(get_channel_ids(&pages), unread_channels);

    let start_time = Instant::now();
    assert_eq!(
        service.list_read_states(parse_str("ada"), create_activity_query(1)).await.unwrap_err().code,
        Code::Timeout
    );
    assert!(start_time.elapsed() < fixture.config.timeout.mul_f32(1.01));
}

#[tokio::test(start_paused = true)]
async fn member_list_ends_before_stalled_user() {
    let fixture = Fixture::start(|config| config.tuning.resident_bytes = Some(0)).await;
    let users = [create_names("healthy", 300), create_names("stalled", 1)].concat();
    fixture.create_channel("c", &users).await;
    fixture.create_channel("evicts-every-user", &[]).await;
    let faults = fixture.select_partitions("read_states", "stalled");
    faults.before_read.hold();
    let first_page =
        fixture.service.list_members(parse_str("c"), ListQuery { limit: Some(1000), cursor: None }).await.unwrap();
    faults.before_read.release();
    let query = ListQuery { limit: Some(1000), cursor: Some(first_page.next_cursor.unwrap()) };
    let members =
        [first_page.members, fixture.service.list_members(parse_str("c"), query).await.unwrap().members].concat();
    assert_eq!(Vec::from_iter(members.iter().map(|member| member.user_id.to_string())), users);
}

#[tokio::test(start_paused = true)]
async fn timeout_covers_all_steps_of_write() {
    let fixture = Fixture::start(|config| config.tuning.resident_bytes = Some(0)).await;
    let (service, users, timeout) = (&fixture.service, create_names("user", 1), fixture.config.timeout);
    fixture.create_channel("c", &users).await;
    fixture.select_partitions("read_states", "user").before_write.hold();
    let channel_faults = fixture.select_partitions("channels", "c");
    for call_index in 0..4 {
        fixture.create_channel(&format!("evicts-{call_index}"), &[]).await;
        channel_faults.before_read.hold();
        let start_time = Instant::now();
        let call = async {
            match call_index {
                0 => send_ack(service, &users[0], "c", 1).await,
                1 => send_acks(service, &users, "c", 2).await,
                2 => service.remove_member(parse_str("c"), parse_str(&users[0])).await,
                _ => super::add_members(service, "c", &users).await,
            }
        };
        let delay_first_step = async {
            tokio::time::sleep(timeout / 2).await;
            assert!(channel_faults.before_read.waiting_count() > 0);
            channel_faults.before_read.release();
        };
        assert_eq!(tokio::join!(call, delay_first_step).0.unwrap_err().code, Code::Timeout);
        assert!(start_time.elapsed() < timeout.mul_f32(1.01), "call {call_index} took {:?}", start_time.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_activity_lists_share_one_page_of_memory() {
    let fixture = Fixture::start(|config| config.tuning.resident_bytes = Some(SMALL_CACHE_BYTES)).await;
    let (service, unread_channels) = (&fixture.service, create_large_user(&fixture).await);
    let faults = fixture.select_partitions("channels", "c01500");
    faults.before_read.hold();
    let lists = join_all((0..64).map(|_| service.list_read_states(parse_str("ada"), create_activity_query(1))));
    let measure_memory = async {
        faults.before_read.wait_for_calls(1).await;
        let used_bytes = service.memory().responses.used_bytes();
        faults.before_read.release();
        used_bytes
    };
    let (lists, used_bytes) = tokio::join!(lists, measure_memory);
    assert!((40_000..2 << 20).contains(&used_bytes), "{used_bytes} bytes were reserved");
    for list in lists {
        assert_eq!(get_channel_ids(&[parse_json::<ReadStateList>(&list.unwrap()).read_states]), unread_channels[4..]);
    }
}

#[tokio::test(start_paused = true)]
async fn pinned_users_do_not_exceed_cache_budget() {
    let fixture = Fixture::start(|config| config.tuning.resident_bytes = Some(256 << 10)).await;
    let (service, users) = (&fixture.service, create_names("user", 300));
    for channel in create_names("c", 100) {
        super::add_members(service, &channel, &users).await.unwrap();
    }
    let faults = fixture.select_partitions("read_states", "user");
    faults.before_write.hold();
    assert_eq!(send_acks(service, &users, "c00000", 0).await.unwrap_err().code, Code::Timeout);
    let cached_bytes = service.list_nodes().await[0].read_states * 16;
    assert!(cached_bytes <= 320 << 10, "{cached_bytes} bytes are cached");
    faults.before_write.release();
    send_acks(service, &users, "c00099", 0).await.unwrap();
}
