//! Which of the store's tools may run, for listings and for the readiness probe.
//!
//! A verdict is remembered here until the policy or a file that it rests on changes, and for a few
//! minutes at most, since time alone can end one. No call relies on it: each is admitted afresh.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ampoule_admission::{Manifest, SignerName, ToolName};
use ampoule_base::error::describe;
use ampoule_base::{Digest, lock};
use ampoule_engine::Pool;
use ampoule_store::{Home, HostPolicy, ImageRef, Selector};

use crate::failure::Failure;

/// How long a verdict lasts for one tool that is asked about, and for a listing, which has many to renew.
const MAX_AGE: Duration = Duration::from_secs(60);
const MAX_AGE_IN_LISTING: Duration = Duration::from_secs(600);
/// The most images that one listing holds in memory at once.
const MAX_THREADS: usize = 4;

/// A tool that may run now.
pub struct OfferedTool {
    pub manifest: Manifest,
    pub measurement: Digest,
    pub signers: Vec<SignerName>,
}

/// A tool that may run now, or why it may not.
pub type Offer = Result<Arc<OfferedTool>, String>;

/// The verdicts on a store's tools, and which of them fail to start.
#[derive(Default)]
pub struct ToolList {
    /// Each tool has a lock of its own, so that it is judged once however many ask.
    verdicts: Mutex<BTreeMap<ToolName, Arc<Mutex<Option<Verdict>>>>>,
    /// The tools for which the server's own last try to start a sandbox failed.
    not_starting: Mutex<BTreeSet<ToolName>>,
    /// Whether a call has failed to get a sandbox since that last try.
    is_in_doubt: AtomicBool,
}

struct Verdict {
    stamp: Digest,
    time: Instant,
    offer: Offer,
}

/// A [`ToolList`] as it is under one policy.
pub struct Listing<'a> {
    pub list: &'a ToolList,
    pub home: &'a Home,
    pub pool: &'a Pool,
    pub policy: HostPolicy,
}

impl ToolList {
    /// Forgets the verdict on a tool that a call has found refused.
    pub fn forget(&self, name: &ToolName) {
        let mut verdicts = lock(&self.verdicts);
        let is_offered = |verdict: &Option<Verdict>| {
            verdict.as_ref().is_some_and(|verdict| verdict.offer.is_ok())
        };
        if verdicts
            .get(name)
            .is_some_and(|slot| slot.try_lock().is_ok_and(|verdict| is_offered(&verdict)))
        {
            verdicts.remove(name);
        }
    }

    pub fn note_start(&self, name: &ToolName, has_started: bool) {
        let mut failed = lock(&self.not_starting);
        let _ = if has_started { failed.remove(name) } else { failed.insert(name.clone()) };
    }

    pub fn not_starting(&self) -> BTreeSet<ToolName> {
        lock(&self.not_starting).clone()
    }

    pub fn is_thought_to_start(&self, name: &ToolName) -> bool {
        !lock(&self.not_starting).contains(name)
    }

    /// Notes that a call got no sandbox. Its own request may be to blame, so the server tries for itself.
    pub fn doubt(&self) {
        self.is_in_doubt.store(true, Relaxed);
    }

    /// Returns whether [`Self::doubt`] has been called since this last was.
    pub fn take_doubt(&self) -> bool {
        self.is_in_doubt.swap(false, Relaxed)
    }
}

impl Listing<'_> {
    pub fn names(&self) -> Result<Vec<ToolName>, Failure> {
        let names = self.home.store().names()?;
        lock(&self.list.verdicts).retain(|name, _| names.binary_search(name).is_ok());
        lock(&self.list.not_starting).retain(|name| names.binary_search(name).is_ok());
        Ok(names)
    }

    /// Judges each of `names` that points at an image, several at once.
    pub fn offers(&self, names: &[ToolName]) -> Vec<(ToolName, Offer)> {
        let threads =
            thread::available_parallelism().map_or(1, |count| count.get().min(MAX_THREADS));
        let judge = |names: &[ToolName]| -> Vec<_> {
            names
                .iter()
                .filter_map(|name| {
                    Some((name.clone(), self.offer_within(name, MAX_AGE_IN_LISTING)?))
                })
                .collect()
        };
        thread::scope(|scope| {
            let parts = names.chunks(names.len().div_ceil(threads).max(8));
            let parts: Vec<_> = parts.map(|part| scope.spawn(move || judge(part))).collect();
            let joined = parts.into_iter().map(|part| part.join());
            joined
                .flat_map(|part| part.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }

    /// Judges one tool, or returns `None` if its name points at no image.
    pub fn offer(&self, name: &ToolName) -> Option<Offer> {
        self.offer_within(name, MAX_AGE)
    }

    /// Whether `name` points at an image that may be called.
    pub fn is_offered(&self, name: &ToolName) -> bool {
        self.offer(name).is_some_and(|offer| offer.is_ok())
    }

    fn offer_within(&self, name: &ToolName, max_age: Duration) -> Option<Offer> {
        let stored = match self.home.store().current(name) {
            Ok(stored) => stored?,
            Err(error) => return Some(Err(describe(&error))),
        };
        let slot = lock(&self.list.verdicts).entry(name.clone()).or_default().clone();
        let mut verdict = lock(&slot);
        let stamp = self.home.stamp(&self.policy, stored.measurement);
        if verdict
            .as_ref()
            .is_none_or(|known| known.stamp != stamp || known.time.elapsed() > max_age)
        {
            let admitted = self
                .pool
                .admit(&ImageRef::Stored(name.clone(), Selector::Measurement(stored.measurement)));
            let offer = admitted.map_err(|error| Failure::from(error).message()).map(|image| {
                let manifest = image.manifest().clone();
                OfferedTool {
                    manifest,
                    measurement: image.measurement(),
                    signers: image.signers().into(),
                }
                .into()
            });
            *verdict = Some(Verdict { stamp, time: Instant::now(), offer });
        }
        verdict.as_ref().map(|verdict| verdict.offer.clone())
    }
}
