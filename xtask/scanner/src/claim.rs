//! What one record claims about one component, in the same form for every kind of record.

use std::collections::BTreeSet;

use ampoule_admission::{AdvisoryId, Severity};

/// A record's claim that a flaw applies to a component's version, or may.
#[derive(Debug, Clone)]
pub struct Claim {
    pub names: Names,
    pub title: String,
    pub severity: Option<Severity>,
    pub applies: Applies,
    /// Whether the record is Debian's, whose fix is the one that a Debian package can be updated to.
    pub is_debian: bool,
}

/// What a record is called, and which flaws it is about.
#[derive(Debug, Clone)]
pub struct Names {
    pub id: AdvisoryId,
    /// The names of other records about the same flaw.
    pub aliases: BTreeSet<AdvisoryId>,
    /// The CVEs that it is about. An update from a distribution may fix many.
    pub cves: BTreeSet<AdvisoryId>,
}

/// How a version falls in a record's ranges, when it is not clear of them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Applies {
    /// The version has the flaw, and this later one does not.
    FixedIn(String),
    /// The version has the flaw, and the record ends its range without naming a fix.
    UnnamedFix,
    /// The version has the flaw, and so does every later one.
    Unfixed,
    /// The record leaves that open, for this reason.
    Maybe(&'static str),
}

/// The reason for doubt about a record whose ranges cannot be read without a git repository.
pub const ONLY_COMMITS: &str = "the record gives commits, and no versions";

impl Applies {
    /// Describes a version that has the flaw. `has_an_end` says whether any affected range ends.
    pub fn certainly(fixed_in: Option<&str>, has_an_end: bool) -> Self {
        match fixed_in {
            Some(version) => Self::FixedIn(version.into()),
            None if has_an_end => Self::UnnamedFix,
            None => Self::Unfixed,
        }
    }

    /// Returns the most certain of several results, or `None` if there are none.
    pub fn most_certain(all: impl IntoIterator<Item = Self>) -> Option<Self> {
        all.into_iter().min_by_key(|applies| match applies {
            Self::FixedIn(_) => 0,
            Self::UnnamedFix => 1,
            Self::Unfixed => 2,
            Self::Maybe(_) => 3,
        })
    }
}
