//! What stands in for a system call that an architecture lacks.
//!
//! arm64 has only the newest form of many calls, such as `unlinkat` in place of both `unlink` and
//! `rmdir`. Allowing that form whole would give a tool more than its manifest names. So it is allowed
//! only with the arguments by which a C library makes it do the older call's work.

use ampoule_base::Architecture;

use super::Syscall;

/// A system call that is allowed only with certain arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Translation {
    /// The number of the call that is made.
    pub number: u32,
    /// What must hold of its arguments.
    pub conditions: &'static [Condition],
}

/// A demand that the bits in `mask` of one argument are `value`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Condition {
    /// The argument's position, from 0.
    pub index: u8,
    /// The bits that are compared.
    pub mask: u64,
    /// What those bits must be.
    pub value: u64,
}

/// The kernel ignores the upper half of an argument that is an `int`.
const fn int(index: u8, value: i32) -> Condition {
    Condition { index, mask: u32::MAX as u64, value: value as u32 as u64 }
}

const fn null(index: u8) -> Condition {
    Condition { index, mask: u64::MAX, value: 0 }
}

/// Demands `AT_FDCWD`, so that a path is looked up as the older call would.
const fn from_workdir(index: u8) -> Condition {
    int(index, -100)
}

const AT_SYMLINK_NOFOLLOW: i32 = 0x100;
const AT_REMOVEDIR: i32 = 0x200;
const CLOCK_REALTIME: i32 = 0;
const CLOCK_REALTIME_COARSE: i32 = 5;
const F_GETFD: i32 = 1;
const ITIMER_REAL: i32 = 0;
const SIGCHLD: i32 = 17;
const CLONE_VM_AND_VFORK: i32 = 0x4100;
/// Demands `O_CREAT | O_WRONLY | O_TRUNC`. musl adds arm64's `O_LARGEFILE`, which changes nothing.
const ONLY_CREATING: Condition = Condition { index: 2, mask: 0xfffd_ffff, value: 0o1101 };

/// Each row is an older call, a newer one that can do its work, and the conditions for that.
#[rustfmt::skip]
const TRANSLATIONS: &[(&str, &str, &[Condition])] = &[
    ("access", "faccessat", &[from_workdir(0)]),
    ("alarm", "setitimer", &[int(0, ITIMER_REAL)]),
    ("chmod", "fchmodat", &[from_workdir(0)]),
    ("chown", "fchownat", &[from_workdir(0), int(4, 0)]),
    ("creat", "openat", &[from_workdir(0), ONLY_CREATING]),
    ("dup2", "dup3", &[int(2, 0)]),
    // `dup3` refuses to copy a descriptor to itself, so a C library only checks that it is open.
    ("dup2", "fcntl", &[int(1, F_GETFD)]),
    ("epoll_create", "epoll_create1", &[int(0, 0)]),
    ("epoll_wait", "epoll_pwait", &[null(4)]),
    ("eventfd", "eventfd2", &[int(1, 0)]),
    ("fork", "clone", &[int(0, SIGCHLD)]),
    ("futimesat", "utimensat", &[int(3, 0)]),
    ("getdents", "getdents64", &[]),
    ("getpgrp", "getpgid", &[int(0, 0)]),
    ("inotify_init", "inotify_init1", &[int(0, 0)]),
    ("lchown", "fchownat", &[from_workdir(0), int(4, AT_SYMLINK_NOFOLLOW)]),
    ("link", "linkat", &[from_workdir(0), from_workdir(2), int(4, 0)]),
    ("lstat", "newfstatat", &[from_workdir(0), int(3, AT_SYMLINK_NOFOLLOW)]),
    ("mkdir", "mkdirat", &[from_workdir(0)]),
    ("mknod", "mknodat", &[from_workdir(0)]),
    ("open", "openat", &[from_workdir(0)]),
    ("pause", "ppoll", &[int(1, 0), null(2), null(3)]),
    ("pipe", "pipe2", &[int(1, 0)]),
    ("poll", "ppoll", &[null(3)]),
    ("readlink", "readlinkat", &[from_workdir(0)]),
    ("rename", "renameat", &[from_workdir(0), from_workdir(2)]),
    ("rmdir", "unlinkat", &[from_workdir(0), int(2, AT_REMOVEDIR)]),
    // Its signal mask is behind a pointer, which a filter cannot follow.
    ("select", "pselect6", &[]),
    ("signalfd", "signalfd4", &[int(3, 0)]),
    ("stat", "newfstatat", &[from_workdir(0), int(3, 0)]),
    ("symlink", "symlinkat", &[from_workdir(1)]),
    ("time", "clock_gettime", &[int(0, CLOCK_REALTIME)]),
    ("time", "clock_gettime", &[int(0, CLOCK_REALTIME_COARSE)]),
    ("unlink", "unlinkat", &[from_workdir(0), int(2, 0)]),
    ("utime", "utimensat", &[from_workdir(0), int(3, 0)]),
    ("utimes", "utimensat", &[from_workdir(0), int(3, 0)]),
    ("vfork", "clone", &[int(0, CLONE_VM_AND_VFORK | SIGCHLD)]),
];

