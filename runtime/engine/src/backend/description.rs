//! What the rest of the engine may know of a back end.

use std::path::{Path, PathBuf};

use ampoule_admission::manifest::{Isolation, Platform};
use ampoule_base::Architecture;

use super::traits::{Accel, Backend};
use crate::error::Unavailable;

/// The facts by which the launcher chooses a back end.
pub(crate) struct Description {
    /// The name in `--backend`, in reports and in the call log.
    pub name: &'static str,
    /// The name in a sentence.
    pub title: &'static str,
    /// How strongly it isolates a tool. The launcher compares this with the minimums in the
    /// manifest and in the policy.
    pub isolation: Isolation,
    /// The ways in which it can run a guest's code.
    pub accels: &'static [Accel],
    /// Whether it runs images of a platform. The launcher checks the architecture.
    pub runs: fn(Platform) -> bool,
    /// The oldest guest protocol that works in it.
    pub oldest_protocol: u32,
    /// Whether it can mount a host folder.
    pub has_shares: bool,
    /// Whether it is normal for a host to lack it. A call that then runs elsewhere gets no warning.
    pub is_optional: bool,
    /// Finds the program that it starts in the jail, if it has one. The policy can pin that.
    pub locate: Option<Locate>,
    /// Lists the programs that the one at a path starts in turn, in the order of their names.
    pub sidecars: fn(&Path) -> Vec<PathBuf>,
    /// What `ampoule doctor` says that it lacks, compared with a microVM.
    pub weakness: Option<&'static str>,
    /// Makes the state that one launcher keeps for it.
    pub create: fn() -> Box<dyn Backend>,
}

/// A function that finds a back end's program for a guest of the given architecture.
pub(crate) type Locate = fn(Architecture) -> Result<PathBuf, Unavailable>;
