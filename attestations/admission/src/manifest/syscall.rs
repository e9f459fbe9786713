//! Linux's system calls. A manifest names them, since their numbers differ between architectures.

use std::fmt;
use std::str::FromStr;

use ampoule_base::Architecture;
use ampoule_base::text::{excerpt, suggestion};

/// The name of a system call that at least one supported architecture has.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Syscall(String);

/// A name that is no system call on the architectures that were asked about.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{}` is not an {} system call{}", excerpt(name), self.architectures(), self.advice())]
#[non_exhaustive]
pub struct UnknownSyscall {
    /// The name as it was written.
    pub name: String,
    /// The architectures that lack it.
    pub searched: Vec<Architecture>,
}

impl Syscall {
    /// Returns the call's name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the call that has `number` on `architecture`.
    pub fn from_number(architecture: Architecture, number: u32) -> Option<Self> {
        let mut calls = architecture.syscalls().into_iter();
        calls.find(|(_, known)| *known == number).map(|(name, _)| Self(name.into()))
    }

    /// Returns this call's number on `architecture`.
    pub fn number_on(&self, architecture: Architecture) -> Result<u32, UnknownSyscall> {
        let unknown = || UnknownSyscall { name: self.0.clone(), searched: vec![architecture] };
        architecture.syscall_number(&self.0).ok_or_else(unknown)
    }
}

impl UnknownSyscall {
    fn architectures(&self) -> String {
        self.searched.iter().map(Architecture::to_string).collect::<Vec<_>>().join(" or ")
    }

    fn advice(&self) -> String {
        let calls = self.searched.iter().flat_map(|architecture| architecture.syscalls());
        suggestion(&self.name, calls.map(|(name, _)| name))
    }
}

impl FromStr for Syscall {
    type Err = UnknownSyscall;

    fn from_str(text: &str) -> Result<Self, UnknownSyscall> {
        let name = text.trim();
        if Architecture::ALL.iter().any(|architecture| architecture.syscall_number(name).is_some())
        {
            return Ok(Self(name.into()));
        }
        // Every other architecture's calls are among these.
        Err(UnknownSyscall { name: text.into(), searched: vec![Architecture::X86_64] })
    }
}

impl fmt::Display for Syscall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

ampoule_base::serde_as_text!(Syscall);
