//! Imports the input as a single file or as one file of a Slack export. Every emitted record must round-trip through
//! the server's parser.
#![no_main]

use std::{fs, ops::ControlFlow};

use throng_import::{Progress, Sink, Skip, SourceLocation};
use throng_model::Record;

const SLACK_FILES: [(&str, &str); 3] = [
    ("channels.json", r#"[{"id": "C1", "name": "general"}]"#),
    ("users.json", "[]"),
    ("general/2020-01-01.json", "[]"),
];

struct ValidatingSink;

impl Sink for ValidatingSink {
    fn write_record(&mut self, record: Record, _: &SourceLocation) -> ControlFlow<()> {
        assert_eq!(Record::parse(&serde_json::to_vec(&record).unwrap()).unwrap(), record);
        ControlFlow::Continue(())
    }

    fn report_skip(&mut self, skip: Skip) {
        assert!(!skip.to_string().contains(char::is_control), "the message contains a control character: {skip:?}");
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&file_index, input)) = input.split_first() else { return };
    let directory = tempfile::tempdir().unwrap();
    let mut path = directory.path().to_owned();
    if let Some((replaced, _)) = SLACK_FILES.get(usize::from(file_index % 4)) {
        fs::create_dir(path.join("general")).unwrap();
        for (name, text) in SLACK_FILES {
            fs::write(path.join(name), if name == *replaced { input } else { text.as_bytes() }).unwrap();
        }
    } else {
        path.push("history");
        fs::write(&path, input).unwrap();
    }
    throng_import::read(&[path], &Progress::default(), &mut ValidatingSink);
});
