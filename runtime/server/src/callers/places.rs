//! A bounded number of places, of which no caller can keep another from having a share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ampoule_base::lock;
use ampoule_engine::is_within_fair_share;

type Held = Arc<Mutex<BTreeMap<String, usize>>>;

/// Places for requests, shared by the rule of the pool's own queue.
pub struct Places {
    capacity: usize,
    held: Held,
}

/// One caller's place, until it is dropped.
pub struct Place {
    held: Held,
    caller: String,
}

impl Places {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, held: Held::default() }
    }

    pub fn take(&self, caller: &str) -> Option<Place> {
        let mut held = lock(&self.held);
        let own = held.get(caller).copied().unwrap_or(0);
        is_within_fair_share(self.capacity, held.values().sum(), own, held.len()).then(|| {
            held.insert(caller.into(), own + 1);
            Place { held: self.held.clone(), caller: caller.into() }
        })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut held = lock(&self.held);
        if let Some(count @ 2..) = held.remove(&self.caller) {
            held.insert(std::mem::take(&mut self.caller), count - 1);
        }
    }
}
