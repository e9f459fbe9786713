//! Starts a guest on the first choice that works, and says when that was not the best.

mod choice;
mod kvm_fault;
mod restore;
mod setbacks;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ampoule_attestations::manifest::{Limits, Platform};
use ampoule_attestations::policy::IsolationRules;
use ampoule_attestations::{Manifest, Policy, Span, VerifiedImage};
use serde::Serialize;

use self::choice::Choice;
use self::kvm_fault::KvmFault;
use self::setbacks::Setbacks;
use crate::backend::{Accel, Backend, BackendKind, Machine, Order, Sandbox, open_kvm, wasm};
use crate::call::usual_limits;
use crate::jail::Program;
use crate::{Cancellation, RunError, Snapshots, lock};

/// What the caller asked for. `None` leaves the choice to the launcher.
#[derive(Debug, Clone, Copy, Default)]
pub struct Preferences {
    pub backend: Option<BackendKind>,
    pub accel: Option<Accel>,
    /// For a host so slow that the usual deadline mistakes it for a broken one.
    pub boot_timeout: Option<Span>,
}

/// Boots machines. One launcher serves any number of calls, from any thread.
pub struct Launcher {
    /// For a Linux image. Best first, and never empty.
    choices: Vec<Choice>,
    /// For a WebAssembly image: Wasmtime, unless the caller insists on something else.
    for_wasm: BackendKind,
    modules: wasm::Modules,
    rules: IsolationRules,
    programs: Mutex<BTreeMap<BackendKind, Arc<Program>>>,
    boot_timeout: Option<Span>,
    snapshots: Option<Snapshots>,
    on_fallback: Box<dyn Fn(&str) + Send + Sync>,
}

/// Where a call's machine came from. In every case it is new, and serves that call alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Boot {
    Cold,
    /// There was no usable snapshot, so one was made first.
    NewSnapshot,
    Snapshot,
    /// It was waiting in a [`crate::Pool`].
    Pool,
}

/// A guest that is armed, and has seen no caller's data.
pub(crate) struct Booted {
    pub machine: Sandbox,
    pub boot: Boot,
    pub backend: BackendKind,
    pub accel: Accel,
    /// Why a better choice was passed over.
    pub fallback: Option<String>,
}

impl Launcher {
    pub fn new(policy: &Policy, preferences: Preferences) -> Result<Self, RunError> {
        let rules = policy.isolation().clone();
        let has_firecracker = BackendKind::Firecracker.locate().is_ok();
        let choices = choice::wanted(preferences, has_firecracker, &rules)?;
        let (programs, boot_timeout) = (Mutex::default(), preferences.boot_timeout);
        let on_fallback = Box::new(|_: &str| ());
        let insists = preferences.backend.is_some() || preferences.accel == Some(Accel::Kvm);
        let for_wasm = if insists { choices[0].0 } else { BackendKind::Wasm };
        let modules = wasm::Modules::default();
        Ok(Self {
            choices,
            for_wasm,
            modules,
            rules,
            programs,
            boot_timeout,
            snapshots: None,
            on_fallback,
        })
    }

    /// Restores machines instead of booting them, unless the policy forbids it.
    #[must_use]
    pub fn with_snapshots(self, snapshots: Snapshots) -> Self {
        Self { snapshots: (!self.rules.cold_boot).then_some(snapshots), ..self }
    }

    /// Calls `notify` with one line, whenever a machine is not got in the first way chosen.
    #[must_use]
    pub fn on_fallback(self, notify: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { on_fallback: Box::new(notify), ..self }
    }

    /// Starts `image` and destroys it, to learn whether that works, and how.
    pub fn try_boot(&self, image: &VerifiedImage) -> Result<Boot, RunError> {
        Ok(self.boot(&self.order(image, &usual_limits(image), &Cancellation::default()))?.boot)
    }

