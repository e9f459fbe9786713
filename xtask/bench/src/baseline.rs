//! Runs the baseline, a do-it-yourself set-up: QEMU's microvm with Debian's kernel, 2 CPUs,
//! 512 MiB, and no verification.
//!
//! It gets every benefit of the doubt: the input is already in its initrd, the kernel is quiet,
//! and the VM is killed as soon as the answer is out.

use std::io::{BufRead, BufReader, Cursor};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ampoule_engine::Accel;
use anyhow::{Result, ensure};

use crate::jobs::{ANSWER, FILTER, INPUT};
use crate::setup::{Setup, file_in};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const ATTEMPTS: u32 = 5;

/// Writes an initrd that runs `jq` on the input and prints the answer to the console.
pub fn write_initrd(setup: &Setup, jq: Vec<u8>) -> Result<()> {
    let init =
        format!("#!/busybox sh\n/jq '{FILTER}' /input.json | /busybox cat\n/busybox sleep 600\n");
    let busybox = fs::read(setup.options.debian.join("bin/busybox"))?;
    let files =
        [("init", init.into()), ("busybox", busybox), ("jq", jq), ("input.json", INPUT.into())];
    let entries = files
        .map(|(name, bytes)| (cpio::NewcBuilder::new(name).mode(0o100_755), Cursor::new(bytes)));
    Ok(fs::write(setup.file("initrd"), cpio::write_cpio(entries.into_iter(), Vec::new())?)?)
}

/// The QEMU process of a baseline VM. Dropping it destroys the VM.
pub struct BaselineVm(pub Child);

/// The error for a VM that gave no answer in time. Under emulation Debian's kernel sometimes hangs
/// as it boots, and such an attempt is retried and not timed.
#[derive(Debug, thiserror::Error)]
#[error("the baseline's VM gave no answer in {ANSWER_TIMEOUT:?}")]
pub struct VmHung;

/// Boots VMs until one does not hang. Returns that VM, and how long it took to give the right
/// answer.
pub fn call(setup: &Setup) -> Result<(BaselineVm, Duration)> {
    let timed = || {
        let started = Instant::now();
        attempt(setup).map(|machine| (machine, started.elapsed()))
    };
    (1..ATTEMPTS).fold(timed(), |result, _| match result {
        Err(error) if error.is::<VmHung>() => {
            eprintln!("{:>12} {error}", "Retrying");
            timed()
        }
        other => other,
    })
}

fn attempt(setup: &Setup) -> Result<BaselineVm> {
    // Under emulation the kernel often fails to calibrate the TSC against the PIT, and then hangs.
    let clock = if setup.accel == Accel::Kvm { "" } else { " tsc_early_khz=2500000" };
    let mut qemu = Command::new(&setup.qemu);
    qemu.args(["-M", "microvm,rtc=on", "-smp", "2", "-m", "512", "-accel", setup.accel_name()])
        .args(["-cpu", if setup.accel == Accel::Kvm { "host" } else { "max" }])
        .args(["-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"])
        .args(["-append", &format!("console=ttyS0 quiet panic=-1{clock}"), "-initrd"])
        .arg(setup.file("initrd"))
        .arg("-kernel")
        .arg(file_in(&setup.options.debian.join("boot"), "vmlinuz-")?);
    let mut machine = BaselineVm(qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?);
    let console = machine.0.stdout.take().map(BufReader::new).into_iter().flat_map(BufRead::lines);
    let (report, answer) = mpsc::channel();
    thread::spawn(move || {
        report.send(console.map_while(Result::ok).any(|line| line.trim() == ANSWER.trim()))
    });
    let has_answered = answer.recv_timeout(ANSWER_TIMEOUT).map_err(|_| VmHung)?;
    ensure!(has_answered, "the baseline's VM ended without the answer");
    Ok(machine)
}

impl Drop for BaselineVm {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
