//! API keys and their scopes. No error or log line from this module contains a key.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
use axum::http::{HeaderMap, header};
use serde::{Deserialize, de::value::StrDeserializer};
use subtle::ConstantTimeEq;
use throng_model::{Code, Error, Result};
use tokio::sync::watch;

use crate::options::StartError;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// What a key allows. Each scope includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Scope {
    Read,
    Write,
    Admin,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(["read", "write", "admin"][*self as usize])
    }
}

#[derive(PartialEq, Eq)]
struct ApiKey {
    scope: Scope,
    secret: String,
}

impl ApiKey {
    fn new(scope: Scope, secret: &str) -> Option<Self> {
        let is_valid_header_value = !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic());
        is_valid_header_value.then(|| Self { scope, secret: secret.into() })
    }
}

/// The keys of a server that requires authentication. If it is empty, every key is rejected.
pub(crate) struct ApiKeyStore {
    admin_key: Option<ApiKey>,
    file: Option<PathBuf>,
    file_keys: ArcSwap<Vec<ApiKey>>,
    /// Signals each change of `file_keys`.
    reloads: watch::Sender<()>,
}

impl ApiKeyStore {
    /// Returns `None` if neither `api_key` nor `file` is set.
    pub(crate) fn load(api_key: Option<&str>, file: Option<&Path>) -> Result<Option<Self>, StartError> {
        if api_key.is_none() && file.is_none() {
            return Ok(None);
        }
        let admin_key =
            api_key.map(|key| ApiKey::new(Scope::Admin, key).ok_or(StartError::MalformedKey)).transpose()?;
        let file_keys = file.map(read_keys_file).transpose()?.unwrap_or_default();
        Ok(Some(Self {
            admin_key,
            file: file.map(Path::to_owned),
            file_keys: ArcSwap::from_pointee(file_keys),
            reloads: watch::Sender::new(()),
        }))
    }

    /// Checks that `token` has `required_scope`. It is compared with every key in constant time.
    pub(crate) fn check(&self, token: Option<&str>, required_scope: Scope) -> Result<()> {
        let new_unauthorized_error = |detail| Error::new(Code::Unauthorized, detail);
        let token =
            token.ok_or_else(|| new_unauthorized_error("send a key in the header `Authorization: Bearer KEY`"))?;
        let file_keys = self.file_keys.load();
        let keys = self.admin_key.iter().chain(file_keys.iter());
        let matching = keys.filter(|key| key.secret.as_bytes().ct_eq(token.as_bytes()).into());
        match matching.map(|key| key.scope).max() {
            Some(scope) if scope >= required_scope => Ok(()),
            Some(scope) => {
                let detail = format!(
                    "the key in `Authorization` has the scope `{scope}`, and this call needs `{required_scope}`"
                );
                Err(Error::new(Code::Forbidden, detail))
            }
            None => Err(new_unauthorized_error("the key in `Authorization` is not one of this server's")),
        }
    }

    /// Resolves once `token` no longer has the scope `required_scope`.
    pub(crate) async fn wait_for_revocation(self: Arc<Self>, token: String, required_scope: Scope) {
        let mut reloads = self.reloads.subscribe();
        while self.check(Some(&token), required_scope).is_ok() {
            reloads.changed().await.expect("`self` holds the sender");
        }
    }

    /// Reloads the keys file periodically. While it is missing or malformed, the last valid keys remain in effect.
    pub(crate) async fn watch_file(self: Arc<Self>) {
        let Some(file) = &self.file else { return };
        let mut last_error = String::new();
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let file = file.clone();
            let Ok(result) = tokio::task::spawn_blocking(move || read_keys_file(&file)).await else { return };
            match result.map_err(|error| error.to_string()) {
                Ok(keys) => {
                    last_error.clear();
                    if keys != **self.file_keys.load() {
                        let key_count = keys.len();
                        self.file_keys.store(keys.into());
                        self.reloads.send_replace(());
                        tracing::info!(keys = key_count, "reloaded the keys file");
                    }
                }
                Err(error) if error == last_error => {}
                Err(error) => {
                    tracing::error!("{error}; the previously loaded keys remain valid");
                    last_error = error;
                }
            }
        }
    }
}

/// Returns the token in `Authorization: Bearer`.
pub(crate) fn get_bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, credential) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| credential.trim_ascii())
}

fn read_keys_file(path: &Path) -> Result<Vec<ApiKey>, StartError> {
    let new_file_error = |cause| StartError::File { path: path.into(), role: "the keys file", cause };
    let text = std::fs::read_to_string(path).map_err(|error| new_file_error(error.to_string()))?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    lines
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
        .map(|(line, line_number)| {
            parse_line(line).ok_or_else(|| {
                new_file_error(format!(
                    "line {line_number} must be `read`, `write` or `admin`, a space, and a key in ASCII that does not \
                     begin with #"
                ))
            })
        })
        .collect()
}

fn parse_line(line: &str) -> Option<ApiKey> {
    let mut words = line.split_whitespace();
    let scope = words.next()?.to_lowercase();
    let scope = Scope::deserialize(StrDeserializer::<serde::de::value::Error>::new(&scope)).ok()?;
    let key = ApiKey::new(scope, words.next().filter(|key| !key.starts_with('#'))?)?;
    words.next().is_none_or(|comment| comment.starts_with('#')).then_some(key)
}
