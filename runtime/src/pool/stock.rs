//! The pool's machines, by image. A machine leaves by move, so none can serve twice.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ampoule_attestations::Digest;

use crate::launcher::Booted;
use crate::{ImageRef, limits};

/// So that an image whose warm-up hangs cannot keep the keeper from all others.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(300);
/// Past this many, while the keeper is busy, the oldest is waited for at once.
const MAX_SPENT: usize = 16;

/// A machine answers only for the image, and the policy, under which it was started.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Label {
    pub reference: ImageRef,
    pub measurement: Digest,
    pub policy: Digest,
}

struct Shelf {
    label: Label,
    /// The oldest first.
    ready: VecDeque<(Booted, Instant)>,
    /// Machines that are being started for it.
    incoming: usize,
    failed_at: Option<Instant>,
}

pub(super) struct Stock {
    per_image: usize,
    images: usize,
    /// The most recently used first.
    shelves: VecDeque<Shelf>,
    /// Killed already. Waiting for them is the keeper's job, and no caller's.
    pub spent: Vec<Booted>,
    pub deliveries: u64,
}

impl Stock {
    pub fn new(per_image: usize, images: usize) -> Self {
        Self { per_image, images, shelves: VecDeque::new(), spent: Vec::new(), deliveries: 0 }
    }

    pub fn ready(&self) -> usize {
        self.shelves.iter().map(|shelf| shelf.ready.len()).sum()
    }

    /// Notes that `label` is in demand, and clears what it replaces.
    pub fn want(&mut self, label: &Label) {
        let index = self.shelves.iter().position(|shelf| shelf.label == *label);
        let new =
            || Shelf { label: label.clone(), ready: VecDeque::new(), incoming: 0, failed_at: None };
        let shelf = index.and_then(|index| self.shelves.remove(index)).unwrap_or_else(new);
        self.clear(|other| other.reference == label.reference || other.policy != label.policy);
        self.shelves.push_front(shelf);
        if let Some(least_used) = self.shelves.get(self.images).map(|shelf| shelf.label.clone()) {
            self.clear(|other| *other == least_used);
        }
    }

    pub fn take(&mut self, label: &Label) -> Option<Booted> {
        self.retire_unfit();
        Some(self.shelf(label)?.ready.pop_front()?.0)
    }

    pub fn clear(&mut self, is_unwanted: impl Fn(&Label) -> bool) {
        let (unwanted, kept) = self.shelves.drain(..).partition(|shelf| is_unwanted(&shelf.label));
        self.shelves = kept;
        let machines = unwanted.into_iter().flat_map(|shelf: Shelf| shelf.ready);
        machines.for_each(|(booted, _)| self.retire(booted));
    }

    pub fn retire(&mut self, booted: Booted) {
        booted.machine.doom();
        self.spent.push(booted);
        if self.spent.len() > MAX_SPENT {
            self.spent.remove(0);
        }
    }

    pub fn retire_unfit(&mut self) {
        let is_fit = |(booted, since): &(Booted, Instant)| {
            booted.machine.is_alive() && since.elapsed() < limits::POOLED_AGE.duration()
        };
        for index in 0..self.shelves.len() {
            let (fit, unfit) = self.shelves[index].ready.drain(..).partition(is_fit);
            self.shelves[index].ready = fit;
            unfit.into_iter().for_each(|(booted, _)| self.retire(booted));
        }
    }

    /// Reserves an empty place, on the shelf for `only` or else on any that has not just failed.
    /// [`Self::deliver`] must follow.
    pub fn reserve(&mut self, only: Option<&Label>) -> Option<Label> {
        let is_eligible = |shelf: &Shelf| match only {
            Some(label) => shelf.label == *label,
            None => shelf.failed_at.is_none_or(|then| then.elapsed() > PAUSE_AFTER_FAILURE),
        };
        let held = |shelf: &Shelf| shelf.ready.len() + shelf.incoming;
        let lacking = self
            .shelves
            .iter_mut()
            .filter(|shelf| held(shelf) < self.per_image && is_eligible(shelf));
        let shelf = lacking.min_by_key(|shelf| held(shelf))?;
        shelf.incoming += 1;
        Some(shelf.label.clone())
    }

    pub fn deliver(&mut self, label: &Label, booted: Option<Booted>) {
        self.deliveries += 1;
        // The shelf may have been cleared meanwhile, and even put up again.
        match self.shelf(label).filter(|shelf| shelf.incoming > 0) {
            Some(shelf) => {
                shelf.incoming -= 1;
                shelf.failed_at = booted.is_none().then(Instant::now);
                shelf.ready.extend(booted.map(|booted| (booted, Instant::now())));
            }
            None => booted.into_iter().for_each(|booted| self.retire(booted)),
        }
    }

    pub fn is_expecting(&mut self, label: &Label) -> bool {
        self.shelf(label).is_some_and(|shelf| shelf.incoming > 0)
    }

    fn shelf(&mut self, label: &Label) -> Option<&mut Shelf> {
        self.shelves.iter_mut().find(|shelf| shelf.label == *label)
    }
}
