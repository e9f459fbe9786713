//! The result of a scan, and the statement that is signed for it.

use std::collections::BTreeMap;

use ampoule_admission::component::Package;
use ampoule_admission::statement::Scan;
use ampoule_admission::statement::scan::{Conclusion, Feed, FindingGroup, ScannedComponent};
use jiff::Timestamp;

use crate::findings::{ComponentFindings, Finding};

/// The result of a scan.
#[derive(Debug)]
pub struct Report<'a> {
    /// What hosts are told.
    pub scan: Scan,
    /// A message for each of the maintainer's answers that had no effect.
    pub warnings: Vec<String>,
    components: Vec<ComponentFindings<'a>>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(
        now: Timestamp,
        mut feeds: Vec<Feed>,
        components: Vec<ComponentFindings<'a>>,
        warnings: Vec<String>,
    ) -> Self {
        // A copy of a feed is as old as the original.
        feeds.sort_by(|left, right| {
            (&left.name, left.digest, left.date).cmp(&(&right.name, right.digest, right.date))
        });
        feeds.dedup_by_key(|feed| (feed.name.clone(), feed.digest));
        let scan = Scan::new(now, feeds, components.iter().map(summarise).collect());
        Self { scan, warnings, components }
    }

    /// Gives each feed the date that it had in `earlier`, if its records are still the same. A feed
    /// that is dated by its files would otherwise be renewed by copying them.
    pub fn keep_dates_of(&mut self, earlier: &Scan) {
        for feed in &mut self.scan.feeds {
            let same = earlier.feeds.iter().filter(|old| old.digest == feed.digest);
            feed.date = same.map(|old| old.date).fold(feed.date, Timestamp::min);
        }
    }

    /// Returns every finding, with its component.
    pub(crate) fn findings(&self) -> impl Iterator<Item = (&Package, &Finding)> {
        let all = self.components.iter();
        all.flat_map(|entry| entry.findings.iter().map(|finding| (entry.package, finding)))
    }
}

fn summarise(entry: &ComponentFindings<'_>) -> ScannedComponent {
    let mut groups = BTreeMap::<_, BTreeMap<_, _>>::new();
    for Finding { id, aliases, conclusion, .. } in &entry.findings {
        // A host has no use for the severity of what is closed, and without it most are one group.
        let conclusion = match conclusion.status.is_open() {
            true => conclusion.clone(),
            false => Conclusion::new(conclusion.status, &conclusion.reason),
        };
        groups.entry(conclusion).or_default().insert(id.clone(), aliases.clone());
    }
    let ComponentFindings { package, feeds, .. } = entry;
    let mut component = ScannedComponent::new(package.name(), package.version(), feeds.clone());
    let groups = groups.into_iter();
    component.findings =
        groups.map(|(conclusion, ids)| FindingGroup::new(conclusion, ids)).collect();
    component
}
