//! Every stated limit, from both sides.

use serde_json::{Value, json};

use crate::harness::{Api, Channel, Node, Store, build_serve_command, collect_field, generate_name, on_both_stores};

on_both_stores! {
    enforces_message_field_limits,
    limits_names_to_128_bytes,
    enforces_range_of_limit_parameter,
    limits_batch_to_1000_items,
    limits_message_to_100_emoji,
    limits_channel_to_1000_pins,
    limits_body_to_4_mib,
    limits_page_to_4_mib_and_page_batch_to_16_mib,
    enforces_import_record_limits,
    rejects_large_body_without_parsing_or_echoing_all_of_it,
}

fn generate_names(count: usize) -> Vec<String> {
    let base = generate_name("name");
    (0..count).map(|n| format!("{base}-{n}")).collect()
}

async fn enforces_message_field_limits(api: Api) {
    let channel = api.new_channel();
    let edited = channel.get_message_path(&channel.send_text("hi").await);
    let nested = |levels| (1..levels).fold(json!({}), |inner, _| json!({"a": inner}));
    for excess in [0, 1] {
        let fields = [
            ("content", json!("é".repeat(64 << 10) + &"x".repeat(excess))),
            ("metadata", json!({"a": "x".repeat((64 << 10) - r#"{"a":""}"#.len() + excess)})),
            ("metadata", nested(64 + excess)),
            ("mentions", json!(generate_names(1_000 + excess))),
        ];
        for (name, value) in fields {
            let mut message = json!({"author_id": "ada", "content": ""});
            message[name] = value.clone();
            let mut responses = vec![
                (channel.try_send_message(message).await, 201),
                (api.patch(&edited, json!({name: value})).await, 200),
            ];
            if name == "metadata" {
                responses.push((api.patch(&channel.get_path(""), json!({name: value})).await, 200));
            }
            for (response, status) in responses {
                match excess {
                    0 => assert_eq!(response.expect_status(status)[name], value),
                    _ => assert_eq!(response.expect_problem(400, name), "limit_exceeded"),
                }
            }
        }
    }
}

async fn limits_names_to_128_bytes(api: Api) {
    let longest = format!("{:x<64}{}", generate_name("long"), "é".repeat(32));
    let channel = api.channel(&longest);
    let long = format!("{longest}x");
    let id = channel.send_message(json!({"author_id": longest, "content": "", "nonce": longest})).await;
    api.put(&channel.get_reaction_path(&id, &longest, &longest)).await.expect_status(204);
    api.get(&api.channel(&long).get_path("")).await.expect_problem(400, "`channel`");
    api.put(&channel.get_reaction_path(&id, &long, "bob")).await.expect_problem(400, "`emoji`");
    api.put(&channel.get_reaction_path(&id, "x", &long)).await.expect_problem(400, "`user`");
    channel
        .try_send_message(json!({"author_id": "ada", "content": "", "nonce": long}))
        .await
        .expect_problem(400, "nonce");
}

async fn enforces_range_of_limit_parameter(api: Api) {
    let channel = api.new_channel();
    let user = generate_name("user");
    channel.import_messages(1..2).await;
    let lists = [
        "/v1/channels".into(),
        channel.get_path("/pins"),
        channel.get_path("/members"),
        channel.get_path("/messages/1/reactions/x"),
        format!("/v1/users/{user}/messages"),
        format!("/v1/users/{user}/read-states"),
    ];
    for (path, maximum) in lists.iter().map(|list| (list, 1_000)).chain([(&channel.get_path("/messages"), 100)]) {
        for limit in [1, maximum] {
            api.get(&format!("{path}?limit={limit}")).await.expect_status(200);
        }
        for limit in [-1, 0, maximum + 1] {
            api.get(&format!("{path}?limit={limit}")).await.expect_problem(400, "`limit`");
        }
    }
    for list in lists {
        api.get(&format!("{list}?cursor=made-up")).await.expect_problem(400, "`cursor`");
    }
    channel.get_page("max_stale=86400").await;
    api.get(&channel.get_path("/messages?max_stale=86401")).await.expect_problem(400, "`max_stale`");
}

async fn limits_batch_to_1000_items(api: Api) {
    let channel = api.new_channel();
    for (count, fits) in [(1_000, true), (1_001, false)] {
        let batches: [(String, &str, Vec<Value>, u16); 4] = [
            (
                channel.get_path("/messages/bulk-delete"),
                "ids",
                (1..=count).map(|id| id.to_string().into()).collect(),
                204,
            ),
            (
                channel.get_path("/members"),
                "user_ids",
                generate_names(count).into_iter().map(Value::from).collect(),
                204,
            ),
            (
                "/v1/acks".into(),
                "acks",
                vec![json!({"user_id": generate_name("user"), "channel_id": channel.id}); count],
                204,
            ),
            ("/v1/pages".into(), "requests", vec![json!({"channel_id": channel.id}); count], 200),
        ];
        for (path, name, items, status) in batches {
            let response = api.post(&path, json!({name: items})).await;
            if fits {
                response.expect_status(status);
            } else {
                assert_eq!(response.expect_problem(400, name), "limit_exceeded");
            }
        }
    }
}

async fn limits_message_to_100_emoji(api: Api) {
    let channel = api.new_channel();
    let id = channel.send_text("hi").await;
    for emoji in 0..100 {
        api.put(&channel.get_reaction_path(&id, &emoji.to_string(), "bob")).await.expect_status(204);
    }
    assert_eq!(
        api.put(&channel.get_reaction_path(&id, "more", "bob")).await.expect_problem(400, "emoji"),
        "limit_exceeded"
    );
    api.put(&channel.get_reaction_path(&id, "0", "cy")).await.expect_status(204);
    api.delete(&channel.get_reaction_path(&id, "1", "bob")).await.expect_status(204);
    api.put(&channel.get_reaction_path(&id, "more", "bob")).await.expect_status(204);
}

async fn import_with_field(channel: &Channel, count: u64, name: &str, value: Value) {
    let record = |id| {
        let mut record = channel.build_record(id);
        record[name] = value.clone();
        record
    };
    let half = count / 2;
    channel.api.import((1..=half).map(record)).await.expect_status(200);
    channel.api.import((half + 1..=count).map(record)).await.expect_status(200);
}

async fn limits_channel_to_1000_pins(api: Api) {
    let channel = api.new_channel();
    import_with_field(&channel, 999, "pinned", true.into()).await;
    channel.import_messages(1_000..1_002).await;
    api.put(&channel.get_path("/pins/1000")).await.expect_status(204);
    assert_eq!(api.put(&channel.get_path("/pins/1001")).await.expect_problem(400, "pin"), "limit_exceeded");
    api.put(&channel.get_path("/pins/1")).await.expect_status(204);
    api.delete(&channel.get_message_path("1")).await.expect_status(204);
    api.put(&channel.get_path("/pins/1001")).await.expect_status(204);
}

async fn enforces_import_record_limits(api: Api) {
    for excess in [0, 1] {
        let channel = api.new_channel();
        let message = |id, name: &str, value| {
            let mut record = channel.build_record(id);
            record[name] = value;
            record
        };
        let reactions = json!({"type": "reactions", "channel_id": channel.id, "message_id": "1", "emoji": "x", "user_ids": generate_names(1_000 + excess)});
        let records = [
            ("content", message(1, "content", "x".repeat((128 << 10) + excess).into())),
            ("external_id", message(2, "external_id", "x".repeat(1_024 + excess).into())),
            ("mentions", message(3, "mentions", generate_names(1_000 + excess).into())),
            ("metadata", message(4, "metadata", json!({"a": "x".repeat((64 << 10) - r#"{"a":""}"#.len() + excess)}))),
            ("user_ids", reactions),
        ];
        for (name, record) in records {
            let response = api.import([record]).await;
            match excess {
                0 => _ = response.expect_status(200),
                _ => assert_eq!(response.expect_problem(400, name), "limit_exceeded"),
            }
        }
    }
}

async fn rejects_large_body_without_parsing_or_echoing_all_of_it(api: Api) {
    let channel = api.new_channel();
    let mut mentions = vec![json!(1); 2_000];
    mentions.push(json!({"not": "a user"}));
    let rejected = channel.try_send_message(json!({"author_id": "ada", "content": "", "mentions": mentions})).await;
    assert_eq!(rejected.expect_problem(400, "mentions"), "limit_exceeded");
    let problem = channel.try_send_message(json!({"é".repeat(1 << 20): 1})).await.expect_status(400).to_string();
    assert!(problem.len() < 2_000 && problem.contains("author_id"), "{problem:.2000}");
}

async fn limits_body_to_4_mib(api: Api) {
    let channel = api.new_channel();
    let message = r#"{"author_id": "ada", "content": "hi"}"#;
    let padded = |bytes: usize| message.to_owned() + &" ".repeat(bytes - message.len());
    channel.try_send_message(padded(4 << 20)).await.expect_status(201);
    assert_eq!(channel.try_send_message(padded((4 << 20) + 1)).await.expect_problem(413, "4 MiB"), "body_too_large");
    assert_eq!(channel.get_contents("").await, ["hi"]);
}

async fn limits_page_to_4_mib_and_page_batch_to_16_mib(api: Api) {
    let channel = api.new_channel();
    import_with_field(&channel, 40, "content", "x".repeat(128 << 10).into()).await;
    for (query, first, last, truncation_flag) in [("", "40", "10", "has_older"), ("after=0", "31", "1", "has_newer")] {
        let page = channel.get_page(query).await;
        let ids = collect_field(&page["messages"], "id");
        assert_eq!((&*ids[0], &*ids[ids.len() - 1], &page[truncation_flag]), (first, last, &json!(true)));
    }
    let batch =
        api.post("/v1/pages", json!({"requests": vec![json!({"channel_id": channel.id}); 5]})).await.expect_status(200);
    let failed: Vec<_> = batch["pages"].as_array().unwrap().iter().map(|page| page.get("error").is_some()).collect();
    assert_eq!(failed, [false, false, false, false, true]);
}

#[tokio::test]
async fn limits_user_to_100000_channels() {
    let store = Store::new_directory();
    let node = Node::start(build_serve_command(&store).args(["--timeout", "30s"]));
    let api = node.api();
    let member = |n: u32| json!({"type": "member", "channel_id": n, "user_id": "ada", "last_read_id": "0"});
    for first in (0..100_000).step_by(10_000) {
        api.import((first.max(1)..first + 10_000).map(member)).await.expect_status(200);
    }
    api.channel("the last").add_member("ada").await;
    let rejected = api.post("/v1/channels/more/members", json!({"user_ids": ["ada"]})).await;
    assert_eq!(rejected.expect_problem(400, "100000"), "limit_exceeded");
    api.channel("the last").add_member("ada").await;
}