    pub(crate) fn order<'a>(
        &self,
        image: &'a VerifiedImage,
        limits: &'a Limits,
        cancellation: &'a Cancellation,
    ) -> Order<'a> {
        Order { image, limits, shares: &[], boot_timeout: self.boot_timeout, cancellation }
    }

    /// Fails if the caller's preferences and the policy leave `manifest` nothing to run in.
    pub fn check(&self, manifest: &Manifest) -> Result<(), RunError> {
        let obstacle = |backend| choice::obstacle(backend, manifest, &self.rules, false);
        let obstacles: Option<Vec<_>> = match manifest.platform {
            Platform::WasiP1 => obstacle(self.for_wasm).map(|it| vec![it]),
            Platform::LinuxAmd64 => self.choices.iter().map(|choice| obstacle(choice.0)).collect(),
        };
        obstacles.into_iter().flatten().next().map_or(Ok(()), Err)
    }

    /// Applies the policy's rules on how an image may run, and starts nothing: [`Self::check`], and
    /// that a back end which could take the image is one that `vmm-digests` allows. A host that has
    /// no such back end at all passes, since that is no rule's doing.
    pub fn check_policy(&self, manifest: &Manifest) -> Result<(), RunError> {
        self.check(manifest)?;
        if manifest.platform == Platform::WasiP1 || self.rules.vmm_digests.is_none() {
            return Ok(());
        }
        let mut refusal = None;
        for &(backend, _) in &self.choices {
            if choice::obstacle(backend, manifest, &self.rules, false).is_some() {
                continue;
            }
            match self.program(backend).and_then(|program| program.check_pin()) {
                Ok(()) => return Ok(()),
                Err(unpinned @ RunError::Unpinned(_)) => refusal = refusal.or(Some(unpinned)),
                Err(_) => {}
            }
        }
        refusal.map_or(Ok(()), Err)
    }

    pub(crate) fn boot(&self, order: &Order<'_>) -> Result<Booted, RunError> {
        self.check(order.image.manifest())?;
        if order.image.manifest().platform == Platform::LinuxAmd64 {
            return self.boot_linux(order);
        }
        let (instance, boot) =
            wasm::start(&self.modules, self.snapshots.as_ref(), order, &self.on_fallback)?;
        let (machine, backend) = (Sandbox::Wasm(instance), BackendKind::Wasm);
        Ok(Booted { machine, boot, backend, accel: Accel::None, fallback: None })
    }

    fn boot_linux(&self, order: &Order<'_>) -> Result<Booted, RunError> {
        let (manifest, has_shares) = (order.image.manifest(), !order.shares.is_empty());
        let obstacle = |backend| choice::obstacle(backend, manifest, &self.rules, has_shares);
        let has_weaker = self.choices.iter().any(|&(backend, accel)| {
            accel != Accel::Kvm && obstacle(backend).is_none() && backend.locate().is_ok()
        });
        // One caller's own deadline says nothing about another's.
        let shares_faults = self.boot_timeout.is_none() && has_weaker;
        let mut setbacks = Setbacks::default();
        for &(backend, accel) in &self.choices {
            order.cancellation.check()?;
            if let Some(error) = obstacle(backend) {
                setbacks.passed_over(backend, error);
                continue;
            }
            if !setbacks.permit(accel) {
                continue;
            }
            let known_fault =
                (shares_faults && accel == Accel::Kvm).then(KvmFault::recall).flatten();
            let started = match known_fault.clone() {
                Some(cause) => Err(RunError::Kvm(cause)),
                None => self
                    .program(backend)
                    .and_then(|it| self.start(&*backend.with(it, accel), order)),
            };
            match started {
                Ok((machine, boot)) => {
                    if accel == Accel::Kvm && has_weaker {
                        KvmFault::disprove();
                    }
                    let fallback = setbacks.notice(backend, accel);
                    fallback.iter().for_each(|notice| (self.on_fallback)(notice));
                    let machine = Sandbox::Machine(machine);
                    return Ok(Booted { machine, boot, backend, accel, fallback });
                }
                Err(RunError::Cancelled) => return Err(RunError::Cancelled),
                Err(RunError::Kvm(cause)) if open_kvm().is_ok() && KvmFault::is_disproved() => {
                    setbacks.failed(accel, RunError::Boot(cause));
                }
                Err(RunError::Kvm(cause))
                    if shares_faults && known_fault.is_none() && backend == BackendKind::Qemu =>
                {
                    setbacks.failed(accel, RunError::Kvm(KvmFault::remember(cause)));
                }
                Err(error) => setbacks.failed(accel, error),
            }
        }
        Err(setbacks.into_error())
    }

    fn start(&self, backend: &dyn Backend, order: &Order<'_>) -> Result<(Machine, Boot), RunError> {
        if let Some((snapshots, backend)) = self.snapshots.as_ref().zip(backend.as_rooted()) {
            return restore::on_kept_root(snapshots, backend, order, &self.on_fallback);
        }
        // The first protocol's guest cannot be woken, and a share is a device of its own.
        let may_restore = order.image.manifest().protocol > 1 && order.shares.is_empty();
        let snapshots =
            self.snapshots.as_ref().zip(backend.as_restorable()).filter(|_| may_restore);
        let failure = match snapshots
            .map(|(it, backend)| restore::from(it, backend, order, &self.on_fallback))
        {
            Some(Err(RunError::Snapshot(cause))) => Some(cause),
            Some(result) => return result,
            None => None,
        };
        let machine = backend.boot(order)?;
        if let Some(cause) = failure {
            let cause = cause.lines().map(str::trim).collect::<Vec<_>>().join("; ");
            (self.on_fallback)(&format!(
                "booted cold, as `--cold` would, since no snapshot works: {cause}"
            ));
        }
        Ok((machine, Boot::Cold))
    }

    fn program(&self, backend: BackendKind) -> Result<Arc<Program>, RunError> {
        let mut programs = lock(&self.programs);
        if let Some(program) = programs.get(&backend).filter(|it| it.is_current()) {
            return Ok(program.clone());
        }
        let program = Arc::new(Program::open(&backend.locate()?, self.rules.vmm_digests.clone())?);
        programs.insert(backend, program.clone());
        Ok(program)
    }
}
