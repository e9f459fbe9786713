//! Admission for a process that lives long. An image is measured once, and judged for every call.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use ampoule_admission::VerifiedImage;
use ampoule_base::{Digest, Size, lock};
use ampoule_store::{Home, ImageCache, ImageRef};

use super::sandboxes::PoolKey;
use crate::{CallError, Launcher, Preferences, Record, RunError, Snapshots};

/// Admits images for a pool, and keeps a launcher for the current policy.
pub(super) struct Admission {
    home: Home,
    policy: Option<PathBuf>,
    preferences: Preferences,
    images: ImageCache,
    /// The host's snapshots, which are opened when a policy first allows them.
    snapshots: OnceLock<Snapshots>,
    /// Why the snapshots could not be opened for the current launcher.
    snapshot_fault: Mutex<Option<String>>,
    /// The current launcher, with the digest of the policy whose isolation rules it follows.
    launcher: Mutex<Option<(Digest, Arc<Launcher>)>>,
}

/// An admitted image, with the launcher and the pool key of the policy that admitted it.
pub(super) struct Admitted {
    pub image: VerifiedImage,
    pub launcher: Arc<Launcher>,
    pub key: PoolKey,
}

/// Why an image is being admitted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Run,
    /// It is only asked about, as in a listing, and so takes no other's place in memory.
    Ask,
}

impl Admission {
    pub fn new(
        home: Home,
        policy: Option<PathBuf>,
        preferences: Preferences,
        image_memory: Size,
    ) -> Self {
        Self {
            home,
            policy,
            preferences,
            images: ImageCache::new(image_memory),
            snapshots: OnceLock::new(),
            snapshot_fault: Mutex::default(),
            launcher: Mutex::default(),
        }
    }

    pub fn snapshot_fault(&self) -> Option<String> {
        lock(&self.snapshot_fault).clone()
    }

    pub fn unload_stale_snapshots(&self) {
        self.snapshots.get().into_iter().for_each(Snapshots::unload_stale);
    }

    pub fn admit(
        &self,
        reference: &ImageRef,
        record: &Record,
        purpose: Purpose,
    ) -> Result<Admitted, CallError> {
        let policy = self.home.policy(self.policy.as_deref())?;
        record.note(|facts| facts.policy = Some(policy.digest()));
        let read = self.images.read(&self.home, reference)?;
        let image = record.judge(&read.candidate, &read.expected, &policy);
        let image = image.inspect_err(|_| self.images.forget(&read))?;
        if purpose == Purpose::Run {
            self.images.keep(read, &image);
        }
        let mut current = lock(&self.launcher);
        let launcher = match &*current {
            Some((digest, launcher)) if *digest == policy.digest() => launcher.clone(),
            _ => {
                let mut launcher = Launcher::new(&policy, self.preferences)?;
                *lock(&self.snapshot_fault) = None;
                match (!policy.isolation().cold_boot).then(|| Snapshots::open(&self.home)) {
                    Some(Ok(opened)) => {
                        launcher =
                            launcher.with_snapshots(self.snapshots.get_or_init(|| opened).clone());
                    }
                    // A cold boot is slower, and no less safe.
                    Some(Err(RunError::Snapshot(cause))) => {
                        *lock(&self.snapshot_fault) = Some(cause.to_string());
                    }
                    Some(Err(error)) => return Err(error.into()),
                    None => {}
                }
                current.insert((policy.digest(), Arc::new(launcher))).1.clone()
            }
        };
        let measurement = image.measurement();
        let policy = policy.digest();
        Ok(Admitted {
            image,
            launcher,
            key: PoolKey { reference: reference.clone(), measurement, policy },
        })
    }
}