impl Syscall {
    /// Returns the calls that stand in for this one on `architecture`. There are none if it has this
    /// very call.
    pub fn translations_on(&self, architecture: Architecture) -> Vec<Translation> {
        let is_lacking = self.number_on(architecture).is_err();
        let rows = TRANSLATIONS.iter().filter(|(older, ..)| is_lacking && *older == self.as_str());
        let translation = |&(_, newer, conditions): &(_, _, _)| {
            Some(Translation { number: architecture.syscall_number(newer)?, conditions })
        };
        rows.filter_map(translation).collect()
    }

    /// Returns whether a tool on `architecture` can make this call, or one that stands in for it.
    pub fn has_meaning_on(&self, architecture: Architecture) -> bool {
        self.number_on(architecture).is_ok() || !self.translations_on(architecture).is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKDIR: u64 = -100_i64 as u64;

    fn allows(older: &str, newer: &str, arguments: &[u64]) -> bool {
        let holds = |Condition { index, mask, value }: &Condition| {
            arguments.get(usize::from(*index)).unwrap_or(&0) & mask == *value
        };
        let translations = older.parse::<Syscall>().unwrap().translations_on(Architecture::Aarch64);
        translations.iter().any(|translation| {
            Some(translation.number) == Architecture::Aarch64.syscall_number(newer)
                && translation.conditions.iter().all(holds)
        })
    }

    #[test]
    fn each_row_translates_on_arm64_alone() {
        for (older, ..) in TRANSLATIONS {
            let call: Syscall = older.parse().unwrap();
            assert_eq!(call.translations_on(Architecture::X86_64), [], "{older}");
            assert_ne!(call.translations_on(Architecture::Aarch64), [], "{older}");
        }
        assert!(!"arch_prctl".parse::<Syscall>().unwrap().has_meaning_on(Architecture::Aarch64));
    }

    #[test]
    fn a_translation_gives_no_other_calls_work() {
        let remove_folder = [WORKDIR, 1, libc::AT_REMOVEDIR as u64];
        assert!(allows("rmdir", "unlinkat", &remove_folder));
        assert!(!allows("unlink", "unlinkat", &remove_folder));
        assert!(allows("unlink", "unlinkat", &[WORKDIR, 1, 0]));
        assert!(!allows("rmdir", "unlinkat", &[WORKDIR, 1, 0]));

        assert!(allows("open", "openat", &[WORKDIR & u64::from(u32::MAX), 1, 0]));
        assert!(!allows("open", "openat", &[3, 1, 0]));
        let create = (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64;
        assert!(allows("creat", "openat", &[WORKDIR, 1, create]));
        assert!(!allows("creat", "openat", &[WORKDIR, 1, libc::O_RDONLY as u64]));

        assert!(allows("fork", "clone", &[libc::SIGCHLD as u64]));
        let shared = libc::CLONE_VM | libc::SIGCHLD;
        assert!(allows("vfork", "clone", &[(shared | libc::CLONE_VFORK) as u64]));
        assert!(!allows("vfork", "clone", &[shared as u64]));
        assert!(!allows("poll", "ppoll", &[1, 1, 0, 1 << 32]));
    }
}
