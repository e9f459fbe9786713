//! Processor architectures, and the names that other programs give them.

use std::{env, fmt};

/// A processor architecture that Ampoule builds for and runs on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Architecture {
    /// 64-bit x86, also known as amd64.
    X86_64,
    /// 64-bit Arm, also known as arm64.
    Aarch64,
}

/// The names and system calls of one architecture. A new architecture needs a variant of
/// [`Architecture`] and one of these.
struct Properties {
    name: &'static str,
    debian_name: &'static str,
    display_name: &'static str,
    /// Lists the name and the number of each of Linux's system calls.
    syscalls: fn() -> Vec<(&'static str, u32)>,
    syscall_number: fn(&str) -> Option<u32>,
}

const X86_64: Properties = {
    use syscalls::x86_64::Sysno;
    Properties {
        name: "x86_64",
        debian_name: "amd64",
        display_name: "x86-64",
        // `Sysno::iter` leaves out the last call.
        syscalls: || {
            let calls = (0..=Sysno::last().id() as usize).filter_map(Sysno::new);
            calls.map(|call| (call.name(), call.id() as u32)).collect()
        },
        syscall_number: |name| name.parse().ok().map(|call: Sysno| call.id() as u32),
    }
};

const AARCH64: Properties = {
    use syscalls::aarch64::Sysno;
    /// Returns the call's name as x86-64 has it. The crate's table has another name for one call, and
    /// also lists those that only 32-bit processors have.
    fn name_of(call: Sysno) -> Option<&'static str> {
        let name = if call == Sysno::fstatat { "newfstatat" } else { call.name() };
        (X86_64.syscall_number)(name).map(|_| name)
    }
    Properties {
        name: "aarch64",
        debian_name: "arm64",
        display_name: "arm64",
        syscalls: || {
            let calls = (0..=Sysno::last().id() as usize).filter_map(Sysno::new);
            calls.filter_map(|call| Some((name_of(call)?, call.id() as u32))).collect()
        },
        syscall_number: |name| {
            let call = if name == "newfstatat" { Sysno::fstatat } else { name.parse().ok()? };
            (name_of(call) == Some(name)).then_some(call.id() as u32)
        },
    }
};

impl Architecture {
    /// Every supported architecture.
    pub const ALL: &[Self] = &[Self::X86_64, Self::Aarch64];

    fn properties(self) -> &'static Properties {
        match self {
            Self::X86_64 => &X86_64,
            Self::Aarch64 => &AARCH64,
        }
    }

    /// Returns the architecture that this program was compiled for, if Ampoule supports it.
    pub fn of_host() -> Option<Self> {
        Self::ALL.iter().copied().find(|architecture| architecture.name() == env::consts::ARCH)
    }

    /// Returns the name that Linux, QEMU and target triples use, such as `x86_64`.
    pub fn name(self) -> &'static str {
        self.properties().name
    }

    /// Returns the name that Debian, OCI and an image's manifest use, such as `amd64`.
    pub fn debian_name(self) -> &'static str {
        self.properties().debian_name
    }

    /// Returns the triple that names Debian's library folders, such as `x86_64-linux-gnu`.
    pub fn multiarch_triple(self) -> String {
        format!("{}-linux-gnu", self.name())
    }

    /// Returns the name and the number of each system call that Linux has on this architecture.
    pub fn syscalls(self) -> Vec<(&'static str, u32)> {
        (self.properties().syscalls)()
    }

    /// Returns the number of the system call `name`, if this architecture has such a call.
    pub fn syscall_number(self, name: &str) -> Option<u32> {
        (self.properties().syscall_number)(name)
    }
}

/// Writes the name that people use, such as `x86-64`.
impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.properties().display_name)
    }
}
