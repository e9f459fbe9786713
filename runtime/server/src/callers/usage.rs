//! What each caller is using now. It outlasts a change of the callers file.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use ampoule_base::lock;

use super::rate::Rate;
use crate::failure::Failure;

/// How much each refusal delays its caller's later calls. It costs a signature and a line of the log,
/// and no queue bounds it.
const REFUSAL_COST: Duration = Duration::from_millis(10);

/// What one caller is using now.
pub struct Usage {
    /// When the caller has all of their rate's allowance again.
    rate_restored: Mutex<Instant>,
    /// When their refusals stop delaying them.
    refusals_paid: Mutex<Instant>,
    /// The stored files that their calls and downloads have open.
    open_files: Mutex<Vec<Weak<File>>>,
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
        all.retain(|_, usage| {
            Arc::strong_count(usage) > 1
                || [&usage.rate_restored, &usage.refusals_paid].iter().any(|time| *lock(time) > now)
                || lock(&usage.open_files).iter().any(|file| file.strong_count() > 0)
        });
        let usage = Usage {
            rate_restored: now.into(),
            refusals_paid: now.into(),
            open_files: Mutex::default(),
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

    pub fn count_refusal(&self) {
        let mut paid = lock(&self.refusals_paid);
        *paid = Instant::now().max(*paid) + REFUSAL_COST;
    }

    /// Waits out the delay that the caller's refusals so far have earned.
    pub async fn wait_after_refusals(&self) {
        let paid = *lock(&self.refusals_paid);
        if paid > Instant::now() {
            tokio::time::sleep_until(paid.into()).await;
        }
    }

    /// Notes that the caller has a stored `file` open, for as long as the result exists.
    pub fn hold(&self, file: File) -> Arc<File> {
        let file = Arc::new(file);
        let mut open = lock(&self.open_files);
        open.retain(|file| file.strong_count() > 0);
        open.push(Arc::downgrade(&file));
        file
    }

    /// Returns the bytes of the caller's deleted files that are still open, and so still on the disk.
    pub fn deleted_bytes(&self) -> u64 {
        let open: Vec<_> = lock(&self.open_files).iter().filter_map(Weak::upgrade).collect();
        let deleted = open
            .iter()
            .flat_map(|file| file.metadata())
            .filter(|file| file.is_file() && file.nlink() == 0);
        BTreeMap::from_iter(deleted.map(|file| (file.ino(), file.len()))).values().sum()
    }
}
