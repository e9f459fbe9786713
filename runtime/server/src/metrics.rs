//! What `/metrics` reports. No label holds a caller's text, so their number is bounded.

use ampoule_base::error::Coded;
use ampoule_engine::{LogEntry, Outcome, PoolStatus};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::failure::Failure;

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    registry: Registry,
    calls: Family<Labels<3>, Counter>,
    seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    responses: Family<Labels<1>, Counter>,
    pool: [Gauge; 3],
}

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
        metrics
    }

    pub fn count_call(&self, entry: &LogEntry, result: Result<&Outcome, &Failure>) {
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
        self.calls.get_or_create(&[tool, ("ending", ending), ("code", code)]).inc();
    }

    pub fn count_response(&self, status: u16) {
        self.responses.get_or_create(&[("status", status.to_string())]).inc();
    }

    pub fn render(&self, pool: PoolStatus) -> String {
        for (gauge, value) in self.pool.iter().zip([pool.running, pool.queued, pool.ready]) {
            gauge.set(value as i64);
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
