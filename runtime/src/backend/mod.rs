//! Back ends turn a [`VerifiedImage`] into a running machine with one channel.

mod firecracker;
mod gvisor;
mod handshake;
mod log;
mod machine;
mod qemu;
mod vmm;
#[cfg_attr(not(feature = "wasm"), path = "no_wasm.rs")]
pub(crate) mod wasm;
mod watch;

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ampoule_attestations::archive::Member;
use ampoule_attestations::manifest::{Boot, Limits};
use ampoule_attestations::{Span, VerifiedImage};
use rustix::fs::Access;
use serde::Serialize;

pub(crate) use self::handshake::{output_room, start_frame};
pub(crate) use self::machine::{Machine, Sandbox};
use crate::jail::{Program, SharedFolder};
use crate::snapshot::{Recording, Snapshot};
use crate::{Cancellation, RunError};

pub(crate) const KVM_DEVICE: &str = "/dev/kvm";

/// The machine that is wanted, and how long the caller will wait for it.
pub(crate) struct Order<'a> {
    pub image: &'a VerifiedImage,
    pub limits: &'a Limits,
    pub shares: &'a [SharedFolder],
    pub boot_timeout: Option<Span>,
    pub cancellation: &'a Cancellation,
}

impl<'a> Order<'a> {
    fn kernel(&self) -> Result<(&'a Member, &'a Boot), RunError> {
        let kernel = self.image.kernel().zip(self.image.manifest().boot.as_ref());
        kernel.ok_or_else(|| RunError::Boot("the image has no kernel".into()))
    }
}

/// Runs Linux images.
pub(crate) trait Backend {
    fn boot(&self, order: &Order<'_>) -> Result<Machine, RunError>;

    fn as_restorable(&self) -> Option<&dyn Restorable> {
        None
    }

    fn as_rooted(&self) -> Option<&dyn Rooted> {
        None
    }
}

/// A back end that needs only the image's root, and not its kernel.
pub(crate) trait Rooted {
    fn boot_on(&self, initrd: &[u8], order: &Order<'_>) -> Result<Machine, RunError>;
}

/// A back end that has snapshots.
pub(crate) trait Restorable {
    /// Boots a machine, saves it, and destroys it.
    fn record(&self, order: &Order<'_>) -> Result<Recording, RunError>;

    fn restore(&self, order: &Order<'_>, snapshot: &Snapshot) -> Result<Machine, RunError>;

    /// Text that differs whenever a snapshot's machine would.
    fn describe(&self, order: &Order<'_>) -> Result<String, RunError>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum BackendKind {
    Firecracker,
    Qemu,
    Gvisor,
    Wasm,
}

impl BackendKind {
    /// The path of its VMM.
    pub fn locate(self) -> Result<PathBuf, RunError> {
        match self {
            Self::Firecracker => firecracker::locate(),
            Self::Qemu => qemu::locate(),
            Self::Gvisor => gvisor::locate(),
            Self::Wasm => Err(RunError::Request("WebAssembly needs no other program".into())),
        }
    }

    pub(crate) fn with(self, program: Arc<Program>, accel: Accel) -> Box<dyn Backend> {
        match self {
            Self::Firecracker => Box::new(firecracker::Firecracker(program)),
            Self::Gvisor => Box::new(gvisor::Gvisor(program)),
            Self::Qemu => Box::new(qemu::Qemu { program, accel }),
            Self::Wasm => unreachable!("it has no program"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Accel {
    /// Hardware virtualisation
    Kvm,
    /// Emulation, which is not a security boundary
    Tcg,
    /// There is no virtual machine.
    #[value(skip)]
    None,
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Firecracker => "firecracker",
            Self::Qemu => "qemu",
            Self::Gvisor => "gvisor",
            Self::Wasm => "wasm",
        })
    }
}

/// Opening the device does not prove that it can run a guest; only a boot does.
pub fn open_kvm() -> Result<File, RunError> {
    File::options().read(true).write(true).open(KVM_DEVICE).map_err(|error| {
        RunError::Kvm(match error.kind() {
            std::io::ErrorKind::NotFound => format!("there is no {KVM_DEVICE}"),
            std::io::ErrorKind::PermissionDenied => {
                format!("you may not open {KVM_DEVICE}; join the `kvm` group and log in again")
            }
            _ => format!("cannot open {KVM_DEVICE}: {error}"),
        })
    })
}

/// The program that `variable` names, or else `name` on `PATH`.
fn find_program(variable: &str, name: &str) -> Option<PathBuf> {
    let path = match std::env::var_os(variable).filter(|path| !path.is_empty()) {
        Some(path) => Some(PathBuf::from(path)).filter(|path| is_runnable(path)),
        None => find_on_path(name),
    };
    path?.canonicalize().ok()
}

/// Skips relative entries, which would run whatever is in the caller's working directory.
pub fn find_on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or("/usr/bin".into()))
        .map(|folder| folder.join(name))
        .find(|path| path.is_absolute() && is_runnable(path))
}

fn is_runnable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}
