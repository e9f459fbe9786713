//! `ampoule doctor`: what works on this host, found out by trying it.

mod catalogues;
mod scans;

use std::time::Duration;

use ampoule_admission::VerifiedImage;
use ampoule_base::Architecture;
use ampoule_base::error::FAILED;
use ampoule_base::text::printable_path;
use ampoule_engine::{
    Accel, BackendKind, Boot, Launcher, Preferences, RunError, Snapshots, host_architecture,
    open_kvm, version_in_jail,
};
use ampoule_store::{HostPolicy, ImageRef, Selector};
use anyhow::Result;
use jiff::Timestamp;

use crate::host::{Host, image_parser};
use crate::{failure, printer};

/// How long before a revocation list, a scan or an exception expires that `doctor` starts to warn.
const EXPIRY_WARNING: Duration = Duration::from_secs(7 * 86_400);

#[derive(clap::Args)]
pub struct Options {
    /// The image to try booting [default: one from the store]
    #[arg(value_parser = image_parser())]
    image: Option<ImageRef>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Good,
    Warning,
    Broken,
}

/// The rows that `doctor` prints, each with a health, a subject and the details.
#[derive(Default)]
struct Findings(Vec<(Health, &'static str, String)>);

impl Findings {
    fn add(&mut self, health: Health, subject: &'static str, detail: impl ToString) {
        self.0.push((health, subject, detail.to_string()));
    }

    /// Records that `backend` works, and what it lacks.
    fn add_working(&mut self, backend: BackendKind, detail: String) {
        self.add(Health::Good, backend.name(), detail);
        if let Some(weakness) = backend.weakness() {
            self.add(Health::Warning, backend.name(), weakness);
        }
    }

    /// Records an error as broken, and leaves a success for the caller to describe.
    fn require<T>(
        &mut self,
        subject: &'static str,
        result: Result<T, impl Into<anyhow::Error>>,
    ) -> Option<T> {
        result
            .map_err(|error| self.add(Health::Broken, subject, failure::message(&error.into())))
            .ok()
    }
}

pub fn run(host: &Host, options: &Options) -> Result<u8> {
    let mut findings = Findings::default();
    let policy = findings.require("policy", host.policy());
    let image = policy.as_ref().and_then(|policy| {
        check_policy(&mut findings, host, policy);
        let stored = check_store(&mut findings, host, policy);
        options
            .image
            .as_ref()
            .map_or(stored, |image| findings.require("image", host.admit("boot", image, policy)))
    });
    let backends = check_vmms(&mut findings, host_architecture()?, policy.as_ref());
    match policy.as_ref().zip(image.as_ref()) {
        Some((policy, image)) if image.kernel().is_none() => {
            check_without_kernel(&mut findings, host, policy, image);
            check_kvm_opens(&mut findings, &backends);
        }
        Some((policy, image)) => {
            let snapshots = check_snapshots(&mut findings, host, policy);
            check_boot(&mut findings, &backends, policy, image, snapshots.as_ref());
        }
        None => check_kvm_opens(&mut findings, &backends),
    }

    let row = |(health, subject, detail): &(Health, &str, String)| {
        let mark = match health {
            Health::Good => "ok",
            Health::Warning => "warn",
            Health::Broken => "FAIL",
        };
        [mark.into(), subject.to_string(), detail.clone()]
    };
    printer::result(printer::table(&findings.0.iter().map(row).collect::<Vec<_>>()))?;
    Ok(if findings.0.iter().any(|(health, ..)| *health == Health::Broken) { FAILED } else { 0 })
}

fn check_policy(findings: &mut Findings, host: &Host, policy: &HostPolicy) {
    let path = printable_path(&host.policy_path);
    match policy.signers().len() {
        0 => findings.add(
            Health::Broken,
            "policy",
            format!("{path} trusts nobody; see `ampoule trust add`"),
        ),
        count => findings.add(
            Health::Good,
            "policy",
            format!("{path}: {} of {count} signer(s)", policy.quorum()),
        ),
    }
    catalogues::check(findings, policy);
    const REMEDY: &str = "install a newer one with `ampoule trust update`";
    match policy.revocation_list() {
        Ok(None) => {}
        Ok(Some(list))
            if list.expires.duration_since(Timestamp::now()).unsigned_abs() < EXPIRY_WARNING =>
        {
            let detail =
                format!("the list expires at {}, and then nothing runs; {REMEDY}", list.expires);
            findings.add(Health::Warning, "revocations", detail);
        }
        Ok(Some(list)) => {
            findings.add(
                Health::Good,
                "revocations",
                format!("serial {}, valid until {}", list.serial, list.expires),
            );
        }
        Err(fault) => findings.add(Health::Broken, "revocations", format!("{fault}; {REMEDY}")),
    }
    scans::check_exceptions(findings, policy);
}

/// Admits each tool's current image, and returns one of them, with a kernel if any has one.
fn check_store(findings: &mut Findings, host: &Host, policy: &HostPolicy) -> Option<VerifiedImage> {
    let store = host.home.store();
    let entries = findings.require("store", store.entries())?;
    let own = entries.into_iter().filter(|entry| entry.architecture() == store.architecture());
    let mut first = None;
    let mut admitted = 0;
    for image in own.map(|entry| entry.image).filter(|image| image.current) {
        match host.admit("boot", &ImageRef::Stored(image.name, Selector::Current), policy) {
            Ok(image) => {
                admitted += 1;
                scans::check_image(findings, policy, &image);
                first = first
                    .filter(|earlier: &VerifiedImage| earlier.kernel().is_some())
                    .or(Some(image));
            }
            Err(error) => findings.add(Health::Warning, "store", failure::message(&error)),
        }
    }
    findings.add(Health::Good, "store", format!("{admitted} tool(s) admitted"));
    first
}

/// Starts each VMM in the jail, and returns those that ran.
fn check_vmms(
    findings: &mut Findings,
    architecture: Architecture,
    policy: Option<&HostPolicy>,
) -> Vec<BackendKind> {
    let pins = policy.and_then(|policy| policy.isolation().vmm_digests.as_ref());
    let mut working = Vec::new();
    for backend in BackendKind::all().filter(|backend| backend.has_program()) {
        let subject = backend.name();
        let describe = || {
            let program = backend.open_program(architecture, pins)?;
            let path = printable_path(program.path());
            let version = version_in_jail(&program, architecture, backend.isolation())?;
            let mut description = format!("{path}: {version}\n{}", program.digest()?);
            for (_, sidecar) in program.sidecars() {
                description +=
                    &format!("\n{}\n{}", printable_path(sidecar.path()), sidecar.digest()?);
            }
            Ok::<_, RunError>(description)
        };
        match describe() {
            Ok(description) => {
                findings.add(Health::Good, subject, description);
                working.push(backend);
            }
            Err(error) => findings.add(Health::Warning, subject, error),
        }
    }
    if working.is_empty() {
        findings.add(Health::Broken, "jail", "no VMM starts in it, for the reasons above");
        return working;
    }

    // The jail has no optional part: a VMM that started has all of these.
    let jail = "its own user, mount, PID, IPC, network, UTS and cgroup namespaces; no capabilities; \
                an empty environment; a minimal read-only root; a system-call filter; resource limits";
    findings.add(Health::Good, "jail", jail);
    if ampoule_jail::stays_root_for_kvm() {
        let detail = "only root may open /dev/kvm, so the VMM stays uid 0 and has no thread limit outside a cgroup; let a group open it";
        findings.add(Health::Warning, "jail", detail);
    }
    match ampoule_jail::delegated_cgroup() {
        Some(folder) => findings.add(
            Health::Good,
            "cgroup",
            format!("each VMM gets one in {}", printable_path(folder)),
        ),
        None => findings.add(
            Health::Warning,
            "cgroup",
            "none is delegated, so only resource limits apply",
        ),
    }
    match pins {
        Some(_) => findings.add(Health::Good, "vmm pin", "only the policy's digests may start"),
        None => findings.add(
            Health::Warning,
            "vmm pin",
            "none; `isolation.vmm-digests` takes the digests above",
        ),
    }
    working
}

/// Checks that `/dev/kvm` opens, which is all that can be tried without a Linux image to boot.
fn check_kvm_opens(findings: &mut Findings, backends: &[BackendKind]) {
    match open_kvm() {
        Ok(_) => findings.add(
            Health::Warning,
            "kvm",
            "/dev/kvm opens, but only a boot shows that it works; run `ampoule doctor IMAGE`",
        ),
        Err(error)
            if backends
                .iter()
                .any(|backend| backend.supports(Accel::None) || backend.supports(Accel::Tcg)) =>
        {
            findings.add(Health::Warning, "kvm", error)
        }
        Err(error) => findings.add(Health::Broken, "kvm", error),
    }
}

/// Returns whether `backend`, which starts no virtual machine, can run the Linux image.
fn check_without_vm(
    findings: &mut Findings,
    backend: BackendKind,
    policy: &HostPolicy,
    image: &VerifiedImage,
) -> bool {
    let started =
        launcher_for(policy, backend, Accel::None).and_then(|launcher| launcher.try_boot(image));
    match &started {
        Ok(_) => findings.add_working(backend, format!("started {}", image.manifest().tool.name)),
        Err(error) => findings.add(Health::Warning, backend.name(), error),
    }
    started.is_ok()
}

/// Starts a WebAssembly image on each back end that can run it.
fn check_without_kernel(
    findings: &mut Findings,
    host: &Host,
    policy: &HostPolicy,
    image: &VerifiedImage,
) {
    let snapshots = check_snapshots(findings, host, policy);
    let manifest = image.manifest();
    for backend in BackendKind::all().filter(|backend| backend.runs(manifest.platform)) {
        let started = launcher_for(policy, backend, Accel::None).and_then(|launcher| {
            snapshots.iter().cloned().fold(launcher, Launcher::with_snapshots).try_boot(image)
        });
        if findings.require(backend.name(), started).is_some() {
            findings.add_working(backend, format!("compiled {}", manifest.tool.name));
        }
    }
}

fn launcher_for(
    policy: &HostPolicy,
    backend: BackendKind,
    accel: Accel,
) -> Result<Launcher, RunError> {
    let mut preferences = Preferences::default();
    preferences.backend = Some(backend);
    preferences.accel = Some(accel);
    Launcher::new(policy, preferences)
}

fn check_snapshots(findings: &mut Findings, host: &Host, policy: &HostPolicy) -> Option<Snapshots> {
    if policy.isolation().cold_boot {
        findings.add(Health::Good, "snapshots", "the policy forbids them");
        return None;
    }
    let warn = |error| {
        findings.add(Health::Warning, "snapshots", format!("every call boots cold: {error}"))
    };
    Snapshots::open(&host.home).map_err(warn).ok()
}

/// Starts a Linux image on each of `backends`, and tries emulation if none works under KVM.
fn check_boot(
    findings: &mut Findings,
    backends: &[BackendKind],
    policy: &HostPolicy,
    image: &VerifiedImage,
    snapshots: Option<&Snapshots>,
) {
    let boot = |backend, accel| {
        let launcher = launcher_for(policy, backend, accel)?;
        launcher.try_boot(image)?;
        let booted = format!("{backend} booted {}", image.manifest().tool.name);
        let Some(snapshots) = snapshots else { return Ok(booted) };
        let launcher = launcher
            .with_snapshots(snapshots.clone())
            .on_fallback(|notice| printer::warning(notice));
        let restores = launcher.try_boot(image)? != Boot::Cold;
        Ok::<_, RunError>(
            booted + if restores { ", and restored it" } else { ", but cannot restore it" },
        )
    };
    let supporting =
        |accel| backends.iter().copied().filter(move |backend| backend.supports(accel));
    let mut works_without_vm = false;
    for backend in supporting(Accel::None) {
        works_without_vm |= check_without_vm(findings, backend, policy, image);
    }
    let mut has_kvm = false;
    for backend in supporting(Accel::Kvm) {
        let result = boot(backend, Accel::Kvm);
        has_kvm |= result.is_ok();
        match result {
            Ok(booted) => findings.add(Health::Good, "kvm", booted),
            Err(error) => findings.add(Health::Warning, "kvm", format!("{backend}: {error}")),
        }
    }
    // If nothing else works, an emulator that is missing is tried too, so that its absence fails.
    let emulator = supporting(Accel::Tcg).next().or_else(|| {
        BackendKind::all().find(|backend| backend.supports(Accel::Tcg) && !works_without_vm)
    });
    if let Some(emulator) = emulator.filter(|_| !has_kvm)
        && let Some(booted) = findings.require("emulation", boot(emulator, Accel::Tcg))
    {
        let allowed = policy.isolation().allow_emulation;
        let when = if allowed { "the policy allows it" } else { "it needs `--accel tcg`" };
        findings.add(Health::Good, "emulation", format!("{booted}; {when}"));
    }
}
