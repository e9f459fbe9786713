//! Keeps sandboxes ready, so that a call waits for nothing but its tool.

use std::num::NonZero;
use std::path::PathBuf;

use ampoule_admission::Refusal;
use ampoule_attestations::{Digest, Manifest, VerifiedImage};
use ampoule_engine::{self as engine, PoolStatus, Stdio};
use ampoule_store::ImageRef;

use super::call::{Outcome, Request};
use super::error::{AdmitError, PoolError};
use super::home::Home;
use super::launcher::Preferences;

/// The size of a [`Pool`], and what it runs calls in.
#[derive(Debug, Clone)]
pub struct PoolOptions {
    /// A policy to use in place of the home's own.
    pub policy: Option<PathBuf>,
    /// What tools should run in.
    pub preferences: Preferences,
    /// How many unused sandboxes to keep for each image.
    pub ready_per_image: usize,
    /// How many images have sandboxes ready. The least recently called image loses them first.
    pub images: usize,
    /// How many calls run at once.
    pub concurrency: NonZero<usize>,
    /// How many calls may wait. One more is refused with [`PoolError::Busy`].
    pub queue: usize,
}

/// A finished call, and what let it run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Served {
    /// What came of the call.
    pub outcome: Outcome,
    /// The image that ran.
    pub image: VerifiedImage,
    /// The digest of the policy that admitted it.
    pub policy: Digest,
}

/// Serves calls from any thread. Each call reads the policy and verifies its image afresh, so a
/// revocation stops sandboxes that are already waiting. Dropping the pool destroys them all.
pub struct Pool(engine::Pool);

// The released type implements this trait. The inner pool does the work when it is dropped in turn.
impl Drop for Pool {
    fn drop(&mut self) {}
}

impl Default for PoolOptions {
    fn default() -> Self {
        let engine::PoolOptions { policy, ready_per_image, images, concurrency, queue, .. } =
            Default::default();
        Self {
            policy,
            preferences: Preferences::default(),
            ready_per_image,
            images,
            concurrency,
            queue,
        }
    }
}

impl Pool {
    /// Starts a pool that has no sandboxes yet.
    pub fn new(home: Home, view: PoolOptions) -> Result<Self, PoolError> {
        let mut options = engine::PoolOptions::default();
        options.policy = view.policy;
        options.preferences = view.preferences.to_current()?;
        options.ready_per_image = view.ready_per_image;
        options.images = view.images;
        options.concurrency = view.concurrency;
        options.queue = view.queue;
        Ok(Self(engine::Pool::new(home.0, options)?))
    }

    /// Starts sandboxes for `image` now, and reports what goes wrong. Otherwise its first call
    /// starts them, in the background.
    pub fn prepare(&self, image: &ImageRef) -> Result<(), PoolError> {
        Ok(self.0.prepare(image)?)
    }

    /// Waits in the queue, and runs the call in a sandbox that has served no other.
    pub fn call(
        &self,
        image: &ImageRef,
        request: Request,
        stdio: Stdio,
    ) -> Result<Served, PoolError> {
        self.call_with(image, request, stdio, |_, _| ())
    }

    /// Makes a call as [`Self::call`] does, and first lets `adapt` fit the request to the image
    /// that has just been admitted.
    pub fn call_with(
        &self,
        image: &ImageRef,
        mut view: Request,
        stdio: Stdio,
        adapt: impl FnOnce(&mut Request, &Manifest),
    ) -> Result<Served, PoolError> {
        // Only these two are needed before the image is admitted.
        let mut request = engine::Request::default();
        request.cancellation = view.cancellation.clone();
        request.record = view.record.0.clone();
        let served = self.0.call_with(image, request, stdio, |request, image| {
            // An image that the view cannot describe is refused here, before it runs.
            let manifest = Manifest::try_from(image.manifest());
            let manifest = manifest.map_err(|fault| {
                ampoule_store::AdmitError::Refused(Refusal::MalformedImage(fault))
            })?;
            adapt(&mut view, &manifest);
            *request = view.into();
            Ok(())
        })?;
        let image = served.image.try_into().map_err(AdmitError::Refused)?;
        Ok(Served { outcome: served.outcome.into(), image, policy: served.policy })
    }

    /// Returns the image, if a call on it would now be let through. Nothing is started.
    pub fn admit(&self, image: &ImageRef) -> Result<VerifiedImage, PoolError> {
        Ok(self.0.admit(image)?.try_into().map_err(AdmitError::Refused)?)
    }

    /// Counts the sandboxes that are ready, and the calls that run and wait.
    pub fn status(&self) -> PoolStatus {
        self.0.status()
    }
}
