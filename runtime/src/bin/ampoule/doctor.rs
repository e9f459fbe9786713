//! `ampoule doctor`: what works on this host, found out by trying it.

use std::time::Duration;

use ampoule::attestations::text::printable_path;
use ampoule::attestations::{Policy, VerifiedImage};
use ampoule::backend::{Accel, BackendKind, open_kvm};
use ampoule::jail::Program;
use ampoule::{Boot, ImageRef, Launcher, Preferences, RunError, Selector, Snapshots, jail};
use anyhow::Result;
use jiff::Timestamp;

use crate::failure::FAILED;
use crate::{Host, image_parser, printer};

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

#[derive(Default)]
struct Chart(Vec<(Health, &'static str, String)>);

impl Chart {
    fn add(&mut self, health: Health, subject: &'static str, detail: impl ToString) {
        self.0.push((health, subject, detail.to_string()));
    }

    /// Records an error as broken, and leaves a success for the caller to describe.
    fn require<T>(
        &mut self,
        subject: &'static str,
        result: Result<T, impl Into<anyhow::Error>>,
    ) -> Option<T> {
        result
            .map_err(|error| self.add(Health::Broken, subject, format!("{:#}", error.into())))
            .ok()
    }
}

pub fn run(host: &Host, options: &Options) -> Result<u8> {
    let mut chart = Chart::default();
    let policy = chart.require("policy", host.policy());
    let image = policy.as_ref().and_then(|policy| {
        check_policy(&mut chart, host, policy);
        let stored = check_store(&mut chart, host, policy);
        options
            .image
            .as_ref()
            .map_or(stored, |image| chart.require("image", host.admit("boot", image, policy)))
    });
    let backends = check_vmms(&mut chart, policy.as_ref());
    match policy.as_ref().zip(image.as_ref()) {
        Some((policy, image)) if image.kernel().is_none() => {
            check_wasm(&mut chart, host, policy, image);
            check_kvm_opens(&mut chart, &backends);
        }
        Some((policy, image)) => {
            let snapshots = check_snapshots(&mut chart, host, policy);
            check_boot(&mut chart, &backends, policy, image, snapshots.as_ref());
        }
        None => check_kvm_opens(&mut chart, &backends),
    }

    let row = |(health, subject, detail): &(Health, &str, String)| {
        let mark = match health {
            Health::Good => "ok",
            Health::Warning => "warn",
            Health::Broken => "FAIL",
        };
        [mark.into(), subject.to_string(), detail.clone()]
    };
    printer::result(printer::table(&chart.0.iter().map(row).collect::<Vec<_>>()))?;
    Ok(if chart.0.iter().any(|(health, ..)| *health == Health::Broken) { FAILED } else { 0 })
}

fn check_policy(chart: &mut Chart, host: &Host, policy: &Policy) {
    let path = printable_path(&host.policy_path);
    match policy.signers().len() {
        0 => chart.add(
            Health::Broken,
            "policy",
            format!("{path} trusts nobody; see `ampoule trust add`"),
        ),
        count => chart.add(
            Health::Good,
            "policy",
            format!("{path}: {} of {count} signer(s)", policy.quorum()),
        ),
    }
    const REMEDY: &str = "install a newer one with `ampoule trust update`";
    match policy.revocation_list() {
        Ok(None) => {}
        Ok(Some(list))
            if list.expires.duration_since(Timestamp::now()).unsigned_abs() < EXPIRY_WARNING =>
        {
            let detail =
                format!("the list expires at {}, and then nothing runs; {REMEDY}", list.expires);
            chart.add(Health::Warning, "revocations", detail);
        }
        Ok(Some(list)) => {
            chart.add(
                Health::Good,
                "revocations",
                format!("serial {}, valid until {}", list.serial, list.expires),
            );
        }
        Err(fault) => chart.add(Health::Broken, "revocations", format!("{fault}; {REMEDY}")),
    }
}

/// Returns an admitted image, with a kernel if any has one.
fn check_store(chart: &mut Chart, host: &Host, policy: &Policy) -> Option<VerifiedImage> {
    let stored = chart.require("store", host.home.store().list())?;
    let (mut first, mut admitted) = (None, 0);
    for image in stored.into_iter().filter(|image| image.current) {
        match host.admit("boot", &ImageRef::Stored(image.name, Selector::Current), policy) {
            Ok(image) => {
                admitted += 1;
                first = first.filter(|it: &VerifiedImage| it.kernel().is_some()).or(Some(image));
            }
            Err(error) => chart.add(Health::Warning, "store", format!("{error:#}")),
        }
    }
    chart.add(Health::Good, "store", format!("{admitted} tool(s) admitted"));
    first
}

/// Starts each VMM in the jail, and returns those that ran.
fn check_vmms(chart: &mut Chart, policy: Option<&Policy>) -> Vec<BackendKind> {
    let pins = policy.and_then(|policy| policy.isolation().vmm_digests.clone());
    let mut working = Vec::new();
    for (backend, subject) in [
        (BackendKind::Firecracker, "firecracker"),
        (BackendKind::Qemu, "qemu"),
        (BackendKind::Gvisor, "gvisor"),
    ] {
        let describe = || {
            let program = Program::open(&backend.locate()?, pins.clone())?;
            let (path, digest) = (printable_path(program.path()), program.digest()?);
            Ok::<_, RunError>(format!("{path}: {}\n{digest}", jail::version_of(&program)?))
        };
        match describe() {
            Ok(description) => {
                chart.add(Health::Good, subject, description);
                working.push(backend);
            }
            Err(error) => chart.add(Health::Warning, subject, error),
        }
    }
    if working.is_empty() {
        chart.add(Health::Broken, "jail", "no VMM starts in it, for the reasons above");
        return working;
    }

    // The jail has no optional part: a VMM that started has all of these.
    let jail = "its own user, mount, PID, IPC, network, UTS and cgroup namespaces; no capabilities; \
                an empty environment; a minimal read-only root; a system-call filter; resource limits";
    chart.add(Health::Good, "jail", jail);
    if jail::stays_root_for_kvm() {
        let detail = "only root may open /dev/kvm, so the VMM stays uid 0 and has no thread limit outside a cgroup; let a group open it";
        chart.add(Health::Warning, "jail", detail);
    }
    match jail::delegated_cgroup() {
        Some(folder) => chart.add(
            Health::Good,
            "cgroup",
            format!("each VMM gets one in {}", printable_path(folder)),
        ),
        None => {
            chart.add(Health::Warning, "cgroup", "none is delegated, so only resource limits apply")
        }
    }
    match pins {
        Some(_) => chart.add(Health::Good, "vmm pin", "only the policy's digests may start"),
        None => chart.add(
            Health::Warning,
            "vmm pin",
            "none; `isolation.vmm-digests` takes the digests above",
        ),
    }
    working
}

fn check_kvm_opens(chart: &mut Chart, backends: &[BackendKind]) {
    match open_kvm() {
        Ok(_) => chart.add(
            Health::Warning,
            "kvm",
            "/dev/kvm opens, but only a boot shows that it works; run `ampoule doctor IMAGE`",
        ),
        Err(error) if backends.iter().any(|backend| *backend != BackendKind::Firecracker) => {
            chart.add(Health::Warning, "kvm", error)
        }
        Err(error) => chart.add(Health::Broken, "kvm", error),
    }
}

fn check_gvisor(chart: &mut Chart, policy: &Policy, image: &VerifiedImage) -> bool {
    let preferences = Preferences { backend: Some(BackendKind::Gvisor), ..Preferences::default() };
    let started = Launcher::new(policy, preferences).and_then(|launcher| launcher.try_boot(image));
    match &started {
        Ok(_) => {
            chart.add(Health::Good, "gvisor", format!("started {}", image.manifest().tool.name));
            let lacks = "unlike a microVM it runs on the host's kernel, and is root inside its jail; it has \
                         no shares or snapshots, and only a cgroup makes its memory limit exact";
            chart.add(Health::Warning, "gvisor", lacks);
        }
        Err(error) => chart.add(Health::Warning, "gvisor", error),
    }
    started.is_ok()
}

fn check_wasm(chart: &mut Chart, host: &Host, policy: &Policy, image: &VerifiedImage) {
    let snapshots = check_snapshots(chart, host, policy);
    let launcher = Launcher::new(policy, Preferences::default());
    let launcher = launcher.map(|it| snapshots.into_iter().fold(it, Launcher::with_snapshots));
    if chart.require("wasm", launcher.and_then(|it| it.try_boot(image))).is_some() {
        chart.add(Health::Good, "wasm", format!("compiled {}", image.manifest().tool.name));
        let lacks = "it runs inside this process and in no jail, so Wasmtime is its only wall";
        chart.add(Health::Warning, "wasm", lacks);
    }
}

fn check_snapshots(chart: &mut Chart, host: &Host, policy: &Policy) -> Option<Snapshots> {
    if policy.isolation().cold_boot {
        chart.add(Health::Good, "snapshots", "the policy forbids them");
        return None;
    }
    let complain =
        |error| chart.add(Health::Warning, "snapshots", format!("every call boots cold: {error}"));
    Snapshots::open(&host.home).map_err(complain).ok()
}

fn check_boot(
    chart: &mut Chart,
    backends: &[BackendKind],
    policy: &Policy,
    image: &VerifiedImage,
    snapshots: Option<&Snapshots>,
) {
    let boot = |backend, accel| {
        let preferences =
            Preferences { backend: Some(backend), accel: Some(accel), boot_timeout: None };
        let launcher = Launcher::new(policy, preferences)?;
        launcher.try_boot(image)?;
        let booted = format!("{backend} booted {}", image.manifest().tool.name);
        let Some(snapshots) = snapshots else { return Ok(booted) };
        let launcher =
            launcher.with_snapshots(snapshots.clone()).on_fallback(|it| printer::warning(it));
        let restores = launcher.try_boot(image)? != Boot::Cold;
        Ok::<_, RunError>(
            booted + if restores { ", and restored it" } else { ", but cannot restore it" },
        )
    };
    let mut has_kvm = false;
    let has_gvisor = backends.contains(&BackendKind::Gvisor) && check_gvisor(chart, policy, image);
    for &backend in backends.iter().filter(|it| **it != BackendKind::Gvisor) {
        let result = boot(backend, Accel::Kvm);
        has_kvm |= result.is_ok();
        match result {
            Ok(booted) => chart.add(Health::Good, "kvm", booted),
            Err(error) => chart.add(Health::Warning, "kvm", format!("{backend}: {error}")),
        }
    }
    if !has_kvm
        && (!has_gvisor || backends.contains(&BackendKind::Qemu))
        && let Some(booted) = chart.require("emulation", boot(BackendKind::Qemu, Accel::Tcg))
    {
        let allowed = policy.isolation().allow_emulation;
        let when = if allowed { "the policy allows it" } else { "it needs `--accel tcg`" };
        chart.add(Health::Good, "emulation", format!("{booted}; {when}"));
    }
}
