//! Records request counts and latency histograms.

use anyhow::Result;
use hdrhistogram::Histogram;
use hyper::StatusCode;
use serde::Serialize;
use tokio::time::Instant;

/// The result of one load. The rate and the latencies cover successful requests only.
#[derive(Serialize)]
pub(super) struct Measurement {
    pub(super) name: &'static str,
    pub(super) succeeded: u64,
    pub(super) errors: u64,
    /// The number of errors with status 503.
    refused: u64,
    refused_p99_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) first_error: Option<String>,
    pub(super) per_second: f64,
    pub(super) p50_ms: f64,
    pub(super) p99_ms: f64,
    pub(super) p999_ms: f64,
    pub(super) max_ms: f64,
    /// One for each second in which something succeeded, to show whether latency is stable.
    p99_ms_by_second: Vec<f64>,
}

pub(super) struct LatencyRecorder {
    started_at: Instant,
    ended_at: Instant,
    succeeded: u64,
    errors: u64,
    first_error: Option<String>,
    refused: u64,
    refused_micros: Histogram<u64>,
    micros: Histogram<u64>,
    micros_this_second: Histogram<u64>,
    p99_ms_by_second: Vec<f64>,
}

impl LatencyRecorder {
    pub(super) fn new(started_at: Instant) -> Self {
        let micros = Histogram::new_with_max(u64::MAX, 3).expect("three digits are a valid precision");
        let micros_this_second = micros.clone();
        Self {
            started_at,
            ended_at: started_at,
            succeeded: 0,
            errors: 0,
            first_error: None,
            refused: 0,
            refused_micros: micros.clone(),
            micros,
            micros_this_second,
            p99_ms_by_second: Vec::new(),
        }
    }

    /// Records that `items`, which were scheduled for `scheduled_at`, have just completed.
    pub(super) fn record(&mut self, scheduled_at: Instant, items: u64, result: Result<()>) {
        let now = Instant::now();
        if (now - self.started_at).as_secs() > (self.ended_at - self.started_at).as_secs() {
            self.finish_second();
        }
        self.ended_at = now;
        match result {
            Ok(()) => {
                self.succeeded += items;
                self.micros_this_second.saturating_record((now - scheduled_at).as_micros() as u64);
            }
            Err(error) => {
                self.errors += items;
                if error.downcast_ref() == Some(&StatusCode::SERVICE_UNAVAILABLE) {
                    self.refused += items;
                    self.refused_micros.saturating_record((now - scheduled_at).as_micros() as u64);
                }
                self.first_error.get_or_insert_with(|| format!("{error:#}"));
            }
        }
    }

    pub(super) fn finish(mut self, name: &'static str) -> Measurement {
        self.finish_second();
        let [p50_ms, p99_ms, p999_ms, max_ms] =
            [0.5, 0.99, 0.999, 1.0].map(|quantile| get_quantile_ms(&self.micros, quantile));
        let Self {
            started_at,
            ended_at,
            succeeded,
            errors,
            refused,
            refused_micros,
            first_error,
            p99_ms_by_second,
            ..
        } = self;
        let per_second = if succeeded == 0 { 0.0 } else { succeeded as f64 / (ended_at - started_at).as_secs_f64() };
        Measurement {
            name,
            succeeded,
            errors,
            refused,
            refused_p99_ms: get_quantile_ms(&refused_micros, 0.99),
            first_error,
            per_second,
            p50_ms,
            p99_ms,
            p999_ms,
            max_ms,
            p99_ms_by_second,
        }
    }

    fn finish_second(&mut self) {
        if !self.micros_this_second.is_empty() {
            self.p99_ms_by_second.push(get_quantile_ms(&self.micros_this_second, 0.99));
            self.micros += &self.micros_this_second;
            self.micros_this_second.reset();
        }
    }
}

fn get_quantile_ms(micros: &Histogram<u64>, quantile: f64) -> f64 {
    micros.value_at_quantile(quantile) as f64 / 1000.0
}
