//! Starts a sandbox on the first choice that works, and says when that was not the best.

mod choice;
mod eligibility;
mod failures;
mod kvm_history;
mod unprepared;

use std::collections::BTreeMap;
use std::sync::Arc;

use ampoule_admission::manifest::Limits;
use ampoule_admission::policy::IsolationRules;
use ampoule_admission::{Manifest, Policy, VerifiedImage};
use ampoule_base::error::Coded;
use ampoule_base::{Architecture, Span};
use ampoule_jail::Program;
use tracing::field::{Empty, display};

use self::choice::Choice;
pub use self::choice::Preferences;
use self::failures::BackendFailures;
use self::kvm_history::KvmHistory;
use self::unprepared::Unprepared;
use crate::backend::{
    Accel, Backend, BackendKind, Boot, BootRequest, ProgramCache, Resources, Sandbox, is_shareable,
    open_kvm,
};
use crate::error::{BootError, KvmError, RequestError, RunError};
use crate::limits::default_limits;
use crate::{Cancellation, Snapshots, host_architecture};

/// Starts sandboxes under one policy. One launcher serves any number of calls, from any thread.
pub struct Launcher {
    architecture: Architecture,
    /// Whether the caller asked for emulation. A policy that only allows it does not make a host run
    /// another architecture's images, which would go unnoticed.
    emulates_others: bool,
    /// The choices for images of any platform. The best comes first, and there is at least one.
    choices: Vec<Choice>,
    /// What is kept for each back end between calls, by its name.
    backends: BTreeMap<&'static str, (Box<dyn Backend>, ProgramCache)>,
    rules: IsolationRules,
    boot_timeout: Option<Span>,
    snapshots: Option<Snapshots>,
    unprepared: Unprepared,
    on_fallback: Box<dyn Fn(&str) + Send + Sync>,
}

/// A sandbox that waits for its call, and has seen no caller's data.
pub(crate) struct Booted {
    pub sandbox: Box<dyn Sandbox>,
    pub boot: Boot,
    pub backend: BackendKind,
    pub accel: Accel,
    /// Why a better choice was passed over, or the tool could not be prepared.
    pub fallback: Option<String>,
}

impl Launcher {
    /// Makes a launcher that obeys `policy`'s isolation rules, and starts every sandbox cold.
    pub fn new(policy: &Policy, preferences: Preferences) -> Result<Self, RunError> {
        let architecture = host_architecture()?;
        let rules = policy.isolation().clone();
        let is_installed = |backend: BackendKind| backend.locate(architecture).is_ok();
        let create = |backend: BackendKind| {
            (backend.name(), ((backend.0.create)(), ProgramCache::default()))
        };
        Ok(Self {
            architecture,
            emulates_others: preferences.accel == Some(Accel::Tcg),
            choices: choice::wanted(preferences, is_installed, &rules)?,
            backends: BackendKind::all().map(create).collect(),
            rules,
            boot_timeout: preferences.boot_timeout,
            snapshots: None,
            unprepared: Unprepared::default(),
            on_fallback: Box::new(|_| ()),
        })
    }

    /// Restores sandboxes from `snapshots` instead of booting them, unless the policy forbids it.
    #[must_use]
    pub fn with_snapshots(self, snapshots: Snapshots) -> Self {
        Self { snapshots: (!self.rules.cold_boot).then_some(snapshots), ..self }
    }

    /// Calls `notify` with one line whenever a sandbox does not start in the best way.
    #[must_use]
    pub fn on_fallback(self, notify: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { on_fallback: Box::new(notify), ..self }
    }

    /// Starts `image` and destroys it, to learn whether that works, and how.
    pub fn try_boot(&self, image: &VerifiedImage) -> Result<Boot, RunError> {
        let limits = default_limits(image);
        Ok(self.boot(&self.request_for(image, &limits, &Cancellation::default()))?.boot)
    }

