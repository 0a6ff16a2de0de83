//! A decoding error identifies its row, and does not contain the row's value.

use throng_store::testing::fixtures::Room;
use throng_store::{Error, RawRow, Row, WriteBatch};

const INVALID_VALUE: &[u8] = b"\x01\x07secret\xff";

#[test]
fn row_error_names_table_and_key_in_hex() {
    let key = Room::key("ab");
    let error = Room::decode(RawRow { key: key.as_bytes(), value: INVALID_VALUE }).unwrap_err();
    assert_eq!(error, Error::corrupt("a row cannot be decoded (table=rooms, key=03616200): invalid UTF-8"));

    let error = Room::decode(RawRow { key: b"\x03ab", value: b"" }).unwrap_err();
    assert_eq!(
        error,
        Error::corrupt("a row cannot be decoded (table=rooms, key=036162): unterminated text in the key")
    );
}

#[test]
fn value_error_names_table() {
    let error = Room::from_value(INVALID_VALUE).unwrap_err();
    assert_eq!(error, Error::corrupt("a row cannot be decoded (table=rooms): invalid UTF-8"));
}

#[test]
fn batch_error_names_offset() {
    let mut batch = WriteBatch::default();
    batch.delete(&Room::key("ab"));
    batch.delete(&Room::key("cd"));
    let error = WriteBatch::from_bytes(&batch.as_bytes()[..19]).unwrap_err();
    assert_eq!(error, Error::corrupt("a write batch of 19 bytes has a truncated mutation at byte 10"));
}
