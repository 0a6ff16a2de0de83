use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use throng_import::SkipReason::{InvalidFile, InvalidRecord};

use crate::fixture::read_file;

const START: &str = "{\"type\":\"export\",\"started_at\":\"2020-01-01T00:00:00Z\"}\n";

fn create_message(id: u32) -> String {
    format!("{{\"type\":\"message\",\"id\":\"{id}\",\"channel_id\":\"общий\",\"author_id\":7,\"content\":\"m{id}\"}}\n")
}

fn create_end_line(records: u32) -> String {
    format!("{{\"type\":\"end\",\"records\":{records}}}\n")
}

fn create_export(messages: u32) -> String {
    format!("{START}{}{}", (1..=messages).map(create_message).collect::<String>(), create_end_line(messages))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn reads_same_records_in_every_encoding_and_compression() {
    let text = create_export(2);
    let clean = read_file(&text);
    assert_eq!(clean.contents(), ["m1", "m2"]);
    let (front, back) = text.split_at(START.len());
    let saved = [
        format!("\u{feff}{text}").into_bytes(),
        format!("\r\n{}", text.replace('\n', "\r\n \r\n")).into_bytes(),
        text.trim_end().into(),
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip(&text),
        [gzip(front), gzip(back)].concat(),
        zstd::encode_all(text.as_bytes(), 0).unwrap(),
    ];
    for bytes in saved {
        let output = read_file(bytes);
        output.assert_skips(&[]);
        assert_eq!(output.records, clean.records);
    }
}

#[test]
fn reports_invalid_lines_and_reads_others() {
    let lines = [
        create_message(1),
        "\n".into(),
        create_message(2).replace("content", "con\\u001btent"),
        create_message(3).replace("\"id\":\"3\"", "\"external_id\":\"a\",\"created_at\":\"01/02/2024\""),
        create_message(4).replace("\"id\"", "\"created_at\":\"2999-01-01T00:00:00Z\",\"id\""),
        create_message(5).replace("m5", &"x".repeat(5 << 20)),
        create_message(6),
    ];
    let output = read_file(lines.concat());
    assert_eq!(output.contents(), ["m1", "m6"]);
    assert_eq!(output.locations[1].line, Some(7));
    output.assert_skips(&[
        (InvalidRecord, "history, line 3: `con\\u{1b}tent`: unknown field"),
        (InvalidRecord, "history, line 4: `created_at`: `01/02/2024` is not a date"),
        (InvalidRecord, "history, line 5: `created_at` is in the future"),
        (InvalidRecord, "history, line 6: the line is longer than 4 MiB"),
    ]);
}

#[test]
fn detects_export_truncated_at_any_byte() {
    let text = create_export(3);
    for complete_file in [text.trim_end().into(), gzip(&text), zstd::encode_all(text.as_bytes(), 0).unwrap()] {
        for length in 0..complete_file.len() {
            let output = read_file(&complete_file[..length]);
            assert!(output.skips.iter().any(|skip| skip.reason.is_loss()), "{length} of {} bytes", complete_file.len());
        }
    }
    read_file(format!("{START}{}", create_message(1)))
        .assert_skips(&[(InvalidFile, "line 2: the export is truncated")]);
}

#[test]
fn detects_missing_lines_in_concatenated_exports() {
    read_file(create_export(1) + &create_export(2)).assert_skips(&[]);
    read_file(format!("{START}{}", create_export(1))).assert_skips(&[(InvalidFile, "line 2: the export is truncated")]);
    read_file(create_export(3).replace(&create_message(2), ""))
        .assert_skips(&[(InvalidFile, "written with 3 records, and has 2")]);
}
