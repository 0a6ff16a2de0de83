//! A migration: checks the schemas, creates and copies each table, then builds indexes and views.

mod copy;
mod report;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use self::copy::RangeCopier;
pub use self::report::{MigrateReport, Plan, TableCopy};
use crate::checkpoint::{Checkpoint, CheckpointFile, TableState};
use crate::job::Job;
use crate::pending_ranges::PendingRanges;
use crate::rows::Cursor;
use crate::scheduler::process_ranges;
use crate::schema::{self, CreateStatement, Schema, TablePair};
use crate::write::TableWriter;
use crate::{CopyCounts, Endpoint, Error, JobShard, Limits, Progress};

const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(500);
/// How long each shard waits for the preceding shard to create the schema.
const SCHEMA_CREATION_DELAY: Duration = Duration::from_secs(5);

/// The options of a migration.
#[derive(Clone, Debug, Default)]
pub struct MigrateOptions {
    /// The shard, concurrency, rate limit and retry timeout.
    pub limits: Limits,
    /// Where progress is saved. The file is deleted when the job is complete.
    pub checkpoint: Option<PathBuf>,
    /// Create missing schema objects, including indexes and views, and copy no rows.
    pub schema_only: bool,
    /// Write rows with `UPDATE`, so that a row disappears with its last cell. For tables that the application never
    /// inserts into.
    pub as_updates: bool,
}

/// A validated migration that has not written anything yet.
pub struct Migration {
    job: Job,
    options: MigrateOptions,
    /// Identifies the job. It is stored in the checkpoint, so its format must not change.
    name: String,
    whole_keyspace: bool,
}

impl Migration {
    /// Connects, and checks the schemas and the checkpoint.
    pub async fn prepare(from: &Endpoint, to: &Endpoint, mut options: MigrateOptions) -> Result<Self, Error> {
        options.checkpoint.take_if(|_| options.schema_only);
        let job = Job::open(from, to, options.limits).await?;
        let (source, target, shard) =
            (job.source.get_cluster_name(), job.target.get_cluster_name(), options.limits.shard);
        let name = format!(
            "part {shard} of {} in cluster {source:?} to {} in cluster {target:?}",
            from.url.path(),
            to.url.path()
        );
        let migration = Self { job, options, name, whole_keyspace: from.url.table().is_none() };
        migration.check_schemas()?;
        migration.load_checkpoint()?;
        Ok(migration)
    }

    /// What [`run`](Self::run) will do.
    pub fn build_plan(&self) -> Plan {
        let Job { target_schema, pairs, .. } = &self.job;
        Plan {
            create_keyspace: (!target_schema.exists()).then(|| target_schema.keyspace.clone()),
            before_rows: self.list_missing_objects().iter().map(CreateStatement::statement).collect(),
            tables: self
                .tables_to_copy()
                .iter()
                .map(|pair| (pair.source.qualified_name(), pair.target.qualified_name()))
                .collect(),
            after_rows: self.list_derived_objects().iter().map(CreateStatement::statement).collect(),
            resumes: self.load_checkpoint().is_ok_and(|checkpoint| !checkpoint.tables.is_empty()),
            warnings: schema::list_warnings(target_schema, pairs),
        }
    }

    /// Copies until every table is done, a cluster fails permanently, or `stop` completes.
    pub async fn run(mut self, progress: &Progress, stop: impl Future<Output = ()>) -> Result<MigrateReport, Error> {
        let (started, mut stop) = (Instant::now(), pin!(stop));
        let file = self.options.checkpoint.as_deref().map(CheckpointFile::lock).transpose()?;
        let mut run =
            RunState { checkpoint: self.load_checkpoint()?, file, report: MigrateReport::default(), progress };
        tokio::select! {
            created = self.create_tables(&mut run.report) => created?,
            () = &mut stop => return Ok(MigrateReport { interrupted: true, ..run.report }),
        }
        let mut is_aborted = false;
        for pair in self.tables_to_copy() {
            is_aborted = self.copy_table(pair, &mut run, stop.as_mut()).await?.is_break();
            if is_aborted {
                break;
            }
        }
        let RunState { file, mut report, .. } = run;
        report.complete = !is_aborted && report.failures.is_empty();
        if report.complete {
            tokio::select! {
                created = self.create_derived(&mut report) => {
                    created?;
                    file.map(CheckpointFile::remove).transpose()?;
                }
                () = &mut stop => (report.complete, report.interrupted) = (false, true),
            }
        }
        Ok(MigrateReport { seconds: started.elapsed().as_secs_f64(), ..report })
    }