    /// Fails if the caller's preferences and the policy leave `manifest` nothing to run in.
    pub fn check(&self, manifest: &Manifest) -> Result<(), RunError> {
        if self.guest_architecture(manifest) != self.architecture && !self.emulates_others {
            let tool = manifest.tool.name.clone();
            return Err(RequestError::OtherArchitecture {
                tool,
                platform: manifest.platform,
                host: self.architecture,
            }
            .into());
        }
        self.check_choices(manifest)
    }

    fn check_choices(&self, manifest: &Manifest) -> Result<(), RunError> {
        let check =
            |(backend, _): Choice| eligibility::check(backend, manifest, &self.rules, false);
        if self.choices_for(manifest).any(|choice| check(choice).is_ok()) {
            return Ok(());
        }
        check(self.choices_for(manifest).next().unwrap_or(self.choices[0]))
    }

    /// Applies the policy's rules on how an image may run, and starts nothing.
    ///
    /// Beyond [`Self::check`], some back end that could take the image must be one that
    /// `vmm-digests` allows. A host that has no such back end at all passes, since no rule is to
    /// blame for that. For the same reason, so does a host of another architecture than the image's.
    pub fn check_policy(&self, manifest: &Manifest) -> Result<(), RunError> {
        self.check_choices(manifest)?;
        if self.rules.vmm_digests.is_none()
            || self.guest_architecture(manifest) != self.architecture
        {
            return Ok(());
        }
        let mut refusal = None;
        for (backend, _) in self.choices_for(manifest) {
            if eligibility::check(backend, manifest, &self.rules, false).is_err() {
                continue;
            }
            if !backend.has_program() {
                return Ok(());
            }
            match self
                .program(backend, self.architecture)
                .and_then(|program| Ok(program.check_pin()?))
            {
                Ok(()) => return Ok(()),
                Err(unpinned @ RunError::Unpinned { .. }) => refusal = refusal.or(Some(unpinned)),
                Err(_) => {}
            }
        }
        refusal.map_or(Ok(()), Err)
    }

