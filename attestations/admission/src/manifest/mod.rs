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

/// What this release writes. It reads every earlier format too, each being a subset of the next.
pub const FORMAT: u32 = 3;
/// The least memory in which a guest boots and starts a tool.
pub const MINIMUM_MEMORY: Size = Size::mib(48);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Manifest {
    pub format: u32,
    /// The version of the frames that the guest speaks.
    pub protocol: u32,
    pub platform: Platform,
    pub tool: Tool,
    /// Present exactly if the platform has a kernel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<Boot>,
    pub capabilities: Capabilities,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub name: ToolName,
    pub version: Version,
    /// Counts changes to the recipe within one upstream version.
    pub revision: u32,
    pub description: String,
    /// An absolute path in the initrd.
    pub program: String,
    pub environment: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warm_up: Option<WarmUp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// What a model is told about calling the tool. It steers the model, so it is signed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Usage {
    pub args: String,
    /// Absent for a tool that has no use for stdin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// Each is a whole list of arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<Vec<String>>,
}

/// A fixed call that a pooled machine makes before it is offered, so that the real one runs warm.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WarmUp {
    pub args: Vec<String>,
    pub stdin: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Boot {
    pub method: BootMethod,
    pub command_line: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum BootMethod {
    /// PVH entry, MP tables, and virtio devices named on the command line; no ACPI.
    #[serde(rename = "pvh-mptable")]
    PvhMpTable,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Capabilities {
    pub syscalls: BTreeSet<Syscall>,
    pub limits: Limits,
    /// The hosts that a call may be allowed to reach. Empty means none.
    pub egress: Vec<EgressRule>,
    /// Whether a call may share host folders with the guest, which then has 9p.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares: bool,
    /// The weakest isolation that the tool may run in.
    pub isolation: Isolation,
}

/// Each is both the default and the ceiling: a caller can only lower it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// Wall-clock time, from the end of the boot.
    pub time: Span,
    /// The whole guest: kernel, tool and files.
    pub memory: Size,
    /// All input files together. Stdin is streamed, and does not count.
    pub input: Size,
    /// Stdout, stderr and output files together.
    pub output: Size,
    pub tmp: Size,
    /// Processes and threads at once.
    pub processes: u32,
}

/// Weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    Wasm,
    Gvisor,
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

    pub fn to_json(&self) -> Vec<u8> {
        ampoule_base::json::pretty(self)
    }
}

impl Tool {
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
