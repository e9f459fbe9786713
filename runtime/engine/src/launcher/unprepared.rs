//! Remembers the images whose preparation has just failed, so that it is not tried for every sandbox.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ampoule_admission::VerifiedImage;
use ampoule_base::{Digest, lock};

use crate::RunError;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(300);

/// When each image's preparation last failed, and what its calls are told of that.
#[derive(Default)]
pub(super) struct Unprepared(Mutex<HashMap<Digest, (Instant, String)>>);

impl Unprepared {
    /// Notes a failure, and returns the notice for it.
    pub fn add(&self, image: &VerifiedImage, error: &RunError) -> String {
        let tool = &image.manifest().tool.name;
        let notice = format!("{tool} starts afresh for each call: {}", error.first_line());
        let mut failures = lock(&self.0);
        failures.retain(|_, (failed_at, _)| failed_at.elapsed() < PAUSE_AFTER_FAILURE);
        failures.insert(image.measurement(), (Instant::now(), notice.clone()));
        notice
    }

    /// Returns the notice for `image`, if its preparation is not to be tried yet.
    pub fn notice_for(&self, image: &VerifiedImage) -> Option<String> {
        let failure = lock(&self.0).get(&image.measurement()).cloned();
        let recent = failure.filter(|(failed_at, _)| failed_at.elapsed() < PAUSE_AFTER_FAILURE);
        recent.map(|(_, notice)| notice)
    }
}
