//! The VMM's jail. Assume that the guest has taken over the VMM: it should gain nothing.
//!
//! The VMM is PID 1 of its own namespaces, in a root that exists only in memory. So when it dies,
//! or this process does, the kernel removes everything and there is nothing to clean up.

mod cgroup;
mod child;
mod filter;
mod plan;
mod prisoner;
mod program;
mod role;
mod share;
mod user;

use std::fs;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use ampoule_attestations::manifest::Limits;
use ampoule_attestations::text::printable;
use ampoule_attestations::{Size, Span};

use self::cgroup::Cgroup;
pub use self::cgroup::delegated_cgroup;
use self::prisoner::KILLED;
pub(crate) use self::prisoner::{Prisoner, TIME_TO_DIE};
pub use self::program::Program;
pub(crate) use self::role::Role;
pub(crate) use self::share::SharedFolder;
pub use self::user::stays_root_for_kvm;
use crate::initrd::Entry;
use crate::{RunError, limits};

/// What a VMM is given. It gets nothing else.
pub(crate) struct Cell<'a> {
    pub program: &'a Program,
    pub arguments: &'a [String],
    /// Become descriptors 0, 1, 2 and so on.
    pub descriptors: &'a [BorrowedFd<'a>],
    /// Host files beside the program's libraries, and where each appears, read-only.
    pub files: Vec<(PathBuf, PathBuf)>,
    pub shares: &'a [SharedFolder],
    /// Files and folders that are written into the jail's root, from memory.
    pub contents: Vec<Entry>,
    /// A socket to listen on at this path in the jail's `/run`. The VMM does not get it.
    pub listener: Option<(BorrowedFd<'a>, &'a str)>,
    pub kvm: bool,
    pub role: Role,
    pub limits: &'a Limits,
}

impl Cell<'_> {
    pub fn start(mut self) -> Result<Prisoner, RunError> {
        self.program.check_pin()?;
        let (control, child_end) = UnixStream::pair()?;
        let plan = self.plan(child_end)?;
        let mut prisoner =
            Prisoner::spawn(plan).map_err(|error| forbidden("create namespaces", &error))?;
        // A killed child fails any step, and must not pass for something that the host lacks: that
        // would let a weaker tier be chosen.
        self.confine(&mut prisoner, &control).map_err(|error| {
            // A live child gives up at this.
            let _ = control.shutdown(Shutdown::Write);
            match prisoner.fate_within(TIME_TO_DIE) {
                Some(fate) if fate.starts_with(KILLED) => RunError::Boot(format!("the VMM {fate}")),
                Some(_) => error,
                None => RunError::Boot(error.to_string()),
            }
        })?;
        // Again, now that the kernel refuses writes to it.
        self.program.check_pin()?;
        Ok(prisoner)
    }

    fn confine(&self, prisoner: &mut Prisoner, mut control: &UnixStream) -> Result<(), RunError> {
        user::map(prisoner.pid(), self.role.user(), self.kvm)
            .map_err(|error| forbidden("map its user", &error))?;

        let (memory, threads) =
            (self.role.guest_memory(self.limits), self.role.threads(self.limits));
        prisoner.cgroup = Cgroup::confine(prisoner.pid(), memory, threads)?;
        fs::write(format!("/proc/{}/oom_score_adj", prisoner.pid().as_raw_pid()), "1000")?;

        // The child waits twice for the word to go on. Its end closes at `execve`, and a failure
        // before that is an errno and the name of the step.
        let mut errno = [0; 4];
        while control.write_all(b"!").and_then(|()| control.read_exact(&mut errno)).is_ok() {
            if errno != [0; 4] {
                let step = printable(io::read_to_string(control)?);
                return Err(forbidden(
                    &step,
                    &io::Error::from_raw_os_error(i32::from_ne_bytes(errno)),
                ));
            }
        }
        Ok(())
    }
}

/// There is no running without the jail, so a refusal names what to change on this host.
fn forbidden(step: &str, error: &io::Error) -> RunError {
    use libc::{EACCES, EINVAL, ENODEV, ENOENT, ENOSPC, ENOSYS, EPERM, EROFS};

    let failure = format!("the VMM's jail could not {step}: {error}");
    // Not a passing shortage or a bad image, which must not let a weaker tier be chosen.
    let lacks = [EACCES, EINVAL, ENODEV, ENOENT, ENOSPC, ENOSYS, EPERM, EROFS];
    if error.raw_os_error().is_some_and(|errno| !lacks.contains(&errno)) {
        return io::Error::new(error.kind(), failure).into();
    }
    let setting = |name| fs::read_to_string(Path::new("/proc/sys").join(name)).unwrap_or_default();
    let remedy = if setting("kernel/apparmor_restrict_unprivileged_userns").trim() == "1" {
        "AppArmor restricts user namespaces here; run \
         `sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`, \
         or install the profile in docs/operating.md"
    } else if setting("kernel/unprivileged_userns_clone").trim() == "0" {
        "user namespaces are off; run `sudo sysctl -w kernel.unprivileged_userns_clone=1`"
    } else if error.raw_os_error() == Some(ENOSPC) {
        "user namespaces are off or used up; run `sudo sysctl -w user.max_user_namespaces=16384`"
    } else {
        "the jail needs Linux 5.14 and user namespaces; a container must allow those, \
         and must not mask /proc"
    };
    RunError::Unavailable(format!("{failure}\n  hint: {remedy}"))
}

/// Starts `program` in the jail with only `--version`, and returns the line that gives it.
pub fn version_of(program: &Program) -> Result<String, RunError> {
    let (none, time) = (Size::new(0), Span::seconds(1));
    let limits = Limits { time, memory: none, input: none, output: none, tmp: none, processes: 1 };
    let (output, output_end) = UnixStream::pair()?;
    let descriptors = [output_end.as_fd(); 3];
    let arguments = &["--version".into()];
    let cell = Cell {
        program,
        arguments,
        descriptors: &descriptors,
        files: vec![],
        shares: &[],
        contents: Vec::new(),
        listener: None,
        kvm: false,
        role: Role::Boot,
        limits: &limits,
    };
    let _prisoner = cell.start()?;
    drop(output_end);
    output.set_read_timeout(Some(limits::EMULATED_BOOT.duration()))?;
    let mut text = Vec::new();
    output.take(limits::LOG_KEPT.bytes()).read_to_end(&mut text)?;
    // runsc first complains of what the jail hides.
    let text = String::from_utf8_lossy(&text);
    let line = text.lines().find(|line| line.contains(" version ")).or(text.lines().next());
    Ok(printable(line.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortage_or_a_bad_root_is_not_something_that_the_host_lacks() {
        let code = |errno| forbidden("start", &io::Error::from_raw_os_error(errno)).code();
        assert_eq!([libc::EPERM, libc::ENOSPC].map(code), ["unavailable"; 2]);
        assert_eq!([libc::EAGAIN, libc::ENOMEM, libc::EEXIST].map(code), ["io"; 3]);
    }
}
