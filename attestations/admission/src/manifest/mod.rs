//! `manifest.json`: what an image is and the most that its tool may do. All of it is measured.

mod error;
mod platform;
mod syscall;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ampoule_base::error::Escaped;
use ampoule_base::text::{excerpt, is_deceptive};
use ampoule_base::{Architecture, Size, Span};
use serde::{Deserialize, Serialize};

pub use self::error::ManifestError;
pub use self::platform::Platform;
pub use self::syscall::{Syscall, UnknownSyscall};
use crate::egress::EgressRule;
use crate::{ToolName, Version};

/// The manifest format that this release writes. It reads every earlier format too, each being a
/// subset of the next.
pub const FORMAT: u32 = 3;
/// The least memory in which a guest boots and starts a tool.
pub const MINIMUM_MEMORY: Size = Size::mib(48);

/// What an image is, and the most that its tool may do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Manifest {
    /// The version of the manifest's format.
    pub format: u32,
    /// The version of the frames that the guest speaks.
    pub protocol: u32,
    /// What the image is built for.
    pub platform: Platform,
    /// The program that a call runs.
    pub tool: Tool,
    /// How to start the kernel. It is present exactly if the platform has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<Boot>,
    /// The most that the tool may do.
    pub capabilities: Capabilities,
}

/// The program that an image runs, and how it is started.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    /// The name by which the tool is stored and called.
    pub name: ToolName,
    /// The tool's upstream version.
    pub version: Version,
    /// A number that counts changes to the recipe within one upstream version.
    pub revision: u32,
    /// A short account of what the tool does.
    pub description: String,
    /// The program's absolute path in the initrd.
    pub program: String,
    /// The environment variables that the program starts with.
    pub environment: BTreeMap<String, String>,
    /// The call that warms a pooled sandbox up, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warm_up: Option<WarmUp>,
    /// What a model is told about calling the tool, if anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// What a model is told about calling the tool. It steers the model, so it is signed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Usage {
    /// A description of the tool's arguments.
    pub args: String,
    /// A description of what the tool reads from stdin. It is absent if the tool reads nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// Example calls, each a whole list of arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<Vec<String>>,
}

/// A fixed call that a pooled sandbox makes before it is offered, so that the real one runs warm.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WarmUp {
    /// The call's arguments.
    pub args: Vec<String>,
    /// The text that the call gets on stdin.
    pub stdin: String,
}

/// How to start an image's kernel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Boot {
    /// How the VMM enters the kernel and describes the machine to it.
    pub method: BootMethod,
    /// The kernel's command line.
    pub command_line: String,
}

/// How a VMM enters a kernel and describes the machine to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum BootMethod {
    /// The VMM uses the PVH entry and MP tables, and the command line names the virtio devices.
    /// There is no ACPI.
    #[serde(rename = "pvh-mptable")]
    PvhMpTable,
}

/// The most that a tool may do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Capabilities {
    /// The system calls that the tool may make.
    pub syscalls: BTreeSet<Syscall>,
    /// The most time, memory and space that a call may have.
    pub limits: Limits,
    /// The hosts that a call may be allowed to reach. An empty list allows none.
    pub egress: Vec<EgressRule>,
    /// Whether a call may share host folders with the guest, which then has 9p.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares: bool,
    /// The weakest isolation that the tool may run in.
    pub isolation: Isolation,
}

/// The resources that one call may use. Each limit is both the default and the ceiling, so a caller
/// can only lower it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// The wall-clock time, from the end of the boot.
    pub time: Span,
    /// The memory of the whole guest: its kernel, its tool and its files.
    pub memory: Size,
    /// The size of all input files together. Stdin is streamed, and does not count.
    pub input: Size,
    /// The size of stdout, stderr and the output files together.
    pub output: Size,
    /// The size of the guest's `/tmp`.
    pub tmp: Size,
    /// The number of processes and threads at once.
    pub processes: u32,
}

/// What separates a tool from the host. The variants go from the weakest to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    /// The tool runs in a WebAssembly runtime.
    Wasm,
    /// The tool runs on gVisor's kernel in user space.
    Gvisor,
    /// The tool runs in a virtual machine with a kernel of its own.
    Microvm,
}

