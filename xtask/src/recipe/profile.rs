//! The named list of system calls that serves ordinary programs without `learn`.
//!
//! A change to either list changes the image of every recipe that uses it. docs/recipes.md says what
//! is in neither.

use std::collections::BTreeSet;

use ampoule_admission::manifest::Syscall;
use serde::Deserialize;

/// A reviewed list of system calls, which a recipe names as its `profile`.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    Ordinary,
}

/// The calls of the profile, by their reason. Each acts only on the tool's own processes, memory
/// and files, and needs no privilege. The guest's filter also limits the families of `socket`, and
/// the flags of `clone`.
#[rustfmt::skip]
pub const ORDINARY: &[(&str, &str)] = &[
    ("start and exit", "arch_prctl set_tid_address set_robust_list rseq exit exit_group"),
    ("use files", "open openat creat close close_range read readv pread64 preadv write writev pwrite64 \
        pwritev lseek fcntl ioctl dup dup2 dup3 fadvise64 readahead fallocate fsync fdatasync sync \
        truncate ftruncate sendfile flock"),
    ("find files", "stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 \
        getcwd chdir fchdir getdents getdents64 readlink readlinkat \
        getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr"),
    ("change files", "mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat symlink \
        symlinkat chmod fchmod fchmodat chown fchown lchown fchownat umask utime utimes futimesat utimensat"),
    ("allocate", "brk mmap mprotect mremap munmap madvise msync mincore mlock munlock"),
    ("tell the time and sleep", "clock_gettime clock_getres gettimeofday time nanosleep clock_nanosleep \
        pause alarm getitimer setitimer timer_create timer_settime timer_gettime timer_getoverrun \
        timer_delete timerfd_create timerfd_settime timerfd_gettime"),
    ("draw random numbers", "getrandom"),
    ("learn about itself", "getpid getppid gettid getuid geteuid getgid getegid getresuid getresgid \
        getgroups getpgid getpgrp getsid capget uname sysinfo prlimit64 getrlimit getrusage times \
        getcpu getpriority sched_getaffinity sched_getparam sched_getscheduler \
        sched_get_priority_min sched_get_priority_max"),
    ("adjust itself", "prctl setrlimit setpriority setpgid setsid sched_setaffinity \
        setuid setgid setreuid setregid setresuid setresgid"),
    ("handle signals", "rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend \
        rt_sigtimedwait sigaltstack signalfd4 kill tkill tgkill restart_syscall"),
    ("wait for events and locks", "futex poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl \
        epoll_wait epoll_pwait eventfd eventfd2 pipe pipe2 sched_yield"),
    ("use sockets", "socket socketpair bind listen accept accept4 connect sendto recvfrom sendmsg recvmsg \
        sendmmsg shutdown getsockname getpeername getsockopt setsockopt"),
    (SUBPROCESSES, "clone fork vfork execve wait4 waitid"),
];

/// The reason of the calls that the profile has only with the grant `subprocesses`.
const SUBPROCESSES: &str = "start threads or processes";

/// The calls that programs try, and then do without. They fail with `ENOSYS`, so a program goes on,
/// and none of the kernel's code for them can be reached.
const UNAVAILABLE: &str = "\
    io_uring_setup io_uring_enter io_uring_register io_setup userfaultfd perf_event_open \
    memfd_create memfd_secret splice tee vmsplice copy_file_range preadv2 pwritev2 sync_file_range syncfs \
    openat2 fchmodat2 mknod mknodat name_to_handle_at inotify_init inotify_init1 \
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr \
    mbind get_mempolicy set_mempolicy move_pages mlock2 mlockall munlockall membarrier mseal \
    pkey_alloc pkey_free pkey_mprotect map_shadow_stack shmget semget msgget mq_open \
    pidfd_open pidfd_send_signal epoll_pwait2 futex_waitv get_robust_list recvmmsg \
    sched_setscheduler sched_setparam sched_getattr sched_setattr ioprio_get ioprio_set \
    personality capset setgroups setfsuid setfsgid seccomp landlock_create_ruleset keyctl \
    statmount listmount adjtimex";

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ordinary => "ordinary",
        }
    }

    pub fn syscalls(self, has_subprocesses: bool) -> BTreeSet<Syscall> {
        let groups =
            ORDINARY.iter().filter(|(reason, _)| has_subprocesses || *reason != SUBPROCESSES);
        groups.flat_map(|(_, names)| parse(names)).collect()
    }
}

/// Returns the calls that fail, and do not stop the tool, unless a recipe allows them.
pub fn unavailable_syscalls() -> BTreeSet<Syscall> {
    parse(UNAVAILABLE).collect()
}

fn parse(names: &str) -> impl Iterator<Item = Syscall> {
    names.split_whitespace().flat_map(str::parse)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_a_system_call_and_is_in_one_group() {
        let lists = ORDINARY.iter().map(|(_, names)| *names).chain([UNAVAILABLE]);
        let mut seen = BTreeSet::new();
        for name in lists.flat_map(str::split_whitespace) {
            assert!(name.parse::<Syscall>().is_ok() && seen.insert(name), "{name}");
        }
    }
}
