use serde_json::{Value, json};
use throng_import::SkipReason::{InvalidField, InvalidFile, InvalidRecord, NotHistory};
use throng_model::Record;

use crate::fixture::{read_directory, read_file, to_pretty_json};

fn create_message(id: u64, author: &str) -> Value {
    json!({"id": id.to_string(), "content": format!("m{id}"), "author": {"id": author}})
}

fn create_export(messages: Vec<Value>) -> Vec<u8> {
    to_pretty_json(json!({"channel": {"id": "20"}, "messages": messages, "messageCount": 99}))
}

#[test]
fn imports_message_with_ids_reactions_pin_and_author() {
    let output = read_file(to_pretty_json(json!({
        "guild": {"id": "10", "name": "Guild"},
        "channel": {"id": "20", "name": "общий", "topic": null},
        "messages": [{
            "id": "729000884389806161", "type": "Reply", "isPinned": true, "content": "hi @everyone",
            "timestamp": "2020-07-04T17:49:15.02+02:00", "timestampEdited": "2020-07-04T10:50:00-05:00",
            "author": {"id": "30", "name": "ada", "roles": [{"id": "1"}]},
            "attachments": [{"id": "5", "fileSizeBytes": 18446744073709551615_u64}], "embeds": [],
            "reactions": [
                {"emoji": {"id": "", "name": "👍"}, "count": 5, "users": [{"id": "31"}]},
                {"emoji": {"id": "77", "name": "party"}, "count": 2},
            ],
            "mentions": [{"id": "31", "name": "bob"}],
            "reference": {"messageId": "729000000000000000", "channelId": "20"},
        }],
    })));
    output.assert_skips(&[]);
    let id = "729000884389806161";
    let expected = [
        json!({"type": "channel", "channel_id": "20",
               "metadata": {"name": "общий", "guild": {"id": "10", "name": "Guild"}}}),
        json!({"type": "message", "id": id, "channel_id": "20", "author_id": "30", "content": "hi @everyone",
               "created_at": "2020-07-04T15:49:15.020Z", "edited_at": "2020-07-04T15:50:00.000Z",
               "reply_to": "729000000000000000", "mentions": ["31"], "mention_everyone": true, "pinned": true,
               "metadata": {"type": "Reply", "author": {"name": "ada"},
                            "attachments": [{"id": "5", "fileSizeBytes": 18446744073709551615_u64}]}}),
        json!({"type": "reactions", "channel_id": "20", "message_id": id, "emoji": "👍", "user_ids": ["31"], "count": 5}),
        json!({"type": "reactions", "channel_id": "20", "message_id": id, "emoji": "party:77", "user_ids": [], "count": 2}),
        json!({"type": "member", "channel_id": "20", "user_id": "30"}),
    ];
    assert_eq!(output.json(), expected);
}

#[test]
fn reference_to_other_channel_is_not_reply() {
    let mut forward = create_message(2, "30");
    forward["reference"] = json!({"messageId": "1", "channelId": "21"});
    let output = read_file(create_export(vec![forward]));
    assert_eq!(output.messages()[0].reply_to, None);
    assert_eq!(output.json()[1]["metadata"]["reference"]["channelId"], "21");
}

#[test]
fn accepts_messages_before_channel() {
    let output = read_file(format!(
        "{{\"messages\":\n[{},\n{}],\n\"channel\": {{\"id\": 20}}}}",
        create_message(1, "a"),
        create_message(2, "a")
    ));
    output.assert_skips(&[]);
    assert_eq!(output.records, read_file(create_export(vec![create_message(1, "a"), create_message(2, "a")])).records);
    assert_eq!(output.locations[2].line, Some(3));
}

