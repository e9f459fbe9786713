//! `manifest.json`: what an image is and the most that its tool may do. All of it is measured.

mod error;
mod grant;
pub mod mcp;
mod platform;
mod preparation;
mod start;
mod syscall;
mod translation;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ampoule_base::error::Escaped;
use ampoule_base::text::{excerpt, is_deceptive};
use ampoule_base::{Architecture, Size, Span};
use serde::{Deserialize, Serialize};

pub use self::error::ManifestError;
pub use self::grant::Grant;
pub use self::mcp::McpServer;
pub use self::platform::Platform;
pub use self::preparation::{Preparation, Reseed};
pub use self::start::Start;
pub use self::syscall::{Syscall, UnknownSyscall};
pub use self::translation::{Condition, Translation};
use crate::egress::EgressRule;
use crate::{ToolName, Version};

/// The manifest format that this release writes. It reads every earlier format too, each being a
/// subset of the next.
pub const FORMAT: u32 = 4;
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
    /// What the program is started with, besides what the caller gives.
    #[serde(default, skip_serializing_if = "Start::is_empty")]
    pub start: Start,
    /// The work that the tool may do before its call arrives, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preparation: Option<Preparation>,
    /// How to start the kernel. It is present exactly if the platform has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<Boot>,
    /// The most that the tool may do.
    pub capabilities: Capabilities,
    /// What the tool offers and needs, if it is an MCP server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mcp: Option<McpServer>,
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
    /// The program's absolute path in the guest.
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
    /// Whether the tool's files are on a read-only disk, which is the image's member `root`. The
    /// initrd then holds only the guest's first process.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub root_disk: bool,
}

/// How a VMM enters a kernel and describes the machine to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum BootMethod {
    /// The VMM uses the PVH entry and MP tables, and the command line names the virtio devices.
    /// A kernel that has ACPI takes all that from ACPI instead, where the VMM offers it.
    #[serde(rename = "pvh-mptable")]
    PvhMpTable,
    /// The VMM loads an arm64 kernel's `Image`, and describes the machine with a device tree.
    #[serde(rename = "device-tree")]
    DeviceTree,
}

