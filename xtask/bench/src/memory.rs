//! Measures the memory that processes use, from /proc.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::process::Stdio;

use anyhow::{Context, Result};

use crate::baseline;
use crate::call_methods::{CallMethod, Tier};
use crate::setup::Setup;

/// Returns what each method holds while it is idle, in MiB. For a server that is the proportional set
/// size of itself and its ready sandboxes. For a VM it is what no other process maps.
pub fn when_idle(setup: &Setup) -> Result<BTreeMap<CallMethod, f64>> {
    setup.await_idle()?;
    let mut sizes = BTreeMap::new();
    for (method, server) in &setup.servers {
        sizes.insert(*method, proportional_with_descendants(server.process_id())?);
    }
    let private = |pid| sum_mib(pid, "smaps_rollup", &["Private_Clean:", "Private_Dirty:"]);
    if setup.methods.contains(&CallMethod::Baseline) {
        sizes.insert(CallMethod::Baseline, private(baseline::call(setup)?.0.0.id())?);
    }
    for (method, flags) in [(CallMethod::Cold, &["--cold"][..]), (CallMethod::Run(Tier::Vm), &[])] {
        let mut call = setup.run(&setup.image("jq"), Tier::Vm)?;
        call.args(flags).args(["--", "-n", "--unbuffered", "1, inputs"]);
        let mut call = call.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        call.stdout.as_mut().context("no pipe")?.read_exact(&mut [0; 2])?;
        sizes.insert(method, children(call.id())?.into_iter().map(private).sum::<Result<_>>()?);
        call.wait()?;
    }
    Ok(sizes)
}

/// Returns the peak resident memory of the process `runtime`, plus that of its VMM, in MiB.
pub fn peak(runtime: u32) -> Result<f64> {
    children(runtime)?.into_iter().chain([runtime]).map(peak_of_one).sum()
}

/// Returns the peak resident memory of one process, in MiB.
pub fn peak_of_one(pid: u32) -> Result<f64> {
    sum_mib(pid, "status", &["VmHWM:"])
}

fn proportional_with_descendants(pid: u32) -> Result<f64> {
    let below = children(pid)?.into_iter().map(proportional_with_descendants);
    below.chain([sum_mib(pid, "smaps_rollup", &["Pss:"])]).sum()
}

fn children(parent: u32) -> Result<Vec<u32>> {
    let all = fs::read_dir("/proc")?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_child = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{parent}\n")) && status.contains("VmHWM")
    };
    Ok(all.filter(is_child).collect())
}

/// Adds up `fields` of the process's `file` in /proc, in MiB.
fn sum_mib(pid: u32, file: &str, fields: &[&str]) -> Result<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
    let mib = |field: &&str| {
        let kib = text.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        Ok(kib.with_context(|| format!("{file} has no {field}"))?.trim().parse::<f64>()? / 1024.0)
    };
    fields.iter().map(mib).sum()
}
