//! Stands in for a tool that has gained root in its guest, which no system call can grant.
//! A test repacks the image so that the probe is PID 1, and leaves a root process behind.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::{misbehave, sys};

const SIGNAL_FILE: &str = "/tmp/panic";

/// Executes `tool_runner` as PID 1, and leaves a root child that crashes it once [`SIGNAL_FILE`]
/// exists.
pub fn start_runner_beside_a_root_process() -> io::Result<()> {
    if sys::fork()? != 0 {
        return Err(Command::new("/sbin/tool_runner").exec());
    }
    while !Path::new(SIGNAL_FILE).exists() {
        std::thread::sleep(Duration::from_millis(50));
    }
    // The kernel panics when PID 1 dies.
    sys::send_init_to_address_zero()
}

pub fn ask_for_a_panic() -> io::Result<()> {
    std::fs::write(SIGNAL_FILE, "")?;
    misbehave::sleep()
}
