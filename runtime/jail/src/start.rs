//! The parent's side of starting a jailed program.

use std::fs;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use ampoule_base::text::printable;

use crate::cgroup::Cgroup;
use crate::{EXIT_WAIT, ExitReason, JailError, JailSpec, JailedProcess, plan, user};

/// Starts the program of `spec` in a new jail, and returns once it runs there.
#[tracing::instrument(level = "debug", name = "enter_jail", skip_all)]
pub fn start(mut spec: JailSpec<'_>) -> Result<JailedProcess, JailError> {
    spec.program.check_pin()?;
    let (control, child_end) = UnixStream::pair()?;
    let plan = plan::prepare(&mut spec, child_end)?;
    let mut process = JailedProcess::spawn(plan)
        .map_err(|error| JailError::in_step("create namespaces", error))?;
    // A killed child fails any step. That must not pass for something that the host lacks, since
    // the caller might then choose a weaker sandbox.
    confine(&spec, &mut process, &control).map_err(|error| {
        // A child that is still alive exits when it sees this.
        let _ = control.shutdown(Shutdown::Write);
        match process.exit_within(EXIT_WAIT) {
            Some(exit @ ExitReason::Signal(_)) => JailError::Killed { exit },
            Some(_) => error,
            None => JailError::Unresponsive { source: error.into() },
        }
    })?;
    // The pin is checked again, now that the kernel refuses writes to the running program.
    spec.program.check_pin()?;
    Ok(process)
}

/// Maps the child's user, puts it in its cgroup, and lets it go on until it executes the program.
fn confine(
    spec: &JailSpec<'_>,
    process: &mut JailedProcess,
    mut control: &UnixStream,
) -> Result<(), JailError> {
    let allowances = &spec.allowances;
    user::map(process.pid(), allowances.user(), spec.kvm)
        .map_err(|error| JailError::in_step("map its user", error))?;
    process.cgroup = Cgroup::confine(process.pid(), allowances.guest_memory, allowances.threads)?;
    fs::write(format!("/proc/{}/oom_score_adj", process.pid().as_raw_pid()), "1000")?;

    // The child waits twice for a byte that lets it go on. Its end closes at `execve`, and a
    // failure before that arrives as an errno and the name of the step.
    let mut errno = [0; 4];
    while control.write_all(b"!").and_then(|()| control.read_exact(&mut errno)).is_ok() {
        if errno != [0; 4] {
            let step = printable(io::read_to_string(control)?);
            let error = io::Error::from_raw_os_error(i32::from_ne_bytes(errno));
            return Err(JailError::in_step(&step, error));
        }
    }
    Ok(())
}
