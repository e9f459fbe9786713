//! The jail in which a VMM runs.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use ampoule_admission::manifest::Isolation;
use ampoule_admission::policy::VmmDigests;
use ampoule_base::Digest;
use ampoule_engine as engine;
pub use ampoule_jail::{delegated_cgroup, stays_root_for_kvm};

use super::error::RunError;

/// A VMM's executable, held open so that what was examined is what runs.
#[derive(Debug)]
pub struct Program(ampoule_jail::Program);

impl Program {
    /// Opens the program at `path`. With `pins`, it starts only while its digest is one of them.
    pub fn open(path: &Path, pins: Option<VmmDigests>) -> Result<Self, RunError> {
        let program = ampoule_jail::Program::open(path, pins.as_ref().map(VmmDigests::to_set));
        Ok(Self(program.map_err(engine::RunError::from)?))
    }

    /// Returns the path that was opened.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Returns the digest of the open file, as it is now.
    pub fn digest(&self) -> io::Result<Digest> {
        self.0.digest()
    }

    /// Returns the files that the program needs in order to start.
    pub fn libraries(&self) -> io::Result<&[PathBuf]> {
        self.0.libraries()
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Starts `program` in the jail with only `--version`, and returns the line that gives it.
pub fn version_of(program: &Program) -> Result<String, RunError> {
    Ok(engine::version_in_jail(&program.0, engine::host_architecture()?, Isolation::Microvm)?)
}
