//! The system calls that a VMM may make. The VMM then narrows this with a filter of its own.
//! Anything else fails with ENOSYS, which libraries take as a cue to do without.

use std::collections::BTreeMap;
use std::io;

use ampoule_base::Architecture;
use libc::{
    AF_UNIX, CLONE_NEWUSER, CLONE_THREAD, ENOSYS, FIOCLEX, FIONBIO, MAP_ANONYMOUS, MAP_SHARED,
    PR_SET_PDEATHSIG, c_int,
};
use seccompiler::SeccompCmpArgLen::Dword;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule,
    TargetArch,
};

/// The calls that every VMM may make, by purpose. One that an architecture lacks is left out of its
/// filter.
#[rustfmt::skip]
const ALLOWED: &[(&str, &[&str])] = &[
    ("start and end", &[
        "execveat", "arch_prctl", "set_tid_address", "set_robust_list", "rseq",
        "exit", "exit_group",
    ]),
    ("read its libraries, firmware and image", &[
        "open", "openat", "access", "faccessat", "faccessat2", "stat", "fstat",
        "newfstatat", "statx", "readlink", "readlinkat", "lseek", "pread64",
    ]),
    ("use the descriptors that it was given", &[
        "read", "readv", "write", "writev", "close", "fcntl", "dup", "dup2", "dup3",
        "sendmsg", "sendto", "recvmsg", "recvfrom", "shutdown",
        "getsockname", "getpeername", "getsockopt",
    ]),
    ("manage its own and the guest's memory", &[
        "brk", "mprotect", "mremap", "munmap", "madvise", "mincore",
    ]),
    ("wait for events", &[
        "poll", "ppoll", "epoll_create1", "epoll_ctl", "epoll_wait", "epoll_pwait",
        "eventfd2", "signalfd4", "pipe2", "futex", "membarrier", "sched_yield",
    ]),
    ("keep time", &[
        "clock_gettime", "clock_getres", "gettimeofday", "nanosleep", "clock_nanosleep",
        "timerfd_create", "timerfd_settime",
    ]),
    ("interrupt its own threads", &[
        "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "rt_sigtimedwait",
        "rt_sigpending", "sigaltstack", "tgkill", "tkill", "restart_syscall",
    ]),
    ("learn about itself", &[
        "getpid", "gettid", "getuid", "geteuid", "getgid", "getegid", "uname",
        "prlimit64", "sched_getaffinity", "sysinfo", "getrandom",
    ]),
    ("install its own filter", &["seccomp"]),
];

/// The extra calls for a VMM that offers vsock. It needs sockets in the jail's own `/run`, and a
/// ring buffer in a memfd.
const FOR_VSOCK: &[&str] = &["bind", "listen", "accept4", "connect", "memfd_create", "ftruncate"];

/// The extra calls for a VMM that writes a snapshot.
const FOR_RECORDING: &[&str] = &["fsync"];

/// The extra calls for a VMM that serves a share. None of these changes a file.
const FOR_SHARES: &[&str] = &["getdents64", "fstatfs", "preadv"];

/// The extra calls for a VMM that reads a disk.
const FOR_DISKS: &[&str] = &["fstatfs", "preadv"];

const KVM_IOCTL_TYPE: u64 = 0xae00;

/// The optional groups of system calls that one VMM needs.
#[derive(Default)]
pub(crate) struct FilterOptions {
    pub kvm: bool,
    pub vsock: bool,
    pub sync: bool,
    pub shares: bool,
    pub disk: bool,
}

pub(crate) fn compile(
    architecture: Architecture,
    options: FilterOptions,
) -> io::Result<BpfProgram> {
    build(architecture, options).map_err(io::Error::other)
}

