//! Finds the programs that back ends start, and keeps them open.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ampoule_admission::policy::VmmDigests;
use ampoule_base::lock;
use ampoule_jail::Program;
use rustix::fs::Access;

use crate::error::{RunError, Unavailable};

/// One back end's program, held open until an upgrade replaces its file.
#[derive(Default)]
pub(crate) struct ProgramCache(Mutex<Option<Arc<Program>>>);

impl ProgramCache {
    /// Returns the open program. If there is none or it is out of date, opens the one that `locate`
    /// finds.
    pub fn open(
        &self,
        locate: impl FnOnce() -> Result<PathBuf, RunError>,
        pins: Option<&VmmDigests>,
    ) -> Result<Arc<Program>, RunError> {
        let mut cached = lock(&self.0);
        if let Some(program) = cached.as_ref().filter(|program| program.is_current()) {
            return Ok(program.clone());
        }
        let program = Program::open(&locate()?, pins.map(VmmDigests::to_set))?;
        Ok(cached.insert(Arc::new(program)).clone())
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

fn is_runnable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}
