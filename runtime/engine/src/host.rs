//! Facts about the machine that this process runs on.

use std::{env, fs, io};

use ampoule_base::Architecture;

use crate::error::{RunError, Unavailable};

/// Returns this host's architecture, which a Linux image must have to run here without emulation.
pub fn host_architecture() -> Result<Architecture, RunError> {
    Architecture::of_host().ok_or(Unavailable::Architecture { name: env::consts::ARCH }.into())
}

/// Returns text that changes each time that the host starts.
pub(crate) fn boot_id() -> io::Result<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id")
}
