//! Why a manifest is refused.

use ampoule_base::error::Escaped;

use super::syscall::UnknownSyscall;

/// A manifest that cannot be read, or that describes something impossible.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ManifestError {
    /// It is not JSON of a manifest's shape.
    #[error("{source}")]
    Malformed {
        /// The JSON reader's error.
        source: Escaped,
    },
    /// It is in a format that this release does not read.
    #[error("this release reads formats up to {newest}, not {found}; upgrade Ampoule")]
    UnknownFormat {
        /// The format that the manifest states.
        found: u32,
        /// The newest format that this release reads.
        newest: u32,
    },
    /// The kernel's command line holds a control character or is not ASCII.
    #[error("the kernel command line is not printable ASCII")]
    UnprintableCommandLine,
    /// `boot` is missing from a Linux image, present in another, or for another architecture.
    #[error("a Linux image needs `boot` with its architecture's method, and no other has it")]
    MisplacedBoot,
    /// The isolation is one that the platform cannot run in.
    #[error("the isolation `wasm` is for the platform wasi/p1, which has no other")]
    MismatchedIsolation,
    /// A WebAssembly image asks for something that only a Linux guest has.
    #[error("WebAssembly has no `syscalls`, `egress`, `shares`, `grants` or `workdir`")]
    LinuxOnlyCapability,
    /// It asks for something that its guest's protocol has no frame for.
    #[error("a root disk, a working directory, grants, variables and MCP need guest protocol 4")]
    ProtocolTooOld,
    /// It allows a system call that its architecture lacks.
    #[error(transparent)]
    Syscall(#[from] UnknownSyscall),
    /// The tool's program, environment, warm-up call or MCP listing is unusable.
    #[error("{reason}")]
    Tool {
        /// What `Tool::check` found.
        reason: String,
    },
    /// No guest could run within the limits.
    #[error("{reason}")]
    Limits {
        /// What `Limits::check` found.
        reason: String,
    },
}
