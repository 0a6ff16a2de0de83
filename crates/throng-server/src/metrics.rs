//! Metrics of requests, connections and the process. No label value comes from a request.

use std::time::Duration;

use axum::http::StatusCode;
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use throng_model::Code;
use throng_service::Service;

const LATENCY_BUCKET_SECONDS: [f64; 15] =
    [0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0];

/// These series are created at zero, because Prometheus computes no increase for a series that first appears at one.
const SERVER_ERROR_CODES: [Code; 5] =
    [Code::Internal, Code::Overloaded, Code::Unavailable, Code::Timeout, Code::StorageFull];

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Labels<2>, Counter>,
    latency: Family<Labels<1>, Histogram>,
    errors: Family<Labels<1>, Counter>,
    connections: Gauge,
    resident_bytes: Gauge,
}

/// The series of one endpoint, resolved at startup so that a request does no label lookup.
pub(crate) struct EndpointMetrics {
    requests_by_status_class: [Counter; 4],
    latency: Histogram,
}

/// Decrements the gauge of open connections when dropped.
pub(crate) struct ConnectionGaugeGuard<'a>(&'a Gauge);

impl Metrics {
    pub(crate) fn new(service: &Service) -> Self {
        let mut metrics = Self {
            registry: Registry::default(),
            requests: Family::default(),
            latency: Family::new_with_constructor(|| Histogram::new(LATENCY_BUCKET_SECONDS)),
            errors: Family::default(),
            connections: Gauge::default(),
            resident_bytes: Gauge::default(),
        };
        let registry = &mut metrics.registry;
        registry.register("throng_http_requests", "Completed requests, by status class", metrics.requests.clone());
        registry.register(
            "throng_http_request_duration_seconds",
            "Time from the request to the response headers",
            metrics.latency.clone(),
        );
        registry.register("throng_http_errors", "Failed requests, by error code", metrics.errors.clone());
        registry.register("throng_http_connections", "Open connections", metrics.connections.clone());
        registry.register(
            "process_resident_memory_bytes",
            "Resident memory of the process",
            metrics.resident_bytes.clone(),
        );
        service.register_metrics(registry);
        for code in SERVER_ERROR_CODES {
            metrics.get_error_counter(code);
        }
        metrics
    }

    pub(crate) fn register_endpoint(&self, name: &str) -> EndpointMetrics {
        let operation = || ("operation", name.to_owned());
        let counter = |class: &str| self.requests.get_or_create_owned(&[operation(), ("status", class.into())]);
        let latency = self.latency.get_or_create_owned(&[operation()]);
        EndpointMetrics { requests_by_status_class: ["2xx", "3xx", "4xx", "5xx"].map(counter), latency }
    }

    pub(crate) fn count_error(&self, code: Code) {
        self.get_error_counter(code).inc();
    }

    fn get_error_counter(&self, code: Code) -> Counter {
        self.errors.get_or_create_owned(&[("code", code.to_string())])
    }

    pub(crate) fn track_connection(&self) -> ConnectionGaugeGuard<'_> {
        self.connections.inc();
        ConnectionGaugeGuard(&self.connections)
    }

    /// Encodes all metrics, including the service's, as OpenMetrics text.
    pub(crate) fn render(&self) -> String {
        if let Some(memory) = memory_stats::memory_stats() {
            self.resident_bytes.set(memory.physical_mem as i64);
        }
        let mut output = String::new();
        text::encode(&mut output, &self.registry).expect("writing to a string cannot fail");
        output
    }
}

impl EndpointMetrics {
    pub(crate) fn record(&self, status: StatusCode, elapsed: Duration) {
        self.requests_by_status_class[usize::from(status.as_u16() / 100).clamp(2, 5) - 2].inc();
        self.latency.observe(elapsed.as_secs_f64());
    }
}

impl Drop for ConnectionGaugeGuard<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
