//! A source and a target keyspace, with queries that are independent of the code under test.

use std::future::pending;

use scylla::client::session::Session;
use scylla::deserialize::row::ColumnIterator;
use scylla::deserialize::row::DeserializeRow;
use throng_cql::{Settings, connect_with, create_keyspace_if_missing};
use throng_migrate::{
    Endpoint, Error, Limits, MigrateOptions, MigrateReport, Migration, Progress, VerifyOptions, VerifyReport, verify,
};

pub(crate) fn get_server_address() -> String {
    std::env::var("THRONG_TEST_CQL").expect("run `cargo xtask test`, or set THRONG_TEST_CQL=host:port")
}

pub(crate) fn create_endpoint(hosts: &str, path: &str) -> Endpoint {
    Endpoint::new(format!("cql://{hosts}/{path}").parse().unwrap())
}

/// Few workers make few ranges, so that small tables still take several pages each.
pub(crate) fn create_limits() -> Limits {
    Limits { workers: 2.try_into().ok(), ..Limits::default() }
}

pub(crate) fn create_options() -> MigrateOptions {
    MigrateOptions { limits: create_limits(), ..MigrateOptions::default() }
}

pub(crate) fn create_verify_options() -> VerifyOptions {
    VerifyOptions { limits: create_limits(), ..VerifyOptions::default() }
}

pub(crate) async fn migrate(from: &Endpoint, to: &Endpoint, options: MigrateOptions) -> Result<MigrateReport, Error> {
    Migration::prepare(from, to, options).await?.run(&Progress::default(), pending()).await
}

/// In its statements, `$a` is the source keyspace and `$b` the target.
pub(crate) struct Fixture {
    session: Session,
    pub(crate) source_keyspace: String,
    pub(crate) target_keyspace: String,
}

impl Fixture {
    /// Creates the source keyspace only, and runs `script`.
    pub(crate) async fn new(script: &str) -> Self {
        let id = fastrand::u64(..);
        let (source_keyspace, target_keyspace) = (format!("migrate_{id}_a"), format!("migrate_{id}_b"));
        let url = create_endpoint(&get_server_address(), &source_keyspace).url;
        let session =
            connect_with(&url, &Settings::default(), |builder| builder.fetch_schema_metadata(false)).await.unwrap();
        create_keyspace_if_missing(&session, &source_keyspace).await.unwrap();
        let fixture = Self { session, source_keyspace, target_keyspace };
        fixture.execute(script).await;
        fixture
    }

    pub(crate) fn source(&self) -> Endpoint {
        create_endpoint(&get_server_address(), &self.source_keyspace)
    }

    pub(crate) fn target(&self) -> Endpoint {
        create_endpoint(&get_server_address(), &self.target_keyspace)
    }

    fn expand_keyspaces(&self, text: &str) -> String {
        text.replace("$a", &self.source_keyspace).replace("$b", &self.target_keyspace)
    }

    /// Runs statements that end in semicolons.
    pub(crate) async fn execute(&self, script: &str) {
        for statement in self.expand_keyspaces(script).split(';').filter(|statement| !statement.trim().is_empty()) {
            self.session.query_unpaged(statement, ()).await.unwrap_or_else(|error| panic!("{statement}: {error}"));
        }
    }

    /// Runs the statement that `build_statement` returns for each index below `count`.
    pub(crate) async fn execute_for_each(&self, count: usize, build_statement: impl Fn(usize) -> String) {
        for chunk in (0..count).map(build_statement).collect::<Vec<_>>().chunks(100) {
            futures_util::future::join_all(chunk.iter().map(|statement| self.execute(statement))).await;
        }
    }

    pub(crate) async fn query_rows<R: for<'frame, 'metadata> DeserializeRow<'frame, 'metadata>>(
        &self,
        query: &str,
    ) -> Vec<R> {
        let result =
            self.session.query_unpaged(self.expand_keyspaces(query), ()).await.unwrap().into_rows_result().unwrap();
        result.rows().unwrap().map(Result::unwrap).collect()
    }

    pub(crate) async fn count_rows(&self, from: &str) -> i64 {
        self.query_rows::<(i64,)>(&format!("SELECT count(*) FROM {from}")).await[0].0
    }

    /// Asserts that `query` returns rows on `$a`, and the same bytes on `$b`.
    pub(crate) async fn assert_same(&self, query: &str) {
        let bytes = async |query: &str| {
            let result =
                self.session.query_unpaged(self.expand_keyspaces(query), ()).await.unwrap().into_rows_result().unwrap();
            let row = |row: ColumnIterator| row.map(|cell| cell.unwrap().slice.map(|slice| slice.to_bytes())).collect();
            result.rows().unwrap().map(|cells| row(cells.unwrap())).collect::<Vec<Vec<_>>>()
        };
        let (source, target) = (bytes(query).await, bytes(&query.replace("$a", "$b")).await);
        assert!(!source.is_empty(), "{query}");
        assert_eq!(source.len(), target.len(), "{query}");
        source.iter().zip(&target).for_each(|(source, target)| assert_eq!(source, target, "{query}"));
    }

    pub(crate) async fn create_target(&self) {
        assert!(
            migrate(&self.source(), &self.target(), MigrateOptions { schema_only: true, ..create_options() })
                .await
                .unwrap()
                .complete
        );
    }

    pub(crate) async fn create_target_keyspace(&self) {
        create_keyspace_if_missing(&self.session, &self.target_keyspace).await.unwrap();
    }

    pub(crate) async fn copy(&self) -> MigrateReport {
        let report = migrate(&self.source(), &self.target(), create_options()).await.unwrap();
        assert!(report.complete, "{report:?}");
        report
    }

    pub(crate) async fn verify(&self, options: VerifyOptions) -> VerifyReport {
        verify(&self.source(), &self.target(), options, &Progress::default()).await.unwrap()
    }

    pub(crate) async fn assert_verified(&self) {
        let report = self.verify(create_verify_options()).await;
        assert!(report.equal, "{report:?}");
    }

    /// Not a `Drop`, so that a failed test leaves its keyspaces for inspection.
    pub(crate) async fn drop_keyspaces(self) {
        self.execute("DROP KEYSPACE $a; DROP KEYSPACE IF EXISTS $b").await;
    }
}
