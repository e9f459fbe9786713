//! Why a program could not be started in a jail.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ampoule_base::Digest;
use ampoule_base::error::Coded;
use ampoule_base::text::printable_path;

use crate::ExitReason;

/// Why a program could not be started in a jail.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JailError {
    /// The program's file cannot be opened, or is not a program.
    #[error("cannot use {}: {source}", printable_path(path))]
    Program {
        /// The program's path.
        path: PathBuf,
        /// Why it cannot be used.
        source: io::Error,
    },
    /// The program is not one of those that were pinned.
    #[error("{} has the digest {digest}, which is not pinned", printable_path(path))]
    Unpinned {
        /// The program's path.
        path: PathBuf,
        /// The digest that its file has.
        digest: Digest,
    },
    /// The host's kernel or its settings do not allow a jail.
    #[error("the VMM's jail could not {step}: {source}\n  hint: {remedy}")]
    HostLacks {
        /// What was being done.
        step: String,
        /// The kernel's answer.
        source: io::Error,
        /// What to change on this host.
        remedy: &'static str,
    },
    /// A step failed for a passing shortage, or because of what the jail was to hold.
    #[error("the VMM's jail could not {step}: {source}")]
    Step {
        /// What was being done.
        step: String,
        /// The kernel's answer.
        source: io::Error,
    },
    /// A cgroup was delegated, but cannot be used.
    #[error(
        "cannot use the cgroup {}: {source}\n  \
         hint: it must be a cgroup v2 that you own, with no process of its own, \
         the memory and pids controllers, and this process in a cgroup below or beside it",
        printable_path(parent)
    )]
    Cgroup {
        /// The delegated cgroup.
        parent: PathBuf,
        /// Why it cannot be used.
        source: io::Error,
    },
    /// The child was killed while the jail was being built.
    #[error("the VMM {exit}")]
    Killed {
        /// The signal that killed it.
        exit: ExitReason,
    },
    /// A step failed, and the child did not then exit as it should.
    #[error("{source}")]
    Unresponsive {
        /// The step's own failure.
        source: Box<JailError>,
    },
    /// This process could not get a descriptor or a thread.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl JailError {
    /// Makes the error for a failed `step`. Nothing runs without the jail, so where the host
    /// forbids it, the error says what to change.
    pub(crate) fn in_step(step: &str, source: io::Error) -> Self {
        use libc::{EACCES, EINVAL, ENODEV, ENOENT, ENOSPC, ENOSYS, EPERM, EROFS};

        // Any other error is a passing shortage or a bad image, which must not let the caller
        // choose a weaker sandbox.
        let lacks = [EACCES, EINVAL, ENODEV, ENOENT, ENOSPC, ENOSYS, EPERM, EROFS];
        if source.raw_os_error().is_some_and(|errno| !lacks.contains(&errno)) {
            return Self::Step { step: step.into(), source };
        }
        let setting =
            |name| fs::read_to_string(Path::new("/proc/sys").join(name)).unwrap_or_default();
        let remedy = if setting("kernel/apparmor_restrict_unprivileged_userns").trim() == "1" {
            "AppArmor restricts user namespaces here; run \
             `sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`, \
             or install the profile in docs/operating.md"
        } else if setting("kernel/unprivileged_userns_clone").trim() == "0" {
            "user namespaces are off; run `sudo sysctl -w kernel.unprivileged_userns_clone=1`"
        } else if source.raw_os_error() == Some(ENOSPC) {
            "user namespaces are off or used up; run `sudo sysctl -w user.max_user_namespaces=16384`"
        } else {
            "the jail needs Linux 5.14 and user namespaces; a container must allow those, \
             and must not mask /proc"
        };
        Self::HostLacks { step: step.into(), source, remedy }
    }
}

impl Coded for JailError {
    fn code(&self) -> &'static str {
        match self {
            Self::Unpinned { .. } | Self::HostLacks { .. } => "unavailable",
            Self::Killed { .. } | Self::Unresponsive { .. } => "boot",
            Self::Program { .. } | Self::Step { .. } | Self::Cgroup { .. } | Self::Io(_) => "io",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortage_or_a_bad_root_is_not_something_that_the_host_lacks() {
        let code = |errno| JailError::in_step("start", io::Error::from_raw_os_error(errno)).code();
        assert_eq!([libc::EPERM, libc::ENOSPC].map(code), ["unavailable"; 2]);
        assert_eq!([libc::EAGAIN, libc::ENOMEM, libc::EEXIST].map(code), ["io"; 3]);
    }
}
