//! Starts and stops following a catalogue. Whom to trust comes from the caller alone.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use ampoule_admission::ToolName;
use ampoule_admission::catalogue::{CatalogueFault, CatalogueName, ReleaseBundles};
use ampoule_admission::policy::CatalogueRule;
use ampoule_admission::revocations::Revocations;
use ampoule_base::InvalidValue;
use ampoule_base::files::failed_to;
use ampoule_base::text::printable_path;

use super::error::SyncError;
use super::names::Names;
use super::sync::found;
use crate::policy::ReleaseFolder;
use crate::remote::{Place, Repository};
use crate::{FollowOptions, Home, HostPolicy, PolicyEditor};

impl Home {
    /// Writes the catalogue at `place` into the policy at `policy_path`, or replaces its entry there,
    /// and returns its name. It downloads no image; [`Self::sync`] does that.
    ///
    /// The policy is changed only if the release at `place` passes, and none of its names clashes.
    pub fn follow(
        &self,
        policy_path: &Path,
        place: &Place,
        options: &FollowOptions,
    ) -> Result<CatalogueName, SyncError> {
        let repository = Repository::for_reading(place, options.plain_http)?;
        let bundles = found(place, repository.read_release(place.reference())?)?;
        let _lock = self.lock_names()?;
        let mut editor = PolicyEditor::open(policy_path)?;
        let mut added = BTreeSet::new();
        let parties = [&options.publisher].into_iter().chain(&options.signers);
        let parties: Vec<_> =
            parties.map(|party| editor.add_party(party, &mut added)).collect::<Result<_, _>>()?;

        // A registry could offer another of the publisher's catalogues, so it has no say in the name.
        let (name, address) = match place {
            Place::Registry(_) => (place.to_string().parse()?, place.to_string()),
            Place::Path(path) => {
                let release = editor.draft(self.folder())?.read_release(
                    &parties[0],
                    &bundles,
                    &Revocations::default(),
                )?;
                let path = std::path::absolute(path)?;
                let not_text = || {
                    InvalidValue::new(&printable_path(&path), "a path in UTF-8, as a policy needs")
                };
                (release.catalogue.name, path.to_str().ok_or_else(not_text)?.into())
            }
        };
        let name = options.name.clone().unwrap_or(name);
        editor.set_catalogue(&name, &address, &parties, &added, options)?;

        let policy = editor.draft(self.folder())?;
        let rule = policy.catalogue(name.as_str())?;
        let host = policy.host_state();
        let release = policy.check_release(rule, &bundles, &host)?;
        let (_, obstacles) = Names::new(self, &policy, rule, &host).choose(&release.catalogue)?;
        if let Some((tool, obstacle)) = obstacles.into_iter().next() {
            return Err(SyncError::Unavailable { tool, obstacle: obstacle.into() });
        }
        editor.save()?;
        Ok(name)
    }

    /// Removes a catalogue from the policy, and forgets its release. Returns the tools that came
    /// from it, whose names now point at no image. Their images stay until they are pruned.
    pub fn unfollow(
        &self,
        policy_path: &Path,
        catalogue: &str,
    ) -> Result<Vec<ToolName>, SyncError> {
        let _lock = self.lock_names()?;
        let mut editor = PolicyEditor::open(policy_path)?;
        let policy = editor.draft(self.folder())?;
        let rule = match policy.catalogue(catalogue) {
            Ok(rule) => rule,
            // Its entry may have been deleted by hand, or by an `unfollow` that was killed.
            Err(unknown) => {
                return if self.forget(&catalogue.parse()?)? {
                    Ok(Vec::new())
                } else {
                    Err(unknown)
                };
            }
        };
        let host = policy.host_state();
        let tools = Names::new(self, &policy, rule, &host).withdrawn(&BTreeSet::new())?;
        editor.remove_catalogue(&rule.name)?;
        self.store().point_names(tools.iter().map(|tool| (tool, None)))?;
        editor.save()?;
        self.forget(&rule.name)?;
        Ok(tools)
    }

    /// Removes all that the host has recorded of a catalogue, and returns whether there was any.
    fn forget(&self, catalogue: &CatalogueName) -> io::Result<bool> {
        let folder = ReleaseFolder::of(self.folder(), catalogue).path;
        match fs::remove_dir_all(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).map_err(|error| failed_to("remove", &folder, &error)),
        }
    }
}

impl HostPolicy {
    /// Returns the followed catalogue that has this name or this address.
    pub fn catalogue(&self, wanted: &str) -> Result<&CatalogueRule, SyncError> {
        let address = match wanted.parse() {
            Ok(Place::Path(path)) => {
                std::path::absolute(path)?.components().as_path().to_string_lossy().into()
            }
            place => place.map(|place| place.to_string()).unwrap_or_default(),
        };
        let rules = || self.catalogues().iter();
        let found = rules().find(|rule| rule.name.as_str() == wanted.trim());
        found
            .or_else(|| rules().find(|rule| rule.address.trim_end_matches('/') == address))
            .ok_or_else(|| SyncError::NotFollowed {
                wanted: wanted.into(),
                known: rules().map(|rule| rule.name.clone()).collect(),
            })
    }

    /// Returns the name of the catalogue that `bundles` are a release of, if the publisher of any
    /// followed catalogue signed them.
    pub(super) fn catalogue_name_in(
        &self,
        bundles: &ReleaseBundles,
    ) -> Result<CatalogueName, SyncError> {
        let mut fault = SyncError::NotFollowed { wanted: "this release".into(), known: Vec::new() };
        for rule in self.catalogues() {
            match self.read_release(&rule.publisher, bundles, &Revocations::default()) {
                Ok(release) => return Ok(release.catalogue.name),
                Err(other @ CatalogueFault::OtherPublisher { .. }) => fault = other.into(),
                Err(certain) => return Err(certain.into()),
            }
        }
        Err(fault)
    }
}