impl Manifest {
    /// Makes a manifest in this release's format, with no `boot`.
    pub fn new(protocol: u32, platform: Platform, tool: Tool, capabilities: Capabilities) -> Self {
        Self { format: FORMAT, protocol, platform, tool, boot: None, capabilities }
    }

    /// Reads a manifest of this format or an earlier one, and checks that it makes sense.
    pub fn from_json(bytes: &[u8]) -> Result<Self, ManifestError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let malformed = |error| ManifestError::Malformed { source: Escaped::new(error) };
        let Versioned { format } = serde_json::from_slice(bytes).map_err(malformed)?;
        if !(1..=FORMAT).contains(&format) {
            return Err(ManifestError::UnknownFormat { found: format, newest: FORMAT });
        }
        let manifest: Self = serde_json::from_slice(bytes).map_err(malformed)?;
        let is_printable =
            |boot: &Boot| boot.command_line.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        if !manifest.boot.iter().all(is_printable) {
            return Err(ManifestError::UnprintableCommandLine);
        }
        if manifest.boot.is_some() != manifest.platform.is_linux() {
            return Err(ManifestError::MisplacedBoot);
        }
        manifest.capabilities.check(manifest.platform)?;
        manifest.tool.check().map_err(|reason| ManifestError::Tool { reason })?;
        Ok(manifest)
    }

    /// Writes the manifest as an image holds it.
    pub fn to_json(&self) -> Vec<u8> {
        ampoule_base::json::pretty(self)
    }
}

impl Tool {
    /// Checks that the program, the warm-up call and the environment could be passed to `execve`.
    pub fn check(&self) -> Result<(), String> {
        if !self.program.starts_with('/') || self.program.contains(is_deceptive) {
            return Err(format!(
                "the program `{}` is not an absolute path",
                excerpt(&self.program)
            ));
        }
        if self.warm_up.iter().flat_map(|call| &call.args).any(|text| text.contains('\0')) {
            return Err("an argument of the warm-up call holds a NUL".into());
        }
        let malformed = |(name, value): &(&String, &String)| {
            name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
        };
        match self.environment.iter().find(malformed) {
            Some((name, _)) => Err(format!("`{}` cannot be set in an environment", excerpt(name))),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} (revision {})", self.name, self.version, self.revision)
    }
}

impl Boot {
    /// Describes a kernel that starts by `method` with `command_line`.
    pub fn new(method: BootMethod, command_line: String) -> Self {
        Self { method, command_line }
    }
}

impl Capabilities {
    /// Makes capabilities that allow no system call, no host and no share.
    pub fn new(limits: Limits, isolation: Isolation) -> Self {
        Self { syscalls: BTreeSet::new(), limits, egress: Vec::new(), shares: false, isolation }
    }

    /// Checks that a tool on `platform` could have these capabilities.
    pub fn check(&self, platform: Platform) -> Result<(), ManifestError> {
        let is_wasm = platform == Platform::WasiP1;
        if is_wasm != (self.isolation == Isolation::Wasm) {
            return Err(ManifestError::MismatchedIsolation);
        }
        if is_wasm && (self.shares || !self.egress.is_empty() || !self.syscalls.is_empty()) {
            return Err(ManifestError::LinuxOnlyCapability);
        }
        platform
            .architecture()
            .map(|architecture| self.syscall_numbers(architecture))
            .transpose()?;
        self.limits.check().map_err(|reason| ManifestError::Limits { reason })
    }

    /// Returns the numbers that the allowed system calls have on `architecture`.
    pub fn syscall_numbers(&self, architecture: Architecture) -> Result<Vec<u32>, UnknownSyscall> {
        self.syscalls.iter().map(|call| call.number_on(architecture)).collect()
    }
}

impl Limits {
    /// Checks that a guest could start a tool within these limits.
    pub fn check(&self) -> Result<(), String> {
        if self.memory < MINIMUM_MEMORY {
            return Err(format!("a guest needs at least {MINIMUM_MEMORY} of memory"));
        }
        if self.processes == 0 {
            return Err("a tool needs at least one process".into());
        }
        Ok(())
    }
}
