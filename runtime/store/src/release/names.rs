//! Decides which tools a host takes from a release. A name has one source, so that no publisher can
//! replace another's tool, or one of the host's own, by publishing a tool of the same name.

use std::collections::{BTreeMap, BTreeSet};

use ampoule_admission::catalogue::{Catalogue, CatalogueName, InstalledRelease};
use ampoule_admission::policy::CatalogueRule;
use ampoule_admission::statement::Kind;
use ampoule_admission::{HostState, ToolName};
use ampoule_base::Architecture;
use ampoule_base::text::suggestion;

use super::report::Obstacle;
use crate::{Home, HostPolicy, StoreError, StoredImage};

/// The sources of a host's tools, as one catalogue sees them.
pub(super) struct Names<'a> {
    home: &'a Home,
    policy: &'a HostPolicy,
    rule: &'a CatalogueRule,
    installed: Option<&'a InstalledRelease>,
    of_other_catalogues: BTreeMap<&'a ToolName, &'a CatalogueName>,
}

impl<'a> Names<'a> {
    pub fn new(
        home: &'a Home,
        policy: &'a HostPolicy,
        rule: &'a CatalogueRule,
        host: &'a HostState,
    ) -> Self {
        let installed = |rule: &CatalogueRule| host.releases.get(&rule.name)?.as_ref().ok();
        let mut of_other_catalogues = BTreeMap::new();
        for other in policy.catalogues().iter().filter(|other| other.name != rule.name) {
            let followed = installed(other).into_iter().flat_map(|release| &release.followed);
            of_other_catalogues
                .extend(followed.filter(|tool| other.wants(tool)).map(|tool| (tool, &other.name)));
        }
        Self { home, policy, rule, installed: installed(rule), of_other_catalogues }
    }

    /// Returns the tools to take from `catalogue`, and why any other that is wanted cannot be.
    pub fn choose(
        &self,
        catalogue: &Catalogue,
    ) -> Result<(BTreeSet<ToolName>, BTreeMap<ToolName, Obstacle>), StoreError> {
        let mut followed = BTreeSet::new();
        let mut obstacles = BTreeMap::new();
        let asked_for = self.rule.tools.iter().flatten();
        for tool in catalogue.tools.keys().chain(asked_for).filter(|tool| self.rule.wants(tool)) {
            let obstacle = match catalogue.entry_for(tool, Architecture::of_host()) {
                None if self.rule.tools.is_none() => continue,
                None => {
                    let others = catalogue.tools.keys().filter(|other| *other != tool);
                    Some(Obstacle::Absent(suggestion(tool.as_str(), others.map(ToolName::as_str))))
                }
                Some(_) => self.clash(tool)?,
            };
            match obstacle {
                Some(obstacle) => obstacles.extend([(tool.clone(), obstacle)]),
                None => followed.extend([tool.clone()]),
            }
        }
        Ok((followed, obstacles))
    }

    fn clash(&self, tool: &ToolName) -> Result<Option<Obstacle>, StoreError> {
        if let Some(other) = self.of_other_catalogues.get(tool) {
            return Ok(Some(Obstacle::TakenFromCatalogue((*other).clone())));
        }
        if self.installed.is_some_and(|release| release.followed.contains(tool)) {
            return Ok(None);
        }
        // A tool that was added by hand from the same publisher is the catalogue's already.
        let current = self.home.store().current(tool)?;
        Ok(current
            .filter(|image| self.has_publishers_vote(image) != Some(true))
            .map(|_| Obstacle::TakenInStore))
    }

    /// Returns the tools that the host took from the catalogue and no longer does, unless another
    /// catalogue or the operator has since given the name another image.
    pub fn withdrawn(&self, followed: &BTreeSet<ToolName>) -> Result<Vec<ToolName>, StoreError> {
        let mut withdrawn = Vec::new();
        for tool in
            self.installed.into_iter().flat_map(|release| release.followed.difference(followed))
        {
            if let Some(image) = self.home.store().current(tool)?
                && !self.of_other_catalogues.contains_key(tool)
                && (self.rule.wants(tool) || self.has_publishers_vote(&image) != Some(false))
            {
                withdrawn.push(tool.clone());
            }
        }
        Ok(withdrawn)
    }

    /// Returns the tools that the host ever took from the catalogue and no longer does, if the store
    /// still has an image of theirs.
    pub fn with_images_left(
        &self,
        followed: &BTreeSet<ToolName>,
    ) -> Result<BTreeSet<ToolName>, StoreError> {
        let taken = self
            .installed
            .into_iter()
            .flat_map(|release| release.followed.union(&release.withdrawn));
        let mut left = BTreeSet::new();
        for tool in taken.filter(|tool| !followed.contains(*tool) && self.rule.wants(tool)) {
            if self.home.store().has_images_of(tool)? {
                left.insert(tool.clone());
            }
        }
        Ok(left)
    }

    /// Returns whether the publisher vouches for the image, or `None` if no trusted party does.
    fn has_publishers_vote(&self, image: &StoredImage) -> Option<bool> {
        let (candidate, expected) = self.home.read(&image.reference()).ok()?;
        let bundles = self.policy.assess(&candidate, &expected).bundles;
        let statements = bundles.iter().flat_map(|bundle| &bundle.outcome);
        let votes = statements.filter(|statement| statement.predicate.kind() == Kind::Provenance);
        votes.map(|vote| vote.signer == self.rule.publisher).max()
    }
}
