//! Reactions and pins.

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Api, collect_field, encode_segment, on_both_stores};

on_both_stores! {
    reaction_is_idempotent_per_user_and_emoji,
    emoji_comparison_ignores_variation_selector,
    counts_and_lists_concurrent_reactions,
    viewer_reactions_exclude_other_users,
    reaction_or_pin_on_missing_message_returns_404,
    pins_are_ordered_by_id_and_do_not_change_version,
}

async fn reaction_is_idempotent_per_user_and_emoji(api: Api) {
    let channel = api.new_channel();
    let id = channel.send_text("hi").await;
    let reactions = async || api.get(&channel.get_message_path(&id)).await.expect_status(200)["reactions"].take();
    for (emoji, user) in [("👍", "bob"), ("👍", "bob"), ("party/parrot", "bob"), ("👍", "cy")] {
        api.put(&channel.get_reaction_path(&id, emoji, user)).await.expect_status(204);
    }
    assert_eq!(reactions().await, json!([{"emoji": "👍", "count": 2}, {"emoji": "party/parrot", "count": 1}]));
    for (emoji, user) in [("👍", "bob"), ("👍", "bob"), ("party/parrot", "bob"), ("👍", "nobody")] {
        api.delete(&channel.get_reaction_path(&id, emoji, user)).await.expect_status(204);
    }
    assert_eq!(reactions().await, json!([{"emoji": "👍", "count": 1}]));
    assert_eq!(channel.get_page("").await["messages"][0]["reactions"], reactions().await);
}

async fn emoji_comparison_ignores_variation_selector(api: Api) {
    let channel = api.new_channel();
    let id = channel.send_text("hi").await;
    for (emoji, user) in [("❤\u{fe0f}", "bob"), ("❤", "bob"), ("❤", "cy")] {
        api.put(&channel.get_reaction_path(&id, emoji, user)).await.expect_status(204);
    }
    assert_eq!(
        api.get(&channel.get_message_path(&id)).await.expect_status(200)["reactions"],
        json!([{"emoji": "❤\u{fe0f}", "count": 2}])
    );
    api.delete(&channel.get_reaction_path(&id, "❤", "bob")).await.expect_status(204);
    let reactors = api
        .get(&format!("{}/reactions/{}", channel.get_message_path(&id), encode_segment("❤")))
        .await
        .expect_status(200);
    assert_eq!(reactors, json!({"user_ids": ["cy"]}));
}

async fn counts_and_lists_concurrent_reactions(api: Api) {
    let channel = api.new_channel();
    let id = channel.send_text("hi").await;
    let users = (0..110).map(|n| format!("user{n:03}")).collect::<Vec<_>>();
    join_all(
        users
            .iter()
            .chain(&users)
            .map(async |user| api.put(&channel.get_reaction_path(&id, "x", user)).await.expect_status(204)),
    )
    .await;
    assert_eq!(api.get(&channel.get_message_path(&id)).await.expect_status(200)["reactions"][0]["count"], 110);
    let list = format!("{}/reactions/x", channel.get_message_path(&id));
    assert_eq!(api.get(&list).await.expect_status(200)["user_ids"], json!(users[..100]));
    assert_eq!(api.list_all(&format!("{list}?limit=55"), "user_ids").await, json!(users));
}

async fn viewer_reactions_exclude_other_users(api: Api) {
    let channel = api.new_channel();
    channel.import_messages(1..4).await;
    for (id, emoji, user) in [("1", "a", "bob"), ("3", "b", "bob"), ("3", "b", "cy"), ("2", "c", "cy")] {
        api.put(&channel.get_reaction_path(id, emoji, user)).await.expect_status(204);
    }
    let own = async |query| channel.get_page(query).await["viewer_reactions"].take();
    assert_eq!(own("limit=2&viewer_id=bob").await, json!([{"message_id": "3", "emoji": "b"}]));
    assert_eq!(own("viewer_id=dee").await, json!([]));
    assert_eq!(own("").await, json!(null));
    api.delete(&channel.get_reaction_path("3", "b", "bob")).await.expect_status(204);
    assert_eq!(own("viewer_id=bob").await, json!([{"message_id": "1", "emoji": "a"}]));
}

async fn reaction_or_pin_on_missing_message_returns_404(api: Api) {
    let channel = api.new_channel();
    for path in [channel.get_reaction_path("5", "👍", "bob"), channel.get_path("/pins/5")] {
        api.put(&path).await.expect_problem(404, "");
    }
    api.delete(&channel.get_reaction_path("5", "👍", "bob")).await.expect_status(204);
}

async fn pins_are_ordered_by_id_and_do_not_change_version(api: Api) {
    let channel = api.new_channel();
    channel.import_messages(1..6).await;
    for id in [2, 5, 1, 4, 4] {
        api.put(&channel.get_path(&format!("/pins/{id}"))).await.expect_status(204);
    }
    let pins = async || collect_field(&api.list_all(&channel.get_path("/pins?limit=3"), "messages").await, "id");
    assert_eq!(pins().await, ["5", "4", "2", "1"]);
    let pinned = api.get(&channel.get_message_path("4")).await.expect_status(200);
    assert_eq!((&pinned["pinned"], pinned.get("version"), pinned.get("edited_at")), (&json!(true), None, None));
    for path in [channel.get_path("/pins/4"), channel.get_path("/pins/4"), channel.get_message_path("2")] {
        api.delete(&path).await.expect_status(204);
    }
    assert_eq!(pins().await, ["5", "1"]);
    assert_eq!(api.get(&channel.get_message_path("4")).await.expect_status(200).get("pinned"), None);
}