    /// Returns a request for a sandbox with no shares, and with this launcher's boot timeout.
    pub(crate) fn request_for<'a>(
        &self,
        image: &'a VerifiedImage,
        limits: &'a Limits,
        cancellation: &'a Cancellation,
    ) -> BootRequest<'a> {
        BootRequest {
            image,
            architecture: self.guest_architecture(image.manifest()),
            host_architecture: self.architecture,
            limits,
            shares: &[],
            from_shared_preparation: false,
            boot_timeout: self.boot_timeout,
            cancellation,
        }
    }

    /// Returns whether a call that can go on from the preparation of `image` is to get a shared one.
    pub(crate) fn has_shared_preparation(&self, image: &VerifiedImage) -> bool {
        is_shareable(image) && self.unprepared.notice_for(image).is_none()
    }

    /// Starts a sandbox that is to wait for its call: warmed up, and prepared if that is wanted and works.
    pub(crate) fn boot_ahead(
        &self,
        request: &BootRequest<'_>,
        wants_preparation: bool,
    ) -> Result<Booted, RunError> {
        let image = request.image;
        let from_shared_preparation = wants_preparation && self.has_shared_preparation(image);
        let mut booted = self.boot(&BootRequest { from_shared_preparation, ..*request })?;
        if booted.sandbox.prepared().is_some() {
            return Ok(booted);
        }
        booted.sandbox.warm_up(request)?;
        match self.unprepared.notice_for(image) {
            Some(notice) => booted.fallback = booted.fallback.or(Some(notice)),
            None if !wants_preparation => {}
            None => match booted.sandbox.prepare(request) {
                Err(error @ RunError::Preparation(_)) => {
                    self.unprepared.add(image, &error);
                    drop(booted);
                    return self.boot_ahead(request, false);
                }
                prepared => prepared?,
            },
        }
        Ok(booted)
    }

    /// Starts a sandbox on the best choice that is allowed and that works.
    pub(crate) fn boot(&self, request: &BootRequest<'_>) -> Result<Booted, RunError> {
        let manifest = request.image.manifest();
        self.check(manifest)?;
        let has_shares = !request.shares.is_empty();
        let check = |backend| eligibility::check(backend, manifest, &self.rules, has_shares);
        let last_with_kvm =
            self.choices_for(manifest).filter(|(_, accel)| *accel == Accel::Kvm).last();
        let has_weaker = last_with_kvm.is_some()
            && self.choices_for(manifest).any(|(backend, accel)| {
                accel != Accel::Kvm
                    && check(backend).is_ok()
                    && backend.locate(self.architecture).is_ok()
            });
        // One caller's own deadline says nothing about another's.
        let uses_kvm_history = self.boot_timeout.is_none() && has_weaker;

        let mut failures = BackendFailures::default();
        for (backend, accel) in self.choices_for(manifest) {
            request.cancellation.check()?;
            if let Err(error) = check(backend) {
                failures.note_skipped(accel, error);
                continue;
            }
            if !failures.allows(accel) {
                continue;
            }
            if uses_kvm_history
                && accel == Accel::Kvm
                && let Some(cause) = KvmHistory::recent_failure()
            {
                failures
                    .note_failure(accel, classify_kvm_error(KvmError::Remembered { cause }, false));
                continue;
            }
            match self.start(backend, accel, request) {
                Ok((sandbox, boot)) => {
                    if accel == Accel::Kvm && has_weaker {
                        KvmHistory::note_success();
                    }
                    let fallback = failures.notice(backend, accel);
                    fallback.iter().for_each(|notice| (self.on_fallback)(notice));
                    return Ok(Booted { sandbox, boot, backend, accel, fallback });
                }
                Err(RunError::Cancelled) => return Err(RunError::Cancelled),
                Err(RunError::Kvm(cause)) => {
                    // KVM itself is to blame only once every back end that uses it has failed.
                    let remember = uses_kvm_history && last_with_kvm == Some((backend, accel));
                    failures.note_failure(accel, classify_kvm_error(cause, remember));
                }
                Err(error) => failures.note_failure(accel, error),
            }
        }
        Err(failures.into_error())
    }

    fn choices_for(&self, manifest: &Manifest) -> impl Iterator<Item = Choice> {
        self.choices.iter().copied().filter(|(backend, _)| backend.runs(manifest.platform))
    }

    fn start(
        &self,
        backend: BackendKind,
        accel: Accel,
        request: &BootRequest<'_>,
    ) -> Result<(Box<dyn Sandbox>, Boot), RunError> {
        let span =
            tracing::info_span!("start_sandbox", %backend, %accel, boot = Empty, failed = Empty)
                .entered();
        let resources = Resources {
            accel,
            program: &|| self.program(backend, request.architecture),
            snapshots: self.snapshots.as_ref(),
            notify: &self.on_fallback,
            on_unprepared: &|error| (self.on_fallback)(&self.unprepared.add(request.image, error)),
        };
        let started = self.backends[backend.name()].0.start(request, &resources);
        match &started {
            Ok((_, boot)) => span.record("boot", display(boot)),
            // Only the code is traced, since the message may quote the guest.
            Err(error) => span.record("failed", display(error.code())),
        };
        started
    }

    fn guest_architecture(&self, manifest: &Manifest) -> Architecture {
        manifest.platform.architecture().unwrap_or(self.architecture)
    }

    fn program(&self, backend: BackendKind, guest: Architecture) -> Result<Arc<Program>, RunError> {
        let (_, cache) = &self.backends[backend.name()];
        cache.open(backend, guest, self.rules.vmm_digests.as_ref())
    }
}

/// Decides whether `cause` is KVM's fault, and notes it in the cache if it is and `remember` is
/// set. Where KVM is known to work, a failure is the guest's own, and no reason to weaken
/// isolation.
fn classify_kvm_error(cause: KvmError, remember: bool) -> RunError {
    if open_kvm().is_ok() && KvmHistory::has_worked() {
        return BootError::Kvm(cause).into();
    }
    if remember {
        KvmHistory::note_failure(&cause.to_string());
    }
    cause.into()
}