#[test]
fn emits_each_member_once_after_all_files() {
    let output = read_directory(&[
        ("chat [20].json", create_export(vec![create_message(1, "ada")])),
        ("chat [20] [part 2].json", create_export(vec![create_message(3, "bob"), create_message(2, "ada")])),
        ("chat [20].json_Files/upload.json", create_export(vec![create_message(4, "eve")])),
    ]);
    output.assert_skips(&[(NotHistory, "upload.json")]);
    let json = output.json();
    let (history, members) = json.split_at(5);
    assert!(history.iter().all(|record| record["type"] != "member"));
    assert_eq!(members.iter().map(|member| &member["user_id"]).collect::<Vec<_>>(), ["bob", "ada"]);
}

#[test]
fn splits_large_reactor_list_into_valid_records() {
    let mut popular = create_message(1, "ada");
    let users: Vec<_> = (0..2500).map(|id| json!({"id": id})).collect();
    popular["reactions"] = json!([{"emoji": {"name": "👍"}, "count": 3000, "users": users}]);
    let lines = read_file(create_export(vec![popular])).records.into_iter().filter_map(|record| match record {
        Record::Reactions(reactions) => Some((reactions.user_ids.len(), reactions.count)),
        _ => None,
    });
    assert_eq!(lines.collect::<Vec<_>>(), [1000, 1000, 500].map(|user_count| (user_count, Some(3000))));
}

#[test]
fn reads_every_message_of_long_file_with_line_number() {
    let create_long_message = |id: usize| json!({"id": id, "content": "é\"".repeat(id * 37 % 3000), "author": {"id": "ada"}, "score": -1.5e3});
    let text = String::from_utf8(create_export((1..=600).map(create_long_message).collect())).unwrap();
    assert!(text.len() > 2 << 20);
    let output = read_file(&text);
    output.assert_skips(&[]);
    let starts = text.lines().zip(1..).filter(|(line, _)| *line == "    {").map(|(_, number)| Some(number));
    assert_eq!(
        output.locations[1..=600].iter().map(|location| location.line).collect::<Vec<_>>(),
        starts.collect::<Vec<_>>()
    );
    assert!(output.contents().iter().zip(1..).all(|(content, id)| *content == create_long_message(id)["content"]));
}

#[test]
fn skips_only_invalid_message_or_field() {
    let text = format!(
        r#"{{"channel": {{"id": "20"}}, "messages": [
            {{"id": "1", "author": {{"id": "a"}}, "timestamp": "yesterday"}},
            "text",
            {{"id": "2", "author": {{"id": "a"}}, "content": "kept", "mentions": 5, "embeds": ["{}"]}}
        ]}}"#,
        "x".repeat(70_000)
    );
    let output = read_file(text);
    assert_eq!(output.contents(), ["kept"]);
    output.assert_skips(&[
        (InvalidRecord, "history, line 2: message 1: `timestamp`: `yesterday` is not a date"),
        (InvalidRecord, "history, line 3: expected a JSON object"),
        (InvalidField, "history, line 4: `mentions`"),
        (InvalidField, "history, line 4: `embeds` exceeds the metadata limits"),
    ]);
}

#[test]
fn reads_corrupt_file_up_to_reported_line() {
    let text = String::from_utf8(create_export(vec![create_message(1, "ada"), create_message(2, "ada")])).unwrap();
    let line = text.lines().position(|line| line.contains("m2")).unwrap() + 1;
    let output = read_file(text.replace("\"m2\"", "m2"));
    assert_eq!(output.contents(), ["m1"]);
    output.assert_skips(&[(InvalidFile, &format!("history, line {line}: expected value"))]);

    for length in text.find(':').unwrap() + 1..text.len() {
        read_file(&text[..length]).assert_skips(&[(InvalidFile, "truncated")]);
    }
}

#[test]
fn email_address_is_not_mention() {
    let message = json!({"id": "7", "timestamp": "2020-07-04T17:49:15Z", "author": {"id": "30"},
                         "content": "mail bob@hereford.example or bob@here.example"});
    let output = read_file(to_pretty_json(json!({"channel": {"id": "20"}, "messages": [message]}))).json();
    assert_eq!((&output[1]["id"], output[1].get("mention_everyone")), (&json!("7"), None));
}
