//! A new, empty store for a test.

use std::{
    env,
    path::Path,
    sync::Once,
    thread,
    time::{SystemTime, UNIX_EPOCH},
};

use tempfile::TempDir;
use throng_cql::{Settings, connect};

const KEYSPACE_PREFIX: &str = "throng_it_";
/// A keyspace this old belongs to a run that has ended.
const STALE_KEYSPACE_SECONDS: u64 = 900;

/// A store that is removed when this is dropped.
pub(crate) enum Store {
    Directory(TempDir),
    Keyspace(String),
}

impl Store {
    pub(crate) fn new_directory() -> Self {
        Self::Directory(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// A keyspace on `THRONG_TEST_CQL` that does not exist yet.
    pub(crate) fn new_keyspace() -> Self {
        static CLEANUP: Once = Once::new();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        // The shared server's keyspace is in use until the process ends, so a later run has to remove it.
        let parse_creation_time =
            |name: &str| name.strip_prefix(KEYSPACE_PREFIX)?.split('_').next()?.parse::<u64>().ok();
        CLEANUP.call_once(|| {
            drop_keyspaces(|name| {
                parse_creation_time(name).is_some_and(|created_at| created_at + STALE_KEYSPACE_SECONDS < now)
            })
        });
        Self::Keyspace(format!("{KEYSPACE_PREFIX}{now}_{}", fastrand::u32(..)))
    }

    /// The value for `--store`.
    pub(crate) fn location(&self) -> String {
        match self {
            Self::Directory(directory) => directory.path().display().to_string(),
            Self::Keyspace(name) => format_cql_url(name),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        let Self::Directory(directory) = self else { panic!("a keyspace has no path") };
        directory.path()
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Self::Keyspace(name) = &*self {
            drop_keyspaces(|other| other == name);
        }
    }
}

fn format_cql_url(keyspace: &str) -> String {
    let hosts = env::var("THRONG_TEST_CQL").expect("run `cargo xtask test`, or set THRONG_TEST_CQL=host:port");
    format!("cql://{hosts}/{keyspace}")
}

/// Ignores errors, since cleanup is not under test. Runs on a new thread, because the caller's may be inside a runtime.
fn drop_keyspaces(should_drop: impl Fn(&str) -> bool + Sync) {
    let url = format_cql_url("system").parse().unwrap();
    let drop_matching = async || -> anyhow::Result<()> {
        let session = connect(&url, &Settings::default()).await?;
        let names = session.query_unpaged("SELECT keyspace_name FROM system_schema.keyspaces", ()).await?;
        for row in names.into_rows_result()?.rows::<(String,)>()? {
            let (name,) = row?;
            if should_drop(&name) {
                session.query_unpaged(format!("DROP KEYSPACE IF EXISTS {name}"), ()).await?;
            }
        }
        Ok(())
    };
    thread::scope(|scope| {
        scope.spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(drop_matching()));
    });
}
