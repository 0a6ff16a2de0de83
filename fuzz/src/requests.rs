//! Parses request bodies, import lines, cursors, ids and dates. Every accepted value must round-trip.
#![no_main]

use std::fmt::Debug;

use serde::{Serialize, de::DeserializeOwned};
use throng_model::{Acks, ChannelId, EditMessage, ListQuery, MessageId, Record, SendMessage, Timestamp, from_json};

fn assert_round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(input: &[u8]) -> Option<T> {
    let value = from_json(input).ok()?;
    assert_eq!(from_json::<T>(&serde_json::to_vec(&value).unwrap()).unwrap(), value);
    Some(value)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_round_trip::<SendMessage>(input).map(|message| message.validate());
    assert_round_trip::<EditMessage>(input).map(|edit| edit.validate());
    assert_round_trip::<Acks>(input);
    assert_round_trip::<ListQuery>(input).map(|query| query.resolve::<(MessageId, ChannelId)>());
    if let Ok(record) = Record::parse(input) {
        _ = record.validate(Timestamp::now());
        assert_eq!(Record::parse(&serde_json::to_vec(&record).unwrap()).unwrap(), record);
    }
    if let Ok(time) = String::from_utf8_lossy(input).parse::<Timestamp>() {
        assert_eq!(time.to_string().parse::<Timestamp>().unwrap(), time);
        MessageId::at(time).time().to_ascii();
    }
});
