//! The system calls that a VMM may make. The VMM then narrows this with a filter of its own.
//! Anything else fails with ENOSYS, which libraries take as a cue to do without.

use std::collections::BTreeMap;
use std::io;

use libc::*;
use seccompiler::SeccompCmpArgLen::Dword;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule,
    TargetArch,
};

#[rustfmt::skip]
const ALLOWED: &[(&str, &[c_long])] = &[
    ("start and end", &[
        SYS_execveat, SYS_arch_prctl, SYS_set_tid_address, SYS_set_robust_list, SYS_rseq,
        SYS_exit, SYS_exit_group,
    ]),
    ("read its libraries, firmware and image", &[
        SYS_open, SYS_openat, SYS_access, SYS_faccessat, SYS_faccessat2, SYS_stat, SYS_fstat,
        SYS_newfstatat, SYS_statx, SYS_readlink, SYS_readlinkat, SYS_lseek, SYS_pread64,
    ]),
    ("use the descriptors that it was given", &[
        SYS_read, SYS_readv, SYS_write, SYS_writev, SYS_close, SYS_fcntl, SYS_dup, SYS_dup2,
        SYS_sendmsg, SYS_sendto, SYS_recvmsg, SYS_recvfrom, SYS_shutdown,
        SYS_getsockname, SYS_getpeername, SYS_getsockopt,
    ]),
    ("manage its own and the guest's memory", &[
        SYS_brk, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_madvise, SYS_mincore,
    ]),
    ("wait for events", &[
        SYS_poll, SYS_ppoll, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_wait, SYS_epoll_pwait,
        SYS_eventfd2, SYS_signalfd4, SYS_pipe2, SYS_futex, SYS_membarrier, SYS_sched_yield,
    ]),
    ("keep time", &[
        SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_nanosleep, SYS_clock_nanosleep,
        SYS_timerfd_create, SYS_timerfd_settime,
    ]),
    ("interrupt its own threads", &[
        SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigtimedwait,
        SYS_rt_sigpending, SYS_sigaltstack, SYS_tgkill, SYS_tkill, SYS_restart_syscall,
    ]),
    ("learn about itself", &[
        SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_uname,
        SYS_prlimit64, SYS_sched_getaffinity, SYS_sysinfo, SYS_getrandom,
    ]),
    ("install its own filter", &[SYS_seccomp]),
];

/// Only for a VMM that offers vsock: sockets in the jail's own `/run`, and a ring buffer in a memfd.
const FOR_VSOCK: &[c_long] =
    &[SYS_bind, SYS_listen, SYS_accept4, SYS_connect, SYS_memfd_create, SYS_ftruncate];

/// Only for a VMM that writes a snapshot.
const FOR_RECORDING: &[c_long] = &[SYS_fsync];

/// Only for a VMM that serves a share. None of these changes a file.
const FOR_SHARES: &[c_long] = &[SYS_getdents64, SYS_fstatfs, SYS_preadv];

const KVM_IOCTL_TYPE: u64 = 0xae00;

#[derive(Default)]
pub(super) struct Needs {
    pub kvm: bool,
    pub vsock: bool,
    pub records: bool,
    pub shares: bool,
}

pub(super) fn compile(needs: Needs) -> io::Result<BpfProgram> {
    build(needs).map_err(io::Error::other)
}

fn build(Needs { kvm, vsock, records, shares }: Needs) -> Result<BpfProgram, BackendError> {
    let when = |argument, operation, value| {
        SeccompRule::new(vec![SeccompCondition::new(argument, Dword, operation, value)?])
    };
    let extras = [(vsock, FOR_VSOCK), (records, FOR_RECORDING), (shares, FOR_SHARES)];
    let extras = extras.into_iter().filter_map(|(is_needed, calls)| is_needed.then_some(calls));
    let calls = ALLOWED.iter().map(|(_reason, calls)| *calls).chain(extras).flatten();
    let mut rules: BTreeMap<_, _> = calls.map(|&call| (call, Vec::new())).collect();

    // Threads, but no new process and so no new namespace.
    let thread_bits = MaskedEq((CLONE_THREAD | CLONE_NEWUSER) as u64);
    rules.insert(SYS_clone, vec![when(0, thread_bits, CLONE_THREAD as u64)?]);
    // Thread names and the like, but not the tie to the runtime's life.
    rules.insert(SYS_prctl, vec![when(0, Ne, PR_SET_PDEATHSIG as u64)?]);
    // Local sockets. A jail with these has no share, and so nothing of the host's to connect to.
    if vsock {
        rules.insert(SYS_socket, vec![when(0, Eq, AF_UNIX as u64)?]);
    }
    // Shared anonymous memory outlives its mapping, and so escapes the address-space limit.
    let without = |flag: c_int| when(3, MaskedEq(flag as u64), 0);
    rules.insert(SYS_mmap, vec![without(MAP_SHARED)?, without(MAP_ANONYMOUS)?]);
    // Other requests on the channel's socket would reach the host's network drivers.
    let mut requests = vec![when(1, Eq, FIONBIO)?, when(1, Eq, FIOCLEX)?];
    requests.extend(kvm.then(|| when(1, MaskedEq(0xff00), KVM_IOCTL_TYPE)).transpose()?);
    rules.insert(SYS_ioctl, requests);

    let refuse = SeccompAction::Errno(ENOSYS as u32);
    SeccompFilter::new(rules, refuse, SeccompAction::Allow, TargetArch::x86_64)?.try_into()
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;
    use rustix::net::{AddressFamily, SocketType, socket};

    use super::*;

    /// A filter binds only the thread that installs it.
    #[test]
    fn the_filter_refuses_by_call_and_by_argument() {
        let attempts = || {
            let local = socket(AddressFamily::UNIX, SocketType::STREAM, None).unwrap();
            seccompiler::apply_filter(&compile(Needs { kvm: true, ..Needs::default() }).unwrap())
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
