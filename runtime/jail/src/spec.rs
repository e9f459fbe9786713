//! What a jailed program is given. It gets nothing else.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use ampoule_base::{Architecture, Size};
use rustix::process::Resource;

use crate::user::NOBODY;
use crate::{Program, SealedFolder, SharedFolder};

/// Everything that a jailed program is given.
#[non_exhaustive]
pub struct JailSpec<'a> {
    /// The program to start.
    pub program: &'a Program,
    /// The host's architecture, which decides the numbers in the system-call filter.
    pub architecture: Architecture,
    /// How much of the host the program may use.
    pub allowances: Allowances,
    /// The program's arguments, without its name.
    pub arguments: Vec<String>,
    /// The program's whole environment, as `NAME=value`.
    pub environment: Vec<String>,
    /// The open files that become descriptors 0, 1, 2 and so on.
    pub descriptors: Vec<BorrowedFd<'a>>,
    /// Host files to mount read-only beside the program's libraries, each with its path inside.
    pub files: Vec<(PathBuf, PathBuf)>,
    /// Host folders to mount read-only, each at [`SharedFolder::place_in_jail`].
    pub shares: &'a [SharedFolder],
    /// Files and folders to write into the jail's root from memory.
    pub contents: Vec<RootEntry>,
    /// A folder to mount at this path, which other jails may have too.
    pub sealed_folder: Option<(&'a SealedFolder, PathBuf)>,
    /// A socket to listen on at this path in the jail's `/run`. The program does not get it.
    pub listener: Option<(BorrowedFd<'a>, String)>,
    /// Whether the program may use `/dev/kvm`.
    pub kvm: bool,
}

/// How much of the host a jailed program may use.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Allowances {
    /// The most threads at once, which a cgroup enforces.
    pub threads: u64,
    /// The memory that a cgroup allows for the guest, beyond the program's own.
    pub guest_memory: Size,
    /// The resource limits to set, each as both the soft and the hard limit.
    pub resource_limits: Vec<(Resource, u64)>,
    /// Whether transparent huge pages stay enabled.
    pub has_huge_pages: bool,
    /// Whether the program may call `fsync` on a file that it was given.
    pub may_sync: bool,
    /// Whether the program may read a file that it was given as a disk.
    pub has_disk: bool,
    /// Whether the program builds a stricter jail of its own. It is then root inside this one, and
    /// has a whole `/proc` and no system-call filter.
    pub builds_own_jail: bool,
}

/// A file or a folder in the jail's root.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum RootEntry {
    /// An empty folder at this absolute path.
    Folder(PathBuf),
    /// A regular file, which nobody can write to.
    File {
        /// Its absolute path.
        path: PathBuf,
        /// Its permissions, of which only those to read and to execute are kept.
        mode: u32,
        /// Its bytes.
        contents: Vec<u8>,
    },
}

impl<'a> JailSpec<'a> {
    /// Describes a jail that holds only `program`, its sidecars and their libraries.
    pub fn new(program: &'a Program, architecture: Architecture, allowances: Allowances) -> Self {
        Self {
            program,
            architecture,
            allowances,
            arguments: Vec::new(),
            environment: Vec::new(),
            descriptors: Vec::new(),
            files: Vec::new(),
            shares: &[],
            contents: Vec::new(),
            sealed_folder: None,
            listener: None,
            kvm: false,
        }
    }
}

impl Allowances {
    /// Makes allowances for a program that runs as `nobody`, under the system-call filter.
    pub fn new(threads: u64, guest_memory: Size, resource_limits: Vec<(Resource, u64)>) -> Self {
        Self {
            threads,
            guest_memory,
            resource_limits,
            has_huge_pages: true,
            may_sync: false,
            has_disk: false,
            builds_own_jail: false,
        }
    }

    /// Returns the program's user ID inside the jail.
    pub(crate) fn user(&self) -> u32 {
        if self.builds_own_jail { 0 } else { NOBODY }
    }
}
