//! Parses a CQL URL. Its display form must round-trip, and neither that nor an error may contain its password.
#![no_main]

use throng_cql::CqlUrl;

const PASSWORD: &str = "hunter2";

libfuzzer_sys::fuzz_target!(|input: &str| {
    if let Ok(url) = input.parse::<CqlUrl>() {
        assert_eq!(url.to_string().parse::<CqlUrl>().unwrap().to_string(), url.to_string());
    }
    let (before, after) = input.split_once(' ').unwrap_or((input, "db/chat"));
    let debug_output = format!("{:?}", format!("cql://ada:{before}{PASSWORD}@{after}").parse::<CqlUrl>());
    assert!(input.contains(PASSWORD) || !debug_output.contains(PASSWORD), "{debug_output}");
});
