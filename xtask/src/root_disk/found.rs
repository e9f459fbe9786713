//! What the builder learns about a root while it puts that together, for the SBOM and for the user.

use std::collections::{BTreeMap, BTreeSet};

use ampoule_base::Digest;
use ampoule_base::text::short_list;
use serde::{Deserialize, Serialize};

use crate::printer;

/// What a root holds, and what it does not.
#[derive(Default, Serialize, Deserialize)]
pub struct Found {
    /// The Debian packages that gave it a file.
    pub debian_packages: BTreeSet<String>,
    /// Its wheels and npm packages, and the packages that were recognised in a container image.
    pub packages: Vec<FoundPackage>,
    /// The name and the version of a container image's distribution.
    pub distribution: Option<(String, String)>,
    /// The programs and libraries that belong to no known package, each with its digest.
    pub unidentified: BTreeMap<String, Digest>,
    /// The paths that it did not get, by the reason.
    pub left_out: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Serialize, Deserialize)]
pub struct FoundPackage {
    pub purl: String,
    /// The digest of the pinned file that it came in.
    pub digest: Digest,
    /// An SPDX expression.
    pub license: Option<String>,
    /// The package's own description, in one line.
    pub summary: Option<String>,
}

impl Found {
    /// Tells the user what was left out, and what the SBOM cannot name.
    pub fn report(&self) {
        for (reason, paths) in &self.left_out {
            printer::status("Left out", format_args!("{reason}: {}", short_list(paths)));
        }
        if !self.unidentified.is_empty() {
            printer::note(format_args!(
                "warning: no package accounts for {}; the SBOM lists those by digest, and no scan covers them",
                short_list(self.unidentified.keys().map(ampoule_base::text::excerpt))
            ));
        }
    }
}
