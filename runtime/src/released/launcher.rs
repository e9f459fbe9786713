//! Starts sandboxes.

use ampoule_attestations::{Manifest, Policy, Span, VerifiedImage};
use ampoule_engine::{self as engine, Boot};

use super::backend::{Accel, BackendKind};
use super::error::RunError;
use super::home::Home;

/// What the caller wants a tool to run in. `None` leaves the choice to the launcher.
#[derive(Debug, Clone, Copy, Default)]
pub struct Preferences {
    /// The only back end to use.
    pub backend: Option<BackendKind>,
    /// The only way to run a Linux guest's code.
    pub accel: Option<Accel>,
    /// How long a boot may take, for a host so slow that it would be taken for a broken one.
    pub boot_timeout: Option<Span>,
}

/// Starts sandboxes under one policy. One launcher serves any number of calls, from any thread.
pub struct Launcher(pub(super) engine::Launcher);

/// A host's snapshots. Clones share what is loaded.
#[derive(Clone)]
pub struct Snapshots(engine::Snapshots);

impl Preferences {
    pub(super) fn to_current(self) -> Result<engine::Preferences, RunError> {
        let mut preferences = engine::Preferences::default();
        preferences.backend = self.backend.map(BackendKind::to_current).transpose()?;
        preferences.accel = self.accel.map(Into::into);
        preferences.boot_timeout = self.boot_timeout;
        Ok(preferences)
    }
}

impl Launcher {
    /// Makes a launcher that obeys `policy`'s isolation rules, and starts every sandbox cold.
    pub fn new(policy: &Policy, preferences: Preferences) -> Result<Self, RunError> {
        Ok(Self(engine::Launcher::new(policy.as_ref(), preferences.to_current()?)?))
    }

    /// Restores sandboxes from `snapshots` instead of booting them, unless the policy forbids it.
    #[must_use]
    pub fn with_snapshots(self, snapshots: Snapshots) -> Self {
        Self(self.0.with_snapshots(snapshots.0))
    }

    /// Calls `notify` with one line whenever a sandbox does not start in the best way.
    #[must_use]
    pub fn on_fallback(self, notify: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self(self.0.on_fallback(notify))
    }

    /// Starts `image` and destroys it, to learn whether that works, and how.
    pub fn try_boot(&self, image: &VerifiedImage) -> Result<Boot, RunError> {
        Ok(self.0.try_boot(image.as_ref())?)
    }

    /// Fails if the caller's preferences and the policy leave `manifest` nothing to run in.
    pub fn check(&self, manifest: &Manifest) -> Result<(), RunError> {
        Ok(self.0.check(&manifest.into())?)
    }
}

impl Snapshots {
    /// Opens the snapshots in `AMPOULE_CACHE`, and makes the host's key in `home` if there is none.
    pub fn open(home: &Home) -> Result<Self, RunError> {
        Ok(Self(engine::Snapshots::open(&home.0)?))
    }
}
