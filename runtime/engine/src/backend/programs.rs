//! Finds the programs that back ends start, and keeps them open.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ampoule_admission::policy::VmmDigests;
use ampoule_base::{Architecture, lock};
use ampoule_jail::Program;
use rustix::fs::Access;

use super::BackendKind;
use crate::error::{RunError, Unavailable};

/// One back end's program for each architecture of guest, held open until an upgrade replaces its
/// file.
#[derive(Default)]
pub(crate) struct ProgramCache(Mutex<BTreeMap<Architecture, Arc<Program>>>);

impl ProgramCache {
    /// Returns the open program of `backend`, and opens it first if it is out of date.
    pub fn open(
        &self,
        backend: BackendKind,
        architecture: Architecture,
        pins: Option<&VmmDigests>,
    ) -> Result<Arc<Program>, RunError> {
        let mut cached = lock(&self.0);
        // An upgrade may add a sidecar after it has replaced the program.
        let is_current = |program: &&Arc<Program>| {
            let opened = program.sidecars().map(|(_, sidecar)| sidecar.path());
            program.is_current() && opened.eq((backend.0.sidecars)(program.path()))
        };
        if let Some(program) = cached.get(&architecture).filter(is_current) {
            return Ok(program.clone());
        }
        let program = Arc::new(backend.open_program(architecture, pins)?);
        cached.insert(architecture, program.clone());
        Ok(program)
    }
}

/// Returns the program that `variable` names, or else `name` on `PATH`.
pub(super) fn find_program(
    variable: &'static str,
    name: &str,
    remedy: &str,
) -> Result<PathBuf, Unavailable> {
    let path = match env::var_os(variable).filter(|path| !path.is_empty()) {
        Some(path) => Some(PathBuf::from(path)).filter(|path| is_runnable(path)),
        None => find_on_path(name),
    };
    let missing = || Unavailable::Program { name: name.into(), variable, remedy: remedy.into() };
    path.and_then(|path| path.canonicalize().ok()).ok_or_else(missing)
}

/// Finds the program `name` on `PATH`. It skips relative entries, which would run whatever is in
/// the caller's working directory.
pub fn find_on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or("/usr/bin".into()))
        .map(|folder| folder.join(name))
        .find(|path| path.is_absolute() && is_runnable(path))
}

pub(super) fn is_runnable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}
