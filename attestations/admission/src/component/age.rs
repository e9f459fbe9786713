//! Says which of two images of one tool has the newer components.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::inventory::Inventory;
use super::package::Package;

impl Inventory {
    /// Compares each package with the one of the same name in `other`. It leaves out those that
    /// either image lacks, holds in several versions, or gives versions that cannot be compared.
    pub fn compare_packages<'a>(&'a self, other: &Self) -> Vec<(&'a Package, Ordering)> {
        let theirs = other.with_one_version();
        let compare = |(key, ours): (_, &'a Package)| {
            let (version, other_version) = (ours.version()?, theirs.get(&key)?.version()?);
            Some((ours, ours.compare_bounds(version, other_version)?))
        };
        self.with_one_version().into_iter().filter_map(compare).collect()
    }

    /// Returns the packages of which the image holds one version, by registry and name.
    fn with_one_version(&self) -> BTreeMap<(Option<String>, String), &Package> {
        let mut all = BTreeMap::<_, Vec<&Package>>::new();
        for package in self.packages().iter().filter(|package| package.is_code()) {
            let key = (package.registry().map(String::from), package.name().into());
            all.entry(key).or_default().push(package);
        }
        all.retain(|_, same| same.iter().all(|package| package.version() == same[0].version()));
        all.into_iter().map(|(key, same)| (key, same[0])).collect()
    }
}
