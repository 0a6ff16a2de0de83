//! ETags and gzip for pages. Each is computed at most once per [`PageBody`], and shared by all of its readers.

use std::{io::Write, sync::OnceLock, time::Duration};

use axum::{
    body::Body,
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    response::Response,
};
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use throng_service::{MemoryLimiter, PageBody};
use xxhash_rust::xxh3::xxh3_64;

/// A smaller page fits in one packet uncompressed.
const MIN_GZIP_BYTES: usize = 1024;

/// The extension that the server stores in a [`PageBody`].
#[derive(Default)]
struct PageEncodings {
    hash: OnceLock<u64>,
    gzip: OnceLock<Bytes>,
}

impl PageEncodings {
    /// Returns the hash of `json`, which is the same on every node.
    fn get_hash(&self, json: &[u8]) -> u64 {
        *self.hash.get_or_init(|| xxh3_64(json))
    }

    /// Returns `json` compressed, or `None` if it is below [`MIN_GZIP_BYTES`] or `limiter` is exhausted.
    fn get_gzip(&self, json: &[u8], limiter: &MemoryLimiter) -> Option<Bytes> {
        if json.len() < MIN_GZIP_BYTES || self.gzip.get().is_some() {
            return self.gzip.get().cloned();
        }
        let _scratch_reservation = limiter.reserve(json.len()).ok()?;
        let compress = || {
            let mut encoder = GzEncoder::new(Vec::with_capacity(json.len() / 3), Compression::fast());
            let gzip = encoder.write_all(json).and_then(|()| encoder.finish()).expect("writing to a Vec cannot fail");
            limiter.reserve_unchecked(gzip.len()).attach(gzip)
        };
        Some(self.gzip.get_or_init(compress).clone())
    }
}

/// Builds the 200 or 304 response for `page`, according to the request's `headers`.
///
/// `headers` is reused for the response, and hyper reuses it for the next request, so no header map is allocated.
pub(crate) fn build_response(
    page: &PageBody,
    age: Option<Duration>,
    mut headers: HeaderMap,
    limiter: &MemoryLimiter,
) -> Response {
    let encodings: &PageEncodings = page.get_extension();
    let etag = format_etag(encodings.get_hash(page.json()));
    let is_unmodified = split_list_header(&headers, header::IF_NONE_MATCH)
        .any(|candidate| candidate == "*" || candidate.as_bytes().ends_with(&etag[2..]));
    let gzip = (!is_unmodified && accepts_gzip(&headers)).then(|| encodings.get_gzip(page.json(), limiter)).flatten();

    headers.clear();
    headers.insert(header::ETAG, HeaderValue::from_bytes(&etag).expect("an ETag is ASCII"));
    headers.insert(header::VARY, const { HeaderValue::from_static("accept-encoding") });
    if let Some(age) = age {
        headers.insert(header::AGE, age.as_secs().into());
    }
    if gzip.is_some() {
        headers.insert(header::CONTENT_ENCODING, const { HeaderValue::from_static("gzip") });
    }
    let mut response = if is_unmodified {
        let mut response = Response::new(Body::empty());
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        response
    } else {
        headers.insert(header::CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
        Response::new(gzip.unwrap_or_else(|| page.json().clone()).into())
    };
    *response.headers_mut() = headers;
    response
}

/// The ETag is weak because it identifies both the uncompressed and the compressed representation.
fn format_etag(hash: u64) -> [u8; 20] {
    let mut etag = *b"W/\"0000000000000000\"";
    for (index, digit) in etag[3..19].iter_mut().rev().enumerate() {
        *digit = b"0123456789abcdef"[(hash >> (4 * index)) as usize & 15];
    }
    etag
}

fn accepts_gzip(headers: &HeaderMap) -> bool {
    let find_preference = |coding: &str| {
        split_list_header(headers, header::ACCEPT_ENCODING).find_map(|item| {
            let (name, weight) = item.split_once(';').unwrap_or((item, ""));
            let is_rejected = weight.split_once('=').is_some_and(|(_, q)| q.trim().parse() == Ok(0.0));
            name.trim().eq_ignore_ascii_case(coding).then_some(!is_rejected)
        })
    };
    find_preference("gzip").or_else(|| find_preference("*")).unwrap_or(false)
}

/// Returns the comma-separated items of every header called `name`.
fn split_list_header(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}
