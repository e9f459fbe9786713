//! The pool's sandboxes, by image. A sandbox leaves by move, so none can serve twice.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ampoule_base::Digest;
use ampoule_store::ImageRef;

use crate::launcher::Booted;
use crate::limits;

/// How long the refiller skips an image after a failure, so that one whose warm-up hangs cannot
/// keep it from all others.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(300);
/// How many retired sandboxes may wait for a busy refiller. Past this, the oldest is waited for at
/// once.
const MAX_RETIRED: usize = 16;

/// The image and the policy under which a sandbox was started. It serves calls only under those.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct PoolKey {
    pub reference: ImageRef,
    pub measurement: Digest,
    pub policy: Digest,
}

/// The sandboxes that are ready or starting for one key.
struct ReadySandboxes {
    key: PoolKey,
    /// The ready sandboxes, oldest first, each with the time at which it became ready.
    ready: VecDeque<(Booted, Instant)>,
    /// How many sandboxes are being started.
    starting: usize,
    /// Whether the last call could have gone on from a preparation. A sealed server that the operator
    /// starts in another way would otherwise be prepared in vain for every call.
    wants_preparation: bool,
    /// When the last start failed, or `None` if it succeeded.
    failed_at: Option<Instant>,
}

/// All of a pool's sandboxes that are not serving a call.
pub(super) struct PooledSandboxes {
    per_image: usize,
    images: usize,
    /// One entry for each image, with the most recently used first.
    by_image: VecDeque<ReadySandboxes>,
    /// Sandboxes that have been killed. The refiller waits for them to go, so that no caller has
    /// to.
    pub retired: Vec<Booted>,
    /// How many starts have finished, whether or not they succeeded.
    pub deliveries: u64,
}

impl PooledSandboxes {
    pub fn new(per_image: usize, images: usize) -> Self {
        Self { per_image, images, by_image: VecDeque::new(), retired: Vec::new(), deliveries: 0 }
    }

    pub fn ready(&self) -> usize {
        self.by_image.iter().map(|entry| entry.ready.len()).sum()
    }

    /// Marks `key` as the most recently used. Clears the entries that it replaces, and the least
    /// recently used one if there are too many.
    pub fn mark_used(&mut self, key: &PoolKey) {
        let index = self.by_image.iter().position(|entry| entry.key == *key);
        let new = || ReadySandboxes {
            key: key.clone(),
            ready: VecDeque::new(),
            starting: 0,
            wants_preparation: true,
            failed_at: None,
        };
        let entry = index.and_then(|index| self.by_image.remove(index)).unwrap_or_else(new);
        self.clear(|other| other.reference == key.reference || other.policy != key.policy);
        self.by_image.push_front(entry);
        if let Some(least_used) = self.by_image.get(self.images).map(|entry| entry.key.clone()) {
            self.clear(|other| *other == least_used);
        }
    }

    pub fn take(&mut self, key: &PoolKey, suits_preparation: bool) -> Option<Booted> {
        self.retire_stale();
        self.entry_for(key)?.wants_preparation = suits_preparation;
        loop {
            let (booted, _) = self.entry_for(key)?.ready.pop_front()?;
            if !booted.sandbox.is_suspended() {
                return Some(booted);
            }
            self.retire(booted);
        }
    }

    /// Removes each entry whose key is unwanted, and retires its sandboxes.
    pub fn clear(&mut self, is_unwanted: impl Fn(&PoolKey) -> bool) {
        let (unwanted, kept) = self.by_image.drain(..).partition(|entry| is_unwanted(&entry.key));
        self.by_image = kept;
        let sandboxes = unwanted.into_iter().flat_map(|entry: ReadySandboxes| entry.ready);
        sandboxes.for_each(|(booted, _)| self.retire(booted));
    }

    /// Kills `booted`, and leaves the wait for it to the refiller.
    pub fn retire(&mut self, booted: Booted) {
        booted.sandbox.kill_without_waiting();
        self.retired.push(booted);
        if self.retired.len() > MAX_RETIRED {
            self.retired.remove(0);
        }
    }

    /// Retires the ready sandboxes that have died or grown too old.
    pub fn retire_stale(&mut self) {
        let is_usable = |(booted, since): &(Booted, Instant)| {
            booted.sandbox.is_alive() && since.elapsed() < limits::POOLED_AGE.duration()
        };
        for index in 0..self.by_image.len() {
            let (usable, stale) = self.by_image[index].ready.drain(..).partition(is_usable);
            self.by_image[index].ready = usable;
            stale.into_iter().for_each(|(booted, _)| self.retire(booted));
        }
    }

    /// Reserves an empty place for the key `only`, or else for any key that has not just failed.
    /// [`Self::deliver`] must follow.
    pub fn reserve(&mut self, only: Option<&PoolKey>) -> Option<PoolKey> {
        let is_eligible = |entry: &ReadySandboxes| match only {
            Some(key) => entry.key == *key,
            None => entry.failed_at.is_none_or(|then| then.elapsed() > PAUSE_AFTER_FAILURE),
        };
        let count = |entry: &ReadySandboxes| entry.ready.len() + entry.starting;
        let lacking = self
            .by_image
            .iter_mut()
            .filter(|entry| count(entry) < self.per_image && is_eligible(entry));
        let entry = lacking.min_by_key(|entry| count(entry))?;
        entry.starting += 1;
        Some(entry.key.clone())
    }

    /// Fills a reserved place with `booted`, or notes that its start failed.
    pub fn deliver(&mut self, key: &PoolKey, booted: Option<Booted>) {
        self.deliveries += 1;
        // The entry may have been cleared meanwhile, and even added again.
        match self.entry_for(key).filter(|entry| entry.starting > 0) {
            Some(entry) => {
                entry.starting -= 1;
                entry.failed_at = booted.is_none().then(Instant::now);
                entry.ready.extend(booted.map(|booted| (booted, Instant::now())));
            }
            None => booted.into_iter().for_each(|booted| self.retire(booted)),
        }
    }

    pub fn wants_preparation(&mut self, key: &PoolKey) -> bool {
        self.entry_for(key).is_some_and(|entry| entry.wants_preparation)
    }

    /// Returns whether a sandbox is being started for `key`.
    pub fn is_starting(&mut self, key: &PoolKey) -> bool {
        self.entry_for(key).is_some_and(|entry| entry.starting > 0)
    }

    fn entry_for(&mut self, key: &PoolKey) -> Option<&mut ReadySandboxes> {
        self.by_image.iter_mut().find(|entry| entry.key == *key)
    }
}
