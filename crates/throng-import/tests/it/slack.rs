use serde_json::{Value, json};
use throng_import::SkipReason::{ChangeLog, InvalidFile, InvalidRecord, NotHistory, UnknownChannel};
use throng_model::{MessageId, Timestamp};

use crate::fixture::{CollectingSink, create_zip, read_directory, read_file, to_pretty_json};

fn create_export(day: Value) -> Vec<(&'static str, Vec<u8>)> {
    let channel = json!({"id": "C1", "name": "general", "members": ["U1"], "pins": [{"id": "1500000009.000000"}]});
    vec![
        ("channels.json", to_pretty_json(json!([channel]))),
        (
            "users.json",
            to_pretty_json(json!([{"id": "U1", "name": "ada", "profile": {"display_name": "", "real_name": "Ada"}}])),
        ),
        ("general/2017-07-14.json", to_pretty_json(day)),
    ]
}

fn read_day(day: Value) -> CollectingSink {
    read_directory(&create_export(day))
}

#[test]
fn imports_thread_with_replies_reactions_mentions_pins_and_members() {
    let output = read_day(json!([
        {"type": "message", "user": "U1", "ts": "1500000000.000200", "thread_ts": "1500000000.000200",
         "text": "<!here|here> <@U2|bob> <@U2> &lt;@U3&gt; &amp;lt;", "edited": {"ts": "1500000001.000000"},
         "pinned_to": ["C1"], "reactions": [{"name": "+1", "count": 60, "users": ["U2"]}]},
        {"type": "message", "subtype": "bot_message", "bot_id": "B1", "ts": "1500000002.000000",
         "thread_ts": "1500000000.000200", "files": [{"id": "F1"}]},
    ]));
    output.assert_skips(&[]);
    let id = |micros| MessageId::at(Timestamp::from_micros(micros));
    let (first, reply) = (id(1_500_000_000_000_200), id(1_500_000_002_000_000));
    let expected = [
        json!({"type": "channel", "channel_id": "C1", "metadata": {"name": "general", "kind": "public"}}),
        json!({"type": "message", "id": first, "channel_id": "C1", "author_id": "U1",
               "content": "<!here|here> <@U2|bob> <@U2> <@U3> &lt;", "created_at": "2017-07-14T02:40:00.000200Z",
               "edited_at": "2017-07-14T02:40:01.000Z", "mentions": ["U2"], "mention_everyone": true, "pinned": true,
               "metadata": {"author_name": "Ada"}, "external_id": "1500000000.000200"}),
        json!({"type": "reactions", "channel_id": "C1", "message_id": first, "emoji": "+1", "user_ids": ["U2"],
               "count": 60}),
        json!({"type": "message", "id": reply, "channel_id": "C1", "author_id": "B1", "content": "",
               "created_at": "2017-07-14T02:40:02.000Z", "reply_to": first,
               "metadata": {"subtype": "bot_message", "files": [{"id": "F1"}]}, "external_id": "1500000002.000000"}),
        json!({"type": "member", "channel_id": "C1", "user_id": "U1"}),
    ];
    assert_eq!(output.json(), expected);
}

#[test]
fn ids_increase_with_ts_within_millisecond_and_before_2015() {
    let timestamps =
        ["1380000000.000001", "1380000000.000002", "1500000000.000001", "1500000000.000002", "1500000009.000000"];
    let output = read_day(timestamps.iter().map(|ts| json!({"ts": ts})).collect());
    let messages = output.messages();
    assert!(messages.is_sorted_by(|a, b| a.id < b.id));
    assert!(messages.iter().all(|message| message.author_id.as_str() == "unknown"));
    assert_eq!(messages.iter().map(|message| message.pinned).collect::<Vec<_>>(), [false, false, false, false, true]);
}

#[test]
fn zip_and_extracted_directory_yield_same_records() {
    let files = create_export(json!([{"ts": "1500000000.000001", "text": "hi"}]));
    let plain = read_directory(&files);
    assert_eq!(plain.contents(), ["hi"]);

    let names: Vec<_> = files.iter().map(|(name, _)| format!("Экспорт 2017/{name}")).collect();
    let resave = |bytes: &[u8]| format!("\u{feff}{}", str::from_utf8(bytes).unwrap().replace('\n', "\r\n")).into();
    let mut nested: Vec<_> = names.iter().zip(&files).map(|(name, (_, bytes))| (&**name, resave(bytes))).collect();
    nested.push(("__MACOSX/Экспорт 2017/._channels.json", vec![0, 5]));
    nested.push(("Экспорт 2017/general/.DS_Store", vec![0]));
    for output in [read_file(create_zip(&files)), read_directory(&nested), read_file(create_zip(&nested))] {
        output.assert_skips(&[]);
        assert_eq!(output.records, plain.records);
    }
}

#[test]
fn matches_channel_directory_by_normalized_name_or_id() {
    let day = || to_pretty_json(json!([{"ts": "1500000000.000001"}]));
    let output = read_directory(&[
        ("groups.json", to_pretty_json(json!([{"id": "G1", "name": "caf\u{e9}"}]))),
        ("dms.json", to_pretty_json(json!([{"id": "D1"}]))),
        ("Cafe\u{301}/2017-07-14.json", day()),
        ("D1/2017-07-14.json", day()),
    ]);
    output.assert_skips(&[]);
    assert_eq!(output.messages().iter().map(|message| &*message.channel_id).collect::<Vec<_>>(), ["G1", "D1"]);
}

#[test]
fn reports_every_skip_and_reads_remaining_input() {
    let mut files = create_export(json!([
        {"text": "no time"},
        {"ts": "1500000000.000001", "subtype": "message_deleted"},
        {"ts": "1500000000.000002", "text": "kept"},
    ]));
    files.extend([
        ("integration_logs.json", b"[]".to_vec()),
        ("general/2017-07-13.json", b"[\n{\"ts\": \"15".to_vec()),
        ("renamed/2017-07-14.json", b"[]".to_vec()),
        ("__uploads/F1/data.json", b"{}".to_vec()),
    ]);
    let output = read_file(create_zip(&files));
    assert_eq!(output.contents(), ["kept"]);
    output.assert_skips(&[
        (NotHistory, "history/integration_logs.json"),
        (InvalidFile, "history/general/2017-07-13.json, line 2: the file is truncated"),
        (InvalidRecord, "history/general/2017-07-14.json, line 2: `ts` is missing"),
        (ChangeLog, "2017-07-14.json, line 5"),
        (UnknownChannel, "history/renamed/"),
        (NotHistory, "data.json"),
    ]);
}

#[test]
fn reports_truncated_zip_and_checksum_mismatch() {
    let mut archive = create_zip(&create_export(json!([])));
    read_file(&archive[..archive.len() / 2]).assert_skips(&[(InvalidFile, "the ZIP is corrupt or truncated")]);

    let last_entry = archive.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    let checksum_offset = last_entry + 16;
    archive[checksum_offset] ^= 1;
    read_file(archive).assert_skips(&[(InvalidFile, "2017-07-14.json")]);
}