    async fn create_tables(&mut self, report: &mut MigrateReport) -> Result<(), Error> {
        // Before version 5.1, Cassandra gives a table two ids when two nodes create it at once.
        let deadline = Instant::now() + SCHEMA_CREATION_DELAY * u32::from(self.job.limits.shard.index() - 1).min(12);
        while !self.list_missing_objects().is_empty() && Instant::now() < deadline {
            sleep(Duration::from_millis(500)).await;
            self.job.target_schema = Schema::read(&self.job.target).await?;
        }
        let target = &self.job.target;
        if throng_cql::create_keyspace_if_missing(&target.session, &target.keyspace).await.map_err(Error::Keyspace)? {
            report.created.push(format!("keyspace {}", target.keyspace));
        }
        for create_statement in self.list_missing_objects() {
            report.left_out.extend(create_statement.execute(target).await?);
            report.created.push(create_statement.description);
        }
        self.job.target_schema = Schema::read(target).await?;
        self.check_schemas()
    }

    async fn copy_table(
        &self,
        pair: &TablePair,
        run: &mut RunState<'_>,
        mut stop: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<ControlFlow<()>, Error> {
        let name = &pair.source.name;
        let mut state = run.checkpoint.tables.get(name).cloned().unwrap_or_else(|| TableState {
            table_ids: self.get_table_ids(name).unwrap_or_default(),
            copied: CopyCounts::default(),
            pending_cursors: self.job.split_token_range().map(Cursor::start).collect(),
        });
        let initial_row_count = state.copied.rows;
        let Limits { shard, retry_timeout, .. } = self.job.limits;
        let writer = tokio::select! {
            writer = TableWriter::prepare(&self.job, pair, !self.options.as_updates) => writer?,
            () = &mut stop => {
                run.report.interrupted = true;
                return Ok(ControlFlow::Break(()));
            }
        };
        let copier = Arc::new(RangeCopier { writer, copied: state.copied.into() });
        let pending_ranges = Arc::new(PendingRanges::new(
            pair.source.qualified_name(),
            shard.range().width(),
            state.pending_cursors,
            run.progress,
        ));

        let mut scheduler =
            pin!(process_ranges(copier.clone(), &pending_ranges, self.job.worker_count(), retry_timeout));
        let result = loop {
            let result = tokio::select! {
                result = &mut scheduler => Some(result),
                () = &mut stop => {
                    run.report.interrupted = true;
                    Some(ControlFlow::Break(()))
                }
                () = sleep(CHECKPOINT_INTERVAL) => None,
            };
            (state.pending_cursors, state.copied) = (pending_ranges.list_cursors(), *copier.copied.lock());
            run.checkpoint.tables.insert(name.clone(), state.clone());
            if let Some(file) = &run.file {
                file.save(&run.checkpoint).await?;
            }
            if let Some(result) = result {
                break result;
            }
        };
        run.report.rows += state.copied.rows - initial_row_count;
        run.report.tables.push(TableCopy {
            from: pair.source.qualified_name(),
            to: pair.target.qualified_name(),
            copied: state.copied,
        });
        run.report.failures.extend(pending_ranges.list_failures());
        Ok(result)
    }

    async fn create_derived(&self, report: &mut MigrateReport) -> Result<(), Error> {
        for create_statement in self.list_derived_objects() {
            if self.job.limits.shard != JobShard::WHOLE && !self.options.schema_only {
                report.left_out.push(format!(
                    "{}: when every part is done, create it with --schema-only",
                    create_statement.description
                ));
                continue;
            }
            match create_statement.execute(&self.job.target).await {
                Ok(options) => {
                    report.left_out.extend(options);
                    report.created.push(create_statement.description);
                }
                Err(error @ Error::Statement { .. }) => {
                    report.left_out.push(format!("{}: {error}", create_statement.description))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn check_schemas(&self) -> Result<(), Error> {
        let mismatches =
            schema::find_mismatches(&self.job.source_schema, &self.job.target_schema, &self.job.pairs, true);
        if mismatches.is_empty() { Ok(()) } else { Err(Error::Mismatch(mismatches)) }
    }

    fn load_checkpoint(&self) -> Result<Checkpoint, Error> {
        Checkpoint::load(self.options.checkpoint.as_deref(), &self.name, |table| self.get_table_ids(table))
    }

    fn get_table_ids(&self, source_table: &str) -> Option<[String; 2]> {
        let pair = self.job.pairs.iter().find(|pair| pair.source.name == source_table)?;
        Some([pair.source.id.clone(), self.job.target_schema.find_table(&pair.target.name)?.id.clone()])
    }

    fn tables_to_copy(&self) -> &[TablePair] {
        if self.options.schema_only { &[] } else { &self.job.pairs }
    }

    fn list_missing_objects(&self) -> Vec<CreateStatement> {
        schema::list_missing_objects(
            &self.job.source_schema,
            &self.job.target_schema,
            &self.job.pairs,
            self.whole_keyspace,
        )
    }

    fn list_derived_objects(&self) -> Vec<CreateStatement> {
        schema::list_derived_objects(&self.job.source_schema, &self.job.target_schema, &self.job.pairs)
    }
}

/// The mutable state of one run.
struct RunState<'a> {
    checkpoint: Checkpoint,
    file: Option<CheckpointFile>,
    report: MigrateReport,
    progress: &'a Progress,
}
