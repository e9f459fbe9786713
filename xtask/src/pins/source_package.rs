//! Describes the pinned files of a Debian source package.

use std::collections::BTreeSet;

use ampoule_admission::component::debian::without_epoch;
use serde::{Deserialize, Serialize};

use super::Pin;

/// The pin of a Debian source package: upstream's tarballs, and the one that holds Debian's
/// patches.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourcePackagePin {
    pub suite: String,
    pub package: String,
    /// The whole Debian version.
    pub version: String,
    /// The packages that Debian makes of it, which an advisory may name in its place.
    pub binaries: Vec<String>,
    /// The package's files. Each pin has the name of its file.
    pub file: Vec<Pin>,
}

impl SourcePackagePin {
    /// Returns upstream's main tarball.
    pub fn orig_tarball(&self) -> Option<&Pin> {
        let start = format!("{}.orig.tar.", self.upstream_stem());
        self.file.iter().find(|file| file.name.starts_with(&start))
    }

    /// Returns upstream's other tarballs, each with the folder that it is unpacked into.
    pub fn extra_tarballs(&self) -> impl Iterator<Item = (&str, &Pin)> {
        let start = format!("{}.orig-", self.upstream_stem());
        self.file.iter().filter_map(move |file| {
            let folder = file.name.strip_prefix(&start)?.split_once(".tar.")?.0;
            let is_plain = folder.starts_with(|c: char| c.is_ascii_alphanumeric())
                && folder.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
            is_plain.then_some((folder, file))
        })
    }

    /// Returns the tarball with the changelog and the patch series.
    pub fn debian_tarball(&self) -> Option<&Pin> {
        let start = format!("{}_{}.debian.tar.", self.package, without_epoch(&self.version));
        self.file.iter().find(|file| file.name.starts_with(&start))
    }

    /// Returns whether the pin has exactly the files that a package of its name and version has,
    /// each in Debian's pool. The SBOM states that version, so a lock must not attach it to other
    /// files.
    pub fn is_consistent(&self) -> bool {
        let is_in_pool = |file: &Pin| {
            !file.locations.is_empty()
                && file.locations.iter().all(|location| location.debian_file() == Some(&file.name))
        };
        self.version.parse::<debversion::Version>().is_ok()
            && self.orig_tarball().is_some()
            && self.debian_tarball().is_some()
            && self.file.len() == 2 + self.extra_tarballs().count()
            && self.file.iter().all(is_in_pool)
    }

    /// Returns whether two pins differ in no more than where and when they found the package.
    pub fn is_same_package(&self, other: &Self) -> bool {
        let files = |pin: &Self| {
            BTreeSet::from_iter(pin.file.iter().map(|file| (file.name.clone(), file.digest)))
        };
        (&self.version, &self.binaries) == (&other.version, &other.binaries)
            && files(self) == files(other)
    }

    fn upstream_stem(&self) -> String {
        let version = without_epoch(&self.version);
        format!("{}_{}", self.package, version.rsplit_once('-').map_or(version, |parts| parts.0))
    }
}
