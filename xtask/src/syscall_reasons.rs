//! Says why a program usually makes a system call, for the groups that `learn` proposes.

#[rustfmt::skip]
const REASONS: &[(&str, &str)] = &[
    ("start and exit", "arch_prctl set_tid_address set_robust_list rseq exit exit_group"),
    ("use files", "open openat close read readv pread64 write writev pwrite64 lseek fcntl ioctl \
        dup dup2 dup3 fadvise64 fsync ftruncate"),
    ("find files", "stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 \
        getcwd chdir getdents64 readlink readlinkat"),
    ("change files", "mkdir mkdirat rmdir unlink unlinkat rename renameat chmod fchmod umask utimensat"),
    ("allocate", "brk mmap mprotect mremap munmap madvise"),
    ("tell the time and sleep", "clock_gettime clock_getres gettimeofday time nanosleep clock_nanosleep \
        alarm setitimer"),
    ("draw random numbers", "getrandom"),
    ("learn about itself", "getpid getppid gettid getuid geteuid getgid getegid uname sysinfo \
        prlimit64 getrlimit getrusage times sched_getaffinity"),
    ("handle signals", "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack tkill tgkill"),
    ("wait for events and locks", "futex poll ppoll select pselect6 epoll_create1 epoll_ctl \
        epoll_wait epoll_pwait eventfd2 pipe pipe2 sched_yield"),
    ("use sockets", "socket connect sendto recvfrom sendmsg recvmsg shutdown getsockname \
        getpeername getsockopt setsockopt"),
    ("start threads or processes", "clone fork vfork wait4"),
];

/// The calls that a C library makes only when the kernel's vDSO cannot answer, so cases rarely show
/// them.
pub const VDSO_FALLBACKS: [&str; 3] = ["clock_gettime", "gettimeofday", "time"];

/// The group for every call that has no usual reason.
pub const UNUSUAL: &str = "REVIEW: few tools need these";

pub fn reason_for(syscall: &str) -> &'static str {
    let group =
        REASONS.iter().find(|(_, calls)| calls.split_whitespace().any(|call| call == syscall));
    group.map_or(UNUSUAL, |(reason, _)| reason)
}
