//! Parses a store's location, and opens the back end that it names.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use async_trait::async_trait;
use throng_cql::{CqlUrl, Settings, UrlError};
use throng_model::{Code, Error};
use throng_service::{SCHEMA, StoreFactory};
use throng_store::Store;
use throng_store_cql::CqlStore;
use throng_store_embedded::EmbeddedStore;

/// A data directory or a `cql://` URL. Neither `Display` nor `Debug` shows a password.
///
/// Accept it as a string and parse it afterwards, because clap echoes a value that it rejects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Location {
    /// The data directory of an [`EmbeddedStore`].
    Directory(PathBuf),
    /// The keyspace of a [`CqlStore`].
    Cql(CqlUrl),
}

/// An invalid location. The message does not quote the input, because any part of it may be a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum LocationError {
    /// An empty string, or a URL with another scheme.
    #[error("a store is a data directory, such as ./throng-data, or a URL such as cql://host/keyspace")]
    Unknown,
    /// A URL that names a table.
    #[error("a store is a whole keyspace: end the CQL URL in /keyspace, with no table")]
    Table,
    /// A malformed `cql://` URL.
    #[error(transparent)]
    Url(#[from] UrlError),
}

impl FromStr for Location {
    type Err = LocationError;

    fn from_str(text: &str) -> Result<Self, LocationError> {
        // A mistyped URL must not become a directory with a password in its name.
        if text.trim().split_once(':').is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("cql")) {
            let url: CqlUrl = text.parse()?;
            if url.table().is_some() { Err(LocationError::Table) } else { Ok(Self::Cql(url)) }
        } else if text.trim().is_empty() || text.contains("://") {
            Err(LocationError::Unknown)
        } else {
            Ok(Self::Directory(text.into()))
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) => path.display().fmt(f),
            Self::Cql(url) => url.fmt(f),
        }
    }
}

impl Location {
    /// Opens the store, and creates it if it does not exist. `memory_bytes` is the budget of an embedded store.
    pub(super) async fn open_store(&self, memory_bytes: usize, settings: &Settings) -> anyhow::Result<Arc<dyn Store>> {
        match self {
            Self::Directory(path) => {
                let path = path.clone();
                let result =
                    tokio::task::spawn_blocking(move || EmbeddedStore::open(path, &SCHEMA, memory_bytes)).await;
                Ok(Arc::new(result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?))
            }
            Self::Cql(url) => Ok(Arc::new(CqlStore::open(url, &SCHEMA, settings).await?)),
        }
    }
}

/// Opens the target keyspace of a move with these settings.
pub(super) struct CqlStoreFactory(pub(super) Settings);

#[async_trait]
impl StoreFactory for CqlStoreFactory {
    fn get_name(&self, url: &str) -> throng_model::Result<String> {
        parse_target_url(url).map(|url| url.to_string())
    }

    async fn open(&self, url: &str) -> throng_model::Result<Arc<dyn Store>> {
        match CqlStore::open(&parse_target_url(url)?, &SCHEMA, &self.0).await {
            Ok(store) => Ok(Arc::new(store)),
            Err(error) => Err(Error::new(Code::Conflict, error.to_string())),
        }
    }
}

fn parse_target_url(url: &str) -> throng_model::Result<CqlUrl> {
    match url.parse() {
        Ok(Location::Cql(url)) => Ok(url),
        Ok(Location::Directory(_)) => Err(Error::invalid("a move goes to a keyspace, such as cql://host/chat")),
        Err(error) => Err(Error::invalid(error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use throng_store::Register;

    use super::*;

    #[test]
    fn location_hides_password() {
        let location: Location = "CQL://ada:secret@db/chat".parse().unwrap();
        assert_eq!(location.to_string(), "cql://db:9042/chat");
        assert!(!format!("{location:?}").contains("secret"));
    }

    #[test]
    fn mistyped_url_is_not_parsed_as_directory() {
        assert!(matches!("cql:/ada:secret@db/chat".parse::<Location>(), Err(LocationError::Url(_))));
        assert_eq!("postgres://ada:secret@db/chat".parse::<Location>(), Err(LocationError::Unknown));
        assert_eq!("cql://db/chat.messages".parse::<Location>(), Err(LocationError::Table));
        assert_eq!("".parse::<Location>(), Err(LocationError::Unknown));
    }

    #[tokio::test]
    async fn creates_missing_data_directory_and_unlocks_it_on_close() {
        let parent = tempfile::tempdir().unwrap();
        let location: Location = parent.path().join("данные/chat").to_str().unwrap().parse().unwrap();
        let first = location.open_store(16 << 20, &Settings::default()).await.unwrap();
        assert!(first.compare_and_swap("name", &Register::default(), "value").await.unwrap());
        first.close().await;
        let second = location.open_store(16 << 20, &Settings::default()).await.unwrap();
        assert_eq!(second.read_register("name").await.unwrap().value, "value");
    }

    #[tokio::test]
    async fn factory_accepts_only_keyspace_urls_and_omits_credentials() {
        let factory = CqlStoreFactory(Settings::default());
        assert_eq!(factory.get_name("cql://ada:secret@db/chat").unwrap(), "cql://db:9042/chat");
        for url in ["./data", "cql://db/chat.messages"] {
            assert_eq!(factory.get_name(url).unwrap_err().code, Code::InvalidRequest);
        }
        // A user without a password is rejected before any connection is made.
        let error = factory.open("cql://ada@127.0.0.1/chat").await.err().unwrap();
        assert!(error.code == Code::Conflict && error.detail.contains("password"), "{error}");
    }
}
