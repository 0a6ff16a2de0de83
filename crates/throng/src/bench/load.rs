//! Schedules the iterations of a load, and runs them on a pool of connections.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use tokio::time::{Instant, sleep_until};

use super::{
    connection::{Connection, Connector},
    latency::{LatencyRecorder, Measurement},
    value_parser::create_positive_parser,
};

/// Enough that a background load does not wait for a connection while the server is slow.
const BACKGROUND_CONNECTION_COUNT: u64 = 8;

/// The options of a load with a fixed duration.
#[derive(Debug, clap::Args)]
pub(super) struct SustainedLoadOptions {
    /// How long to run
    #[arg(long, default_value_t = 5, value_parser = create_positive_parser())]
    seconds: u64,

    /// Requests per second [default: each as soon as a connection is free]
    #[arg(long, value_parser = create_positive_parser())]
    rate: Option<u64>,

    /// The maximum number of requests in flight
    #[arg(long, default_value_t = 64, value_parser = create_positive_parser())]
    connections: u64,
}

/// The options of a burst of clients.
#[derive(Debug, clap::Args)]
pub(super) struct BurstOptions {
    /// Arrivals per second [default: all at the same instant]
    #[arg(long, value_parser = create_positive_parser())]
    rate: Option<u64>,

    /// The number of connections that the clients share, like your backend's pool
    #[arg(long, default_value_t = 256, value_parser = create_positive_parser())]
    connections: u64,
}

/// Numbered iterations, each run by the next idle connection.
pub(super) struct Load {
    name: &'static str,
    connections: u64,
    /// The seconds between scheduled iterations. With `None`, an iteration starts when a connection is idle.
    interval: Option<f64>,
    duration: Duration,
    max_iterations: Cell<u64>,
    items_per_iteration: u64,
}

impl SustainedLoadOptions {
    pub(super) fn create_load(&self, name: &'static str) -> Load {
        Load { duration: Duration::from_secs(self.seconds), ..Load::new(name, self.connections, self.rate) }
    }
}

impl BurstOptions {
    pub(super) fn create_load(&self, name: &'static str, size: u64) -> Load {
        let load = Load::new(name, self.connections.min(size), self.rate).with_max_iterations(size);
        Load { interval: load.interval.or(Some(0.0)), ..load }
    }
}

impl Load {
    fn new(name: &'static str, connections: u64, rate: Option<u64>) -> Self {
        let interval = rate.map(|rate| 1.0 / rate as f64);
        Self {
            name,
            connections,
            interval,
            duration: Duration::MAX,
            max_iterations: Cell::new(u64::MAX),
            items_per_iteration: 1,
        }
    }

    /// A load for [`Self::run_alongside`].
    pub(super) fn new_background(name: &'static str, rate: u64) -> Self {
        Self::new(name, BACKGROUND_CONNECTION_COUNT, Some(rate))
    }

    pub(super) fn with_max_iterations(self, max_iterations: u64) -> Self {
        Self { max_iterations: Cell::new(max_iterations), ..self }
    }

    /// Counts each iteration as `items_per_iteration` items.
    pub(super) fn with_batch_size(self, items_per_iteration: u64) -> Self {
        Self { items_per_iteration, ..self }
    }

    /// Connects, and then starts the clock. A failed iteration is counted, and the load continues.
    pub(super) async fn run(
        &self,
        connector: &Connector,
        run_iteration: impl AsyncFn(&mut Connection, u64) -> Result<()>,
    ) -> Result<Measurement> {
        let mut connections = try_join_all((0..self.connections).map(|_| connector.connect())).await?;
        let started_at = Instant::now();
        let next_index = Cell::new(0);
        let recorder = RefCell::new(LatencyRecorder::new(started_at));
        let run_iterations = async |connection: &mut Connection<'_>| {
            loop {
                let number = next_index.replace(next_index.get() + 1);
                let now = Instant::now();
                let scheduled_at = self
                    .interval
                    .map_or(now, |interval| started_at + Duration::from_secs_f64(interval * number as f64));
                let is_finished =
                    || number >= self.max_iterations.get() || scheduled_at.max(now) - started_at >= self.duration;
                if scheduled_at > now && !is_finished() {
                    sleep_until(scheduled_at).await;
                }
                if is_finished() {
                    break;
                }
                let result = run_iteration(connection, number).await;
                recorder.borrow_mut().record(scheduled_at, self.items_per_iteration, result);
            }
        };
        join_all(connections.iter_mut().map(run_iterations)).await;
        Ok(recorder.into_inner().finish(self.name))
    }

    /// Runs for as long as `main` does, and at least one iteration.
    pub(super) async fn run_alongside(
        self,
        main: impl Future<Output = Result<Measurement>>,
        connector: &Connector,
        run_iteration: impl AsyncFn(&mut Connection, u64) -> Result<()>,
    ) -> Result<Vec<Measurement>> {
        let main = async { main.await.inspect(|_| self.max_iterations.set(1)) };
        Ok(<[_; 2]>::from(tokio::try_join!(main, self.run(connector, run_iteration))?).into())
    }
}
