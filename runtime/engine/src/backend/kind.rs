//! A handle on one back end, through which other code asks what it can do.

use std::fmt;
use std::path::PathBuf;

use ampoule_admission::manifest::{Isolation, Platform};
use ampoule_admission::policy::VmmDigests;
use ampoule_base::Architecture;
use ampoule_jail::Program;
use serde::{Serialize, Serializer};

use super::ALL;
use super::Accel;
use super::description::Description;
use crate::error::{RequestError, RunError};

/// One of the back ends that this build has. It prints and serialises as its name.
#[derive(Clone, Copy)]
pub struct BackendKind(pub(crate) &'static Description);

impl BackendKind {
    /// Lists every back end.
    pub fn all() -> impl Iterator<Item = Self> {
        ALL.iter().copied().map(Self)
    }

    /// Returns the back end that `--backend` calls `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|backend| backend.name() == name)
    }

    /// Returns the name that `--backend`, reports and the call log use.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// Returns how strongly it isolates a tool.
    pub fn isolation(self) -> Isolation {
        self.0.isolation
    }

    /// Returns whether it can run a guest's code with `accel`.
    pub fn supports(self, accel: Accel) -> bool {
        self.0.accels.contains(&accel)
    }

    /// Returns whether it runs images of `platform`.
    pub fn runs(self, platform: Platform) -> bool {
        (self.0.runs)(platform)
    }

    /// Says what it lacks compared with a microVM, if anything.
    pub fn weakness(self) -> Option<&'static str> {
        self.0.weakness
    }

    /// Returns whether it starts a program in the jail, as opposed to running in this process.
    pub fn has_program(self) -> bool {
        self.0.locate.is_some()
    }

    /// Finds the program that it starts for a guest of `architecture`.
    pub fn locate(self, architecture: Architecture) -> Result<PathBuf, RunError> {
        let locate = self.0.locate.ok_or(RequestError::NoProgram { backend: self.0.title })?;
        Ok(locate(architecture)?)
    }

    /// Finds and opens that program, with the sidecars that it starts. With `pins`, each is used only
    /// while its digest is one of them.
    pub fn open_program(
        self,
        architecture: Architecture,
        pins: Option<&VmmDigests>,
    ) -> Result<Program, RunError> {
        let path = self.locate(architecture)?;
        let mut program = Program::open(&path, pins.map(VmmDigests::to_set))?;
        for sidecar in (self.0.sidecars)(&path) {
            program = program.with_sidecar(&sidecar)?;
        }
        Ok(program)
    }
}

impl PartialEq for BackendKind {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for BackendKind {}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for BackendKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
