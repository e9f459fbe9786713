//! What each caller is using now. It outlasts a change of the callers file.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ampoule_base::lock;

use super::rate::Rate;
use crate::failure::Failure;

/// The least time between two refusals of one caller. Each costs a signature and a line of the log,
/// and no queue bounds them.
const REFUSAL_INTERVAL: Duration = Duration::from_millis(10);

/// What one caller is using now.
pub struct Usage {
    /// When the caller has all of their rate's allowance again.
    rate_restored: Mutex<Instant>,
    refusals: tokio::sync::Mutex<()>,
    /// A lock for work that no queue bounds, such as listing tools or files.
    pub one_at_a_time: Arc<tokio::sync::Mutex<()>>,
    /// The bytes of the files that are being written, and are not stored yet.
    pub arriving_bytes: AtomicU64,
}

/// The usage of every caller who has any.
#[derive(Default)]
pub struct Usages(Mutex<BTreeMap<String, Arc<Usage>>>);

impl Usages {
    pub fn of(&self, caller: &str) -> Arc<Usage> {
        let mut all = lock(&self.0);
        if let Some(usage) = all.get(caller) {
            return usage.clone();
        }
        // An issuer can vouch for any number of callers, so those who use nothing are forgotten.
        let now = Instant::now();
        all.retain(|_, usage| Arc::strong_count(usage) > 1 || *lock(&usage.rate_restored) > now);
        let usage = Usage {
            rate_restored: now.into(),
            refusals: Default::default(),
            one_at_a_time: Arc::default(),
            arriving_bytes: 0.into(),
        };
        all.entry(caller.into()).or_insert(usage.into()).clone()
    }
}

impl Usage {
    /// Counts one call against `rate`, or fails if that would exceed it.
    pub fn count_call(&self, rate: Option<Rate>) -> Result<(), Failure> {
        let Some(rate) = rate else { return Ok(()) };
        let taken = rate.take(&mut lock(&self.rate_restored), Instant::now());
        taken.map_err(|wait| Failure::OverRate { rate: rate.to_string(), wait })
    }

    /// Waits until the caller may be refused again.
    pub async fn pace_refusal(&self) {
        let _in_turn = self.refusals.lock().await;
        tokio::time::sleep(REFUSAL_INTERVAL).await;
    }
}
