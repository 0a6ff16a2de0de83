//! CSRF and DNS-rebinding checks for a server without a key. It listens on loopback, where a browser can reach it.

use std::net::IpAddr;

use axum::http::{HeaderName, header, request::Parts};
use throng_model::{Code, Error, Result};

static SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

/// Rejects a `Host` that is not a loopback address, and an `Origin` that differs from `Host`.
pub(crate) fn check_host_and_origin(head: &Parts) -> Result<()> {
    let host = match head.uri.authority() {
        Some(authority) => authority.as_str(),
        // Browsers always send a host, and HTTP/1.0 tools may not.
        None => head.headers.get(header::HOST).map_or("localhost", |host| host.to_str().unwrap_or_default()),
    };
    if !is_loopback(host) {
        return Err(new_forbidden_error("`Host` must be localhost or a loopback address"));
    }
    let Some(origin) = head.headers.get(header::ORIGIN) else { return Ok(()) };
    match origin.to_str().unwrap_or_default().split_once("://") {
        Some((_, origin)) if origin.eq_ignore_ascii_case(host) => Ok(()),
        _ => Err(new_forbidden_error("`Origin` must be the server's own")),
    }
}

/// Rejects cross-site image and script loads, which send no `Origin`.
pub(crate) fn check_fetch_site(head: &Parts) -> Result<()> {
    match head.headers.get(&SEC_FETCH_SITE) {
        Some(site) if site != "same-origin" && site != "none" => {
            Err(new_forbidden_error("`Sec-Fetch-Site` must not be another site"))
        }
        _ => Ok(()),
    }
}

fn is_loopback(authority: &str) -> bool {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    };
    let address = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    host.eq_ignore_ascii_case("localhost") || address.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

fn new_forbidden_error(rule: &str) -> Error {
    Error::new(
        Code::Forbidden,
        format!("{rule} while the server has no key; start it with THRONG_API_KEY to disable this check"),
    )
}
