//! The back ends that can run a call, and the ways to run a guest's code.

use std::fmt;
use std::fs::File;
use std::path::PathBuf;

use ampoule_engine as engine;
pub use ampoule_engine::find_on_path;
use serde::Serialize;

use super::error::RunError;

/// A kind of sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum BackendKind {
    /// A microVM under Firecracker.
    Firecracker,
    /// A microVM under QEMU.
    Qemu,
    /// gVisor's kernel in user space.
    Gvisor,
    /// WebAssembly in Wasmtime.
    Wasm,
    /// A back end that was added after the first release. It can be reported, and not asked for.
    #[value(skip)]
    Other,
}

/// How a guest's code is run.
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

impl BackendKind {
    /// Finds the program that the back end starts.
    pub fn locate(self) -> Result<PathBuf, RunError> {
        Ok(self.to_current()?.locate(engine::host_architecture()?)?)
    }

    pub(super) fn to_current(self) -> Result<engine::BackendKind, RunError> {
        let unnamed = || RunError::Request("name that back end through `ampoule::engine`".into());
        engine::BackendKind::named(&self.to_string()).ok_or_else(unnamed)
    }
}

impl From<engine::BackendKind> for BackendKind {
    fn from(backend: engine::BackendKind) -> Self {
        clap::ValueEnum::from_str(backend.name(), false).unwrap_or(Self::Other)
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl From<engine::Accel> for Accel {
    fn from(accel: engine::Accel) -> Self {
        match accel {
            engine::Accel::Kvm => Self::Kvm,
            engine::Accel::Tcg => Self::Tcg,
            // Anything newer is reported as promising no virtual machine at all.
            _ => Self::None,
        }
    }
}

impl From<Accel> for engine::Accel {
    fn from(view: Accel) -> Self {
        match view {
            Accel::Kvm => Self::Kvm,
            Accel::Tcg => Self::Tcg,
            Accel::None => Self::None,
        }
    }
}

/// Opens `/dev/kvm`. That does not prove that it can run a guest; only a boot does.
pub fn open_kvm() -> Result<File, RunError> {
    Ok(engine::open_kvm()?)
}