/// The most that a tool may do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Capabilities {
    /// The system calls that the tool may make.
    pub syscalls: BTreeSet<Syscall>,
    /// The system calls that fail with `ENOSYS`. Any call in neither list stops the tool.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unavailable_syscalls: BTreeSet<Syscall>,
    /// The name of the profile that `syscalls` started from. Only the list has any effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// The grants that the manifest states. [`Self::all_grants`] adds any that follow from a limit.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub grants: BTreeSet<Grant>,
    /// The names of the environment variables that a caller may set.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub variables: BTreeSet<String>,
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
        let start = Start::default();
        Self {
            format: FORMAT,
            protocol,
            platform,
            tool,
            start,
            preparation: None,
            boot: None,
            capabilities,
            mcp: None,
        }
    }

    /// Returns whether the tool's files are on a disk, and not in the initrd.
    pub fn has_root_disk(&self) -> bool {
        self.boot.as_ref().is_some_and(|boot| boot.root_disk)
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
        let method = manifest.platform.architecture().map(BootMethod::of);
        if manifest.boot.as_ref().map(|boot| boot.method) != method {
            return Err(ManifestError::MisplacedBoot);
        }
        manifest.capabilities.check(manifest.platform)?;
        manifest.tool.check().map_err(|reason| ManifestError::Tool { reason })?;
        manifest.start.check().map_err(|reason| ManifestError::Tool { reason })?;
        if let Some(server) = &manifest.mcp {
            manifest.check_server(server).map_err(|reason| ManifestError::Tool { reason })?;
        }
        if let Some(preparation) = &manifest.preparation {
            preparation.check(&manifest).map_err(|reason| ManifestError::Tool { reason })?;
        }
        let needs_protocol_4 = manifest.has_root_disk()
            || manifest.preparation.is_some()
            || manifest.mcp.is_some()
            || method == Some(BootMethod::DeviceTree)
            || manifest.start.workdir.is_some()
            || !manifest.capabilities.grants.is_empty()
            || !manifest.capabilities.variables.is_empty()
            || !manifest.capabilities.unavailable_syscalls.is_empty();
        if needs_protocol_4 && manifest.protocol < 4 {
            return Err(ManifestError::ProtocolTooOld);
        }
        if manifest.start.workdir.is_some() && !manifest.platform.is_linux() {
            return Err(ManifestError::LinuxOnlyCapability);
        }
        Ok(manifest)
    }

    fn check_server(&self, server: &McpServer) -> Result<(), String> {
        if !self.platform.is_linux() || self.tool.warm_up.is_some() {
            return Err("an MCP server is a Linux image, and has no warm-up call".into());
        }
        server.check(&self.tool.name)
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
        let malformed =
            |(name, value): &(&String, &String)| !is_variable_name(name) || value.contains('\0');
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

impl BootMethod {
    /// Returns the method by which a kernel for `architecture` starts.
    pub fn of(architecture: Architecture) -> Self {
        if architecture == Architecture::X86_64 { Self::PvhMpTable } else { Self::DeviceTree }
    }
}

impl Boot {
    /// Describes a kernel that starts by `method` with `command_line`.
    pub fn new(method: BootMethod, command_line: String) -> Self {
        Self { method, command_line, root_disk: false }
    }
}

impl Capabilities {
    /// Makes capabilities that allow no system call, no host and no share, and grant nothing.
    pub fn new(limits: Limits, isolation: Isolation) -> Self {
        Self {
            syscalls: BTreeSet::new(),
            unavailable_syscalls: BTreeSet::new(),
            profile: None,
            grants: BTreeSet::new(),
            variables: BTreeSet::new(),
            limits,
            egress: Vec::new(),
            shares: false,
            isolation,
        }
    }

    /// Returns all that the tool is granted. It is the limit on processes that allows subprocesses,
    /// so an image has that grant even if it is too old to state it.
    pub fn all_grants(&self) -> BTreeSet<Grant> {
        let has_subprocesses = self.limits.processes > 1 && self.isolation != Isolation::Wasm;
        self.grants.iter().copied().chain(has_subprocesses.then_some(Grant::Subprocesses)).collect()
    }

    /// Returns advice for a tool that failed, if it may try to start a thread and can never have one.
    pub fn thread_limit_hint(&self) -> Option<&'static str> {
        let may_try = self.syscalls.iter().any(|call| call.as_str() == "clone");
        (may_try && self.limits.processes == 1).then_some(
            "the tool's `processes` limit is 1, so it cannot start a thread; if it needs one, \
             add \"subprocesses\" to `grants` in its recipe",
        )
    }

    /// Checks that a tool on `platform` could have these capabilities.
    pub fn check(&self, platform: Platform) -> Result<(), ManifestError> {
        let is_wasm = platform == Platform::WasiP1;
        if is_wasm != (self.isolation == Isolation::Wasm) {
            return Err(ManifestError::MismatchedIsolation);
        }
        let needs_linux = self.shares
            || !self.egress.is_empty()
            || !self.grants.is_empty()
            || !self.syscalls.is_empty()
            || !self.unavailable_syscalls.is_empty();
        if is_wasm && needs_linux {
            return Err(ManifestError::LinuxOnlyCapability);
        }
        if let Some(architecture) = platform.architecture() {
            self.syscall_numbers(architecture)?;
            self.unavailable_syscall_numbers(architecture)?;
        }
        if let Some(name) = self.variables.iter().find(|name| !is_variable_name(name)) {
            let reason = format!("`{}` cannot be set in an environment", excerpt(name));
            return Err(ManifestError::Tool { reason });
        }
        self.limits.check().map_err(|reason| ManifestError::Limits { reason })
    }

    /// Returns the numbers that the allowed system calls have on `architecture`, without those that
    /// are translated there.
    pub fn syscall_numbers(&self, architecture: Architecture) -> Result<Vec<u32>, UnknownSyscall> {
        let own = self.syscalls.iter().filter(|call| call.translations_on(architecture).is_empty());
        own.map(|call| call.number_on(architecture)).collect()
    }

    /// Returns what stands in for the allowed system calls that `architecture` lacks.
    pub fn syscall_translations(&self, architecture: Architecture) -> Vec<Translation> {
        self.syscalls.iter().flat_map(|call| call.translations_on(architecture)).collect()
    }

    /// Returns the numbers that the unavailable system calls have on `architecture`.
    pub fn unavailable_syscall_numbers(
        &self,
        architecture: Architecture,
    ) -> Result<Vec<u32>, UnknownSyscall> {
        self.unavailable_syscalls.iter().map(|call| call.number_on(architecture)).collect()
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

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(['=', '\0'])
}
