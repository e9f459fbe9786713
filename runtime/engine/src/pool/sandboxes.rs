//! The pool's machines, by image. A machine leaves by move, so none can serve twice.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ampoule_base::Digest;
use ampoule_store::ImageRef;

use crate::launcher::Booted;
use crate::limits;

/// So that an image whose warm-up hangs cannot keep the keeper from all others.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(300);
/// Past this many, while the keeper is busy, the oldest is waited for at once.
const MAX_SPENT: usize = 16;

/// A machine answers only for the image, and the policy, under which it was started.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct PoolKey {
    pub reference: ImageRef,
    pub measurement: Digest,
    pub policy: Digest,
}

struct ReadySandboxes {
    key: PoolKey,
    /// The oldest first.
    ready: VecDeque<(Booted, Instant)>,
    /// Machines that are being started for it.
    incoming: usize,
    failed_at: Option<Instant>,
}

pub(super) struct PooledSandboxes {
    per_image: usize,
    images: usize,
    /// The most recently used first.
    by_image: VecDeque<ReadySandboxes>,
    /// Killed already. Waiting for them is the keeper's job, and no caller's.
    pub spent: Vec<Booted>,
    pub deliveries: u64,
}

impl PooledSandboxes {
    pub fn new(per_image: usize, images: usize) -> Self {
        Self { per_image, images, by_image: VecDeque::new(), spent: Vec::new(), deliveries: 0 }
    }

    pub fn ready(&self) -> usize {
        self.by_image.iter().map(|shelf| shelf.ready.len()).sum()
    }

    /// Notes that `key` is in demand, and clears what it replaces.
    pub fn want(&mut self, key: &PoolKey) {
        let index = self.by_image.iter().position(|shelf| shelf.key == *key);
        let new = || ReadySandboxes {
            key: key.clone(),
            ready: VecDeque::new(),
            incoming: 0,
            failed_at: None,
        };
        let shelf = index.and_then(|index| self.by_image.remove(index)).unwrap_or_else(new);
        self.clear(|other| other.reference == key.reference || other.policy != key.policy);
        self.by_image.push_front(shelf);
        if let Some(least_used) = self.by_image.get(self.images).map(|shelf| shelf.key.clone()) {
            self.clear(|other| *other == least_used);
        }
    }

    pub fn take(&mut self, key: &PoolKey) -> Option<Booted> {
        self.retire_unfit();
        Some(self.shelf(key)?.ready.pop_front()?.0)
    }

    pub fn clear(&mut self, is_unwanted: impl Fn(&PoolKey) -> bool) {
        let (unwanted, kept) = self.by_image.drain(..).partition(|shelf| is_unwanted(&shelf.key));
        self.by_image = kept;
        let machines = unwanted.into_iter().flat_map(|shelf: ReadySandboxes| shelf.ready);
        machines.for_each(|(booted, _)| self.retire(booted));
    }

    pub fn retire(&mut self, booted: Booted) {
        booted.sandbox.kill_without_waiting();
        self.spent.push(booted);
        if self.spent.len() > MAX_SPENT {
            self.spent.remove(0);
        }
    }

    pub fn retire_unfit(&mut self) {
        let is_fit = |(booted, since): &(Booted, Instant)| {
            booted.sandbox.is_alive() && since.elapsed() < limits::POOLED_AGE.duration()
        };
        for index in 0..self.by_image.len() {
            let (fit, unfit) = self.by_image[index].ready.drain(..).partition(is_fit);
            self.by_image[index].ready = fit;
            unfit.into_iter().for_each(|(booted, _)| self.retire(booted));
        }
    }

    /// Reserves an empty place, on the shelf for `only` or else on any that has not just failed.
    /// [`Self::deliver`] must follow.
    pub fn reserve(&mut self, only: Option<&PoolKey>) -> Option<PoolKey> {
        let is_eligible = |shelf: &ReadySandboxes| match only {
            Some(key) => shelf.key == *key,
            None => shelf.failed_at.is_none_or(|then| then.elapsed() > PAUSE_AFTER_FAILURE),
        };
        let held = |shelf: &ReadySandboxes| shelf.ready.len() + shelf.incoming;
        let lacking = self
            .by_image
            .iter_mut()
            .filter(|shelf| held(shelf) < self.per_image && is_eligible(shelf));
        let shelf = lacking.min_by_key(|shelf| held(shelf))?;
        shelf.incoming += 1;
        Some(shelf.key.clone())
    }

    pub fn deliver(&mut self, key: &PoolKey, booted: Option<Booted>) {
        self.deliveries += 1;
        // The shelf may have been cleared meanwhile, and even put up again.
        match self.shelf(key).filter(|shelf| shelf.incoming > 0) {
            Some(shelf) => {
                shelf.incoming -= 1;
                shelf.failed_at = booted.is_none().then(Instant::now);
                shelf.ready.extend(booted.map(|booted| (booted, Instant::now())));
            }
            None => booted.into_iter().for_each(|booted| self.retire(booted)),
        }
    }

    pub fn is_expecting(&mut self, key: &PoolKey) -> bool {
        self.shelf(key).is_some_and(|shelf| shelf.incoming > 0)
    }

    fn shelf(&mut self, key: &PoolKey) -> Option<&mut ReadySandboxes> {
        self.by_image.iter_mut().find(|shelf| shelf.key == *key)
    }
}
