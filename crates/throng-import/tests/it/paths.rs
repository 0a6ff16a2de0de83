use std::{fs, ops::ControlFlow};

use throng_import::{Progress, Sink, Skip, SkipReason::*, SourceLocation};
use throng_model::Record;

use crate::fixture::{read, read_directory, read_file};

const CHANNEL: &str = "{\"type\": \"channel\", \"channel_id\": \"a\"}\n";

#[test]
fn unknown_format_error_lists_supported_formats() {
    read_file(" \n").assert_skips(&[(InvalidFile, "history: the file is empty")]);
    read_file("\nid,text\n").assert_skips(&[(InvalidFile, "history, line 2: expected Throng's lines")]);
    read_file(format!("[{CHANNEL}]")).assert_skips(&[(InvalidFile, "one object a line")]);
    read_file(r#"{"channel": "a", "text": "hi"}"#).assert_skips(&[(InvalidFile, "line 1")]);
    read_directory(&[("photo.png", vec![1])])
        .assert_skips(&[(NotHistory, "photo.png"), (InvalidFile, "no Slack export")]);
}

#[test]
fn reads_history_files_in_slack_export_root() {
    let output = read_directory(
        &[("channels.json", "[]"), ("integration_logs.json", "[]"), ("more.jsonl", CHANNEL)]
            .map(|(name, text)| (name, text.into())),
    );
    output.assert_skips(&[(NotHistory, "integration_logs.json")]);
    assert_eq!(output.records.len(), 1);
}

#[test]
fn unreadable_path_does_not_stop_next_path() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("there"), CHANNEL).unwrap();
    let output = read(&[directory.path().join("missing"), directory.path().join("there")]);
    output.assert_skips(&[(InvalidFile, "missing: cannot be read")]);
    assert_eq!(output.records.len(), 1);
}

#[test]
fn streams_records_and_stops_when_sink_breaks() {
    struct StoppingSink(u32);

    impl Sink for StoppingSink {
        fn write_record(&mut self, _: Record, _: &SourceLocation) -> ControlFlow<()> {
            self.0 += 1;
            ControlFlow::Break(())
        }

        fn report_skip(&mut self, skip: Skip) {
            panic!("{skip}");
        }
    }

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, CHANNEL.repeat(300_000)).unwrap();
    let (progress, mut sink) = (Progress::default(), StoppingSink(0));
    throng_import::read(&[&file, &file], &progress, &mut sink);
    assert_eq!(sink.0, 1);
    assert!(progress.fraction().is_some_and(|read| read > 0.0 && read < 0.2));
}
