//! The parts of ordinary Linux that a guest has only if its manifest says so.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One thing that ordinary programs assume, and that a bare guest lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Grant {
    /// The image has the C library's converters between character sets.
    CharacterSets,
    /// The tool may lock files, with `flock` or `fcntl`.
    FileLocks,
    /// The tool's user has a name in `/etc/passwd`.
    NamedUser,
    /// The guest has `/dev/shm`, which is as large as `/tmp`.
    SharedMemory,
    /// The tool may have more than one thread or process.
    Subprocesses,
    /// The image has the time zone database.
    TimeZones,
    /// The tool may open Unix sockets, which reach nothing outside the guest.
    UnixSockets,
    /// The tool owns `/input`, and may change it. That is the guest's copy of the caller's files.
    WritableWorkdir,
}

impl Grant {
    /// Every grant that this release knows.
    pub const ALL: &[Self] = &[
        Self::CharacterSets,
        Self::FileLocks,
        Self::NamedUser,
        Self::SharedMemory,
        Self::Subprocesses,
        Self::TimeZones,
        Self::UnixSockets,
        Self::WritableWorkdir,
    ];
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
