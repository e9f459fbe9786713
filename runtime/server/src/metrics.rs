//! What `/metrics` reports. No label holds a caller's text, so their number is bounded.

use ampoule_base::error::Coded;
use ampoule_engine::{LogEntry, Outcome, PoolStatus};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::callers::Caller;
use crate::failure::Failure;

/// The characters that would end a label's value, which the library does not escape.
const NOT_IN_LABELS: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    registry: Registry,
    calls: Family<Labels<3>, Counter>,
    seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    responses: Family<Labels<1>, Counter>,
    pool: [Gauge; 3],
    calls_by_caller: Family<Labels<3>, Counter>,
    in_progress: Family<Labels<1>, Gauge>,
    transferred: Family<Labels<2>, Counter>,
    stored_bytes: Gauge,
    is_ready: Gauge,
    /// A family, so that a server without TLS reports nothing.
    certificate_expiry: Family<Labels<0>, Gauge>,
}

/// Counts a call as in progress, until it is dropped.
pub struct InProgress(Gauge);

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("ampoule"),
            calls: Family::default(),
            seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.004, 2.0, 15))
            }),
            responses: Family::default(),
            pool: Default::default(),
            calls_by_caller: Family::default(),
            in_progress: Family::default(),
            transferred: Family::default(),
            stored_bytes: Gauge::default(),
            is_ready: Gauge::default(),
            certificate_expiry: Family::default(),
        };
        let registry = &mut metrics.registry;
        let [running, queued, ready] = metrics.pool.clone();
        registry.register("calls", "Calls, by how they ended", metrics.calls.clone());
        registry.register(
            "call_seconds",
            "How long calls took, with their wait",
            metrics.seconds.clone(),
        );
        registry.register("http_responses", "Responses, by status", metrics.responses.clone());
        registry.register("calls_running", "Calls that are running", running);
        registry.register("calls_queued", "Calls that wait for their turn", queued);
        registry.register("sandboxes_ready", "Unused sandboxes in the pool", ready);
        registry.register(
            "caller_calls",
            "Calls, by caller and ending",
            metrics.calls_by_caller.clone(),
        );
        registry.register(
            "caller_calls_in_progress",
            "Calls that run or wait, by caller",
            metrics.in_progress.clone(),
        );
        registry.register(
            "caller_transferred_bytes",
            "Bytes of files, by caller",
            metrics.transferred.clone(),
        );
        registry.register(
            "stored_bytes",
            "Bytes of stored files, counted each minute",
            metrics.stored_bytes.clone(),
        );
        registry.register("ready", "Whether the readiness probe passes", metrics.is_ready.clone());
        registry.register(
            "tls_expiry_timestamp_seconds",
            "When the certificate expires",
            metrics.certificate_expiry.clone(),
        );
        metrics
    }

    pub fn count_call(
        &self,
        caller: &Caller,
        entry: &LogEntry,
        result: Result<&Outcome, &Failure>,
    ) {
        let tool =
            ("tool", entry.record().facts().tool.map(|name| name.to_string()).unwrap_or_default());
        let (ending, code) = match result {
            Ok(outcome) => {
                let labels = [tool.clone()];
                self.seconds.get_or_create(&labels).observe(entry.elapsed().as_secs_f64());
                let ending = serde_json::json!(outcome.ending);
                ["kind", "limit"]
                    .map(|field| ending[field].as_str().unwrap_or_default().to_owned())
                    .into()
            }
            Err(error) => (error.kind().to_owned(), error.code().to_owned()),
        };
        for (family, first) in [(&self.calls, tool), (&self.calls_by_caller, label_of(caller))] {
            family
                .get_or_create(&[first, ("ending", ending.clone()), ("code", code.clone())])
                .inc();
        }
    }

    pub fn in_progress(&self, caller: &Caller) -> InProgress {
        let gauge = self.in_progress.get_or_create(&[label_of(caller)]).clone();
        gauge.inc();
        InProgress(gauge)
    }

    /// Returns the counter of the bytes that go in `direction`, which is `upload` or `download`.
    pub fn transferred(&self, caller: &Caller, direction: &str) -> Counter {
        self.transferred.get_or_create(&[label_of(caller), ("direction", direction.into())]).clone()
    }

    pub fn count_response(&self, status: u16) {
        self.responses.get_or_create(&[("status", status.to_string())]).inc();
    }

    pub fn set_stored_bytes(&self, bytes: u64) {
        self.stored_bytes.set(bytes as i64);
    }

    pub fn set_certificate_expiry(&self, time: Timestamp) {
        self.certificate_expiry.get_or_create(&[]).set(time.as_second());
    }

    pub fn render(&self, pool: PoolStatus, is_ready: bool) -> String {
        for (gauge, value) in self.pool.iter().zip([pool.running, pool.queued, pool.ready]) {
            gauge.set(value as i64);
        }
        self.is_ready.set(is_ready.into());
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

impl Drop for InProgress {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn label_of(caller: &Caller) -> (&'static str, String) {
    ("caller", utf8_percent_encode(&caller.label, NOT_IN_LABELS).to_string())
}
