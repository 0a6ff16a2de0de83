//! The console at `/` and the API reference at `/docs`: the files of `console/`, built into the binary.
//!
//! They contain no stored data, so they need no key. Their scripts call the API like any other client.

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use throng_model::{Code, Error};
use utoipa_axum::routes;

use super::state::Routes;
use crate::{
    http::{error::ApiResult, parameters::Path},
    openapi::INTERNAL_TAG,
};

/// Only this server's own files run or load, and trusted types make it an error to parse any string as markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                                       connect-src 'self'; base-uri 'none'; form-action 'none'; \
                                       frame-ancestors 'none'; require-trusted-types-for 'script'; \
                                       trusted-types 'none'";

struct StaticFile {
    name: &'static str,
    media_type: &'static str,
    bytes: &'static [u8],
}

#[derive(Deserialize)]
struct FilePath {
    name: String,
}

macro_rules! files {
    ($($media_type:literal: $($name:literal),+;)+) => {
        &[$($(StaticFile {
            name: $name,
            media_type: $media_type,
            bytes: include_bytes!(concat!("../../console/", $name)),
        },)+)+]
    };
}

static FILES: &[StaticFile] = files! {
    "text/html; charset=utf-8": "index.html", "docs.html";
    "text/css; charset=utf-8": "base.css", "console.css", "docs.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8": "api.js", "channels.js", "chart.js", "cluster.js", "docs.js", "dom.js",
        "format.js", "history.js", "main.js", "metrics.js", "move.js", "traffic.js";
};

pub(super) fn declare_routes() -> Routes {
    vec![routes!(get_console_home), routes!(get_console_docs), routes!(get_console_file)]
}

#[utoipa::path(get, path = "/", operation_id = "console_home", tag = INTERNAL_TAG, security(()))]
async fn get_console_home() -> ApiResult<Response> {
    serve_file("index.html")
}

#[utoipa::path(get, path = "/docs", operation_id = "console_docs", tag = INTERNAL_TAG, security(()))]
async fn get_console_docs() -> ApiResult<Response> {
    serve_file("docs.html")
}

#[utoipa::path(get, path = "/console/{name}", operation_id = "console_file", tag = INTERNAL_TAG, security(()))]
async fn get_console_file(Path(FilePath { name }): Path<FilePath>) -> ApiResult<Response> {
    serve_file(&name)
}

fn serve_file(name: &str) -> ApiResult<Response> {
    let file = FILES.iter().find(|file| file.name == name);
    let file = file.ok_or_else(|| Error::new(Code::NotFound, "the console has no such file; it starts at /"))?;
    let headers = [
        (header::CONTENT_TYPE, file.media_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // After an upgrade, a browser must not mix the files of two releases.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, file.bytes).into_response())
}