fn build(
    architecture: Architecture,
    FilterOptions { kvm, vsock, sync, shares, disk }: FilterOptions,
) -> Result<BpfProgram, BackendError> {
    let when = |argument, operation, value| {
        SeccompRule::new(vec![SeccompCondition::new(argument, Dword, operation, value)?])
    };
    let extras =
        [(vsock, FOR_VSOCK), (sync, FOR_RECORDING), (shares, FOR_SHARES), (disk, FOR_DISKS)];
    let extras = extras.into_iter().filter_map(|(is_needed, calls)| is_needed.then_some(calls));
    let calls = ALLOWED.iter().map(|(_reason, calls)| *calls).chain(extras).flatten();
    let mut rules: BTreeMap<_, _> = calls.map(|&call| (call, Vec::new())).collect();

    // The VMM may start threads, but no new process and so no new namespace.
    let thread_bits = MaskedEq((CLONE_THREAD | CLONE_NEWUSER) as u64);
    rules.insert("clone", vec![when(0, thread_bits, CLONE_THREAD as u64)?]);
    // It may set thread names and the like, but not undo the tie to the runtime's life.
    rules.insert("prctl", vec![when(0, Ne, PR_SET_PDEATHSIG as u64)?]);
    // It may open local sockets. Such a jail has no share, and so nothing of the host's to connect
    // to.
    if vsock {
        rules.insert("socket", vec![when(0, Eq, AF_UNIX as u64)?]);
    }
    // Shared anonymous memory outlives its mapping, and so escapes the address-space limit.
    let without = |flag: c_int| when(3, MaskedEq(flag as u64), 0);
    rules.insert("mmap", vec![without(MAP_SHARED)?, without(MAP_ANONYMOUS)?]);
    // Other requests on the channel's socket would reach the host's network drivers.
    let mut requests = vec![when(1, Eq, FIONBIO)?, when(1, Eq, FIOCLEX)?];
    requests.extend(kvm.then(|| when(1, MaskedEq(0xff00), KVM_IOCTL_TYPE)).transpose()?);
    rules.insert("ioctl", requests);

    let refuse = SeccompAction::Errno(ENOSYS as u32);
    let numbered = |(name, rules)| Some((architecture.syscall_number(name)?.into(), rules));
    let rules = rules.into_iter().filter_map(numbered).collect();
    let target = TargetArch::try_from(architecture.name())?;
    SeccompFilter::new(rules, refuse, SeccompAction::Allow, target)?.try_into()
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;
    use rustix::net::{AddressFamily, SocketType, socket};

    use super::*;

    #[test]
    fn no_name_is_misspelled() {
        let lists = ALLOWED.iter().map(|(_, calls)| *calls).chain([
            FOR_VSOCK,
            FOR_RECORDING,
            FOR_SHARES,
            FOR_DISKS,
        ]);
        for name in lists.flatten() {
            assert!(
                Architecture::ALL.iter().any(|known| known.syscall_number(name).is_some()),
                "{name}"
            );
        }
    }

    /// A filter binds only the thread that installs it.
    #[test]
    fn the_filter_refuses_by_call_and_by_argument() {
        let attempts = || {
            let local = socket(AddressFamily::UNIX, SocketType::STREAM, None).unwrap();
            seccompiler::apply_filter(
                &compile(
                    Architecture::of_host().unwrap(),
                    FilterOptions { kvm: true, ..FilterOptions::default() },
                )
                .unwrap(),
            )
            .unwrap();
            rustix::io::ioctl_fionbio(&local, true).unwrap();
            [
                socket(AddressFamily::UNIX, SocketType::DGRAM, None).err(),
                socket(AddressFamily::INET, SocketType::STREAM, None).err(),
                rustix::net::netdevice::name_to_index(&local, "lo").err(),
                rustix::process::set_parent_process_death_signal(None).err(),
                rustix::fs::memfd_create("x", rustix::fs::MemfdFlags::empty()).err(),
            ]
        };
        assert_eq!(std::thread::spawn(attempts).join().unwrap(), [Some(Errno::NOSYS); 5]);
    }
}
