//! `manifest.json` as far as its third format: what an image is, and the most that its tool may do.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use ampoule_admission::archive::ArchiveFault;
use ampoule_admission::egress::EgressRule;
use ampoule_admission::manifest as current;
pub use ampoule_admission::manifest::{Isolation, Limits, MINIMUM_MEMORY, Tool, Usage, WarmUp};
use ampoule_base::text::excerpt;
use ampoule_base::{Architecture, json};
use serde::{Deserialize, Serialize};

/// The newest format that a [`Manifest`] can describe in full.
pub const FORMAT: u32 = 3;

/// What an image is, and the most that its tool may do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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

/// What an image is built for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Platform {
    /// Linux on x86-64.
    #[serde(rename = "linux/amd64")]
    LinuxAmd64,
    /// WebAssembly with WASI preview 1.
    #[serde(rename = "wasi/p1")]
    WasiP1,
}

/// How to start an image's kernel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Boot {
    /// How the VMM enters the kernel and describes the machine to it.
    pub method: BootMethod,
    /// The kernel's command line.
    pub command_line: String,
}

/// How a VMM enters a kernel and describes the machine to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum BootMethod {
    /// PVH entry, MP tables, and virtio devices that the command line names. There is no ACPI.
    #[serde(rename = "pvh-mptable")]
    PvhMpTable,
}

/// The most that a tool may do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Capabilities {
    /// The system calls that the tool may make.
    pub syscalls: BTreeSet<Syscall>,
    /// The most time, memory and space that a call may have.
    pub limits: Limits,
    /// The hosts that a call may be allowed to reach. An empty list allows none.
    pub egress: Vec<EgressRule>,
    /// Whether a call may share host folders with the guest.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares: bool,
    /// The weakest isolation that the tool may run in.
    pub isolation: Isolation,
}

/// An x86-64 system call, written and ordered by name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Syscall {
    call: current::Syscall,
    number: u32,
}

impl Manifest {
    /// Reads a manifest, and checks that it makes sense and that this type can describe it.
    pub fn from_json(bytes: &[u8]) -> Result<Self, String> {
        view_of(&current::Manifest::from_json(bytes).map_err(|error| error.to_string())?)
    }

    /// Writes the manifest as an image holds it.
    pub fn to_json(&self) -> Vec<u8> {
        json::pretty(self)
    }
}

fn view_of(manifest: &current::Manifest) -> Result<Manifest, String> {
    // A program of the first release can call an image of format 4, and its policy judges all of
    // that image. This type shows what is left: the whole list of system calls, and every limit.
    let mut known = manifest.clone();
    known.start = current::Start::default();
    known.preparation = None;
    known.boot.iter_mut().for_each(|boot| boot.root_disk = false);
    known.capabilities.unavailable_syscalls.clear();
    known.capabilities.profile = None;
    known.capabilities.grants.clear();
    known.capabilities.variables.clear();
    let mut view = describe(&known)?;
    // JSON is written in whole milliseconds, but a manifest's time limit can be finer.
    view.capabilities.limits = manifest.capabilities.limits;
    Ok(view)
}

/// Reads a manifest as the released type. It goes through JSON, so that any field or variant which
/// is added later fails here until someone has decided what a view does with it.
fn describe(manifest: &impl Serialize) -> Result<Manifest, String> {
    serde_json::to_value(manifest).and_then(Manifest::deserialize).map_err(|error| {
        let cause = excerpt(error.to_string());
        format!("this program's API cannot describe it ({cause}); use `ampoule::admission`")
    })
}

impl TryFrom<&current::Manifest> for Manifest {
    type Error = ArchiveFault;

    fn try_from(manifest: &current::Manifest) -> Result<Self, ArchiveFault> {
        view_of(manifest).map_err(ArchiveFault::Manifest)
    }
}

impl From<&Manifest> for current::Manifest {
    fn from(view: &Manifest) -> Self {
        let capabilities = (&view.capabilities).into();
        let mut manifest =
            Self::new(view.protocol, view.platform.into(), view.tool.clone(), capabilities);
        manifest.format = view.format;
        manifest.boot =
            view.boot.clone().map(|Boot { method: BootMethod::PvhMpTable, command_line }| {
                current::Boot::new(current::BootMethod::PvhMpTable, command_line)
            });
        manifest
    }
}

impl From<Platform> for current::Platform {
    fn from(view: Platform) -> Self {
        match view {
            Platform::LinuxAmd64 => Self::Linux(Architecture::X86_64),
            Platform::WasiP1 => Self::WasiP1,
        }
    }
}

impl Capabilities {
    /// Checks that a tool on `platform` could have these capabilities.
    pub fn check(&self, platform: Platform) -> Result<(), String> {
        current::Capabilities::from(self).check(platform.into()).map_err(|error| error.to_string())
    }
}

impl From<&Capabilities> for current::Capabilities {
    fn from(view: &Capabilities) -> Self {
        let mut capabilities = Self::new(view.limits, view.isolation);
        capabilities.syscalls = view.syscalls.iter().map(|syscall| syscall.call.clone()).collect();
        capabilities.egress = view.egress.clone();
        capabilities.shares = view.shares;
        capabilities
    }
}

impl Syscall {
    /// Returns the call that has `number` on x86-64.
    pub fn from_number(number: u32) -> Option<Self> {
        current::Syscall::from_number(Architecture::X86_64, number)
            .map(|call| Self { call, number })
    }

    /// Returns the call's number on x86-64.
    pub fn number(&self) -> u32 {
        self.number
    }
}

impl FromStr for Syscall {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let numbered = |call: current::Syscall| {
            Ok(Self { number: call.number_on(Architecture::X86_64)?, call })
        };
        name.parse().and_then(numbered).map_err(|error| error.to_string())
    }
}

impl fmt::Display for Syscall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.call.fmt(f)
    }
}

ampoule_base::serde_as_text!(Syscall);

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const MANIFEST: &str = include_str!("../tests/fixtures/manifest.json");

    #[test]
    fn a_manifest_is_the_same_through_either_type() {
        let manifest = current::Manifest::from_json(MANIFEST.as_bytes()).unwrap();
        let view = Manifest::try_from(&manifest).unwrap();
        assert_eq!(view.to_json(), manifest.to_json());
        assert_eq!(current::Manifest::from(&view), manifest);
    }

    #[test]
    fn a_field_or_a_variant_that_the_view_lacks_is_refused() {
        for (parent, name, value) in [
            ("", "platform", json!("linux/arm64")),
            ("", "added", json!(true)),
            ("/boot", "method", json!("acpi")),
            ("/boot", "added", json!(true)),
            ("/capabilities", "added", json!(true)),
        ] {
            let mut later: Value = serde_json::from_str(MANIFEST).unwrap();
            later.pointer_mut(parent).unwrap()[name] = value;
            assert!(
                describe(&later).unwrap_err().contains("cannot describe it"),
                "{parent}/{name}"
            );
        }
    }
}
