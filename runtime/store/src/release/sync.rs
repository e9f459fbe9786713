//! Installs a catalogue's newest release, in an order that a kill at any point cannot harm.
//!
//! 1. The release is checked and recorded, so its revocations hold even if no image can be had.
//! 2. Each image is downloaded and stored, while every name still points where it did.
//! 3. The names move together, under the store's lock.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::time::Duration;

use ampoule_admission::catalogue::{InstalledRelease, Release, ReleaseBundles};
use ampoule_admission::limits;
use ampoule_admission::policy::CatalogueRule;
use ampoule_base::{Architecture, Digest, files, json};

use super::artifact::place_of;
use super::downloads::Downloads;
use super::error::SyncError;
use super::images::{ImageFetcher, Wanted};
use super::names::Names;
use super::report::{Progress, SyncReport, ToolChange};
use crate::policy::ReleaseFolder;
use crate::remote::{Place, RemoteError, Repository};
use crate::{Home, HostPolicy};

/// A sync starts no request after this long. What it has fetched is kept for the next one.
const PATIENCE: Duration = Duration::from_secs(30 * 60);

impl Home {
    /// Brings the store up to date with the newest release of one of the policy's catalogues.
    ///
    /// A tool whose new image the policy refuses keeps the one that it had, and is in the report's
    /// obstacles. `on_progress` is told how far each image's download has come.
    pub fn sync(
        &self,
        policy: &HostPolicy,
        rule: &CatalogueRule,
        on_progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<SyncReport, SyncError> {
        self.sync_from(&place_of(rule)?, policy, rule, on_progress)
    }

    /// Syncs from a file or a folder that holds a release of any of the policy's catalogues, under
    /// the same checks as [`Self::sync`].
    pub fn import(
        &self,
        place: &Place,
        policy: &HostPolicy,
        on_progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<SyncReport, SyncError> {
        let repository = Repository::for_reading(place, false)?;
        let bundles = found(place, repository.read_release(place.reference())?)?;
        self.sync_from(
            place,
            policy,
            policy.catalogue(policy.catalogue_name_in(&bundles)?.as_str())?,
            on_progress,
        )
    }

    #[tracing::instrument(name = "sync", skip_all)]
    fn sync_from(
        &self,
        place: &Place,
        policy: &HostPolicy,
        rule: &CatalogueRule,
        on_progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<SyncReport, SyncError> {
        let folder = ReleaseFolder::of(self.folder(), &rule.name);
        let _one_sync_at_a_time = files::lock_folder(&folder.path)?;
        let repository = Repository::for_reading(place, rule.plain_http)?.giving_up_after(PATIENCE);
        let mut downloads = Downloads::new(&repository, &folder.path);
        let read = |layer: &_| downloads.get(layer, limits::BUNDLE, &mut |_| {});
        let bundles = found(place, repository.read_release_with(place.reference(), read)?)?;
        let (release, installed, mut report) = self.install(policy, rule, &bundles)?;
        downloads.keep(&bundles.catalogue);
        downloads.keep(&bundles.list);

        let store = self.store();
        let wanted = installed.followed.iter().filter_map(|tool| {
            let (platform, entry) = release.catalogue.entry_for(tool, Architecture::of_host())?;
            Some(Wanted { tool, platform, entry })
        });
        let wanted: Vec<_> = wanted.collect();
        let revoked = (&release.list.revoked, policy.revocations().ok());
        let rules = Digest::of(json::pretty(&(policy.digest(), revoked)));
        let mut fetcher =
            ImageFetcher { downloads: &mut downloads, store: &store, policy, rules, on_progress };
        let results = fetcher.fetch_all(&wanted, &folder.path);
        downloads.remove_the_rest();

        let mut admitted = BTreeMap::new();
        for (Wanted { tool, entry, .. }, result) in wanted.into_iter().zip(results?) {
            match result {
                Ok(by) => {
                    admitted.insert(tool, Some(entry.image.digest));
                    report.changes.extend(
                        (!by.is_empty()).then(|| (tool.clone(), ToolChange::NewStatements { by })),
                    );
                }
                Err(obstacle) => report.obstacles.extend([(tool.clone(), obstacle)]),
            }
        }
        let _names = self.lock_names_for(policy, rule)?;
        report.current = admitted.len();
        let tools: Vec<_> = admitted.keys().copied().collect();
        for (from, to) in store.point_names(admitted)? {
            let tool = to.name.clone();
            let change = match from {
                Some(from) => ToolChange::Moved { from, to },
                None => ToolChange::Added { to },
            };
            report.changes.insert(tool, change);
        }
        if let Some(keep) = rule.keep {
            report.pruned = store.prune(tools, keep)?;
        }
        Ok(report)
    }

    /// Checks the release, takes its names for the catalogue, and records it.
    fn install(
        &self,
        policy: &HostPolicy,
        rule: &CatalogueRule,
        bundles: &ReleaseBundles,
    ) -> Result<(Release, InstalledRelease, SyncReport), SyncError> {
        let _names = self.lock_names_for(policy, rule)?;
        let folder = ReleaseFolder::of(self.folder(), &rule.name);
        let previous = folder.read()?;
        let host = policy.host_state();
        let release = policy.check_release(rule, bundles, &host)?;
        let names = Names::new(self, policy, rule, &host);
        let (followed, obstacles) = names.choose(&release.catalogue)?;

        // This comes first, since the record of the new release no longer follows these names.
        let withdrawn = names.withdrawn(&followed)?;
        self.store().point_names(withdrawn.iter().map(|tool| (tool, None)))?;
        let mut installed = InstalledRelease::new(&release, followed);
        installed.withdrawn = names.with_images_left(&installed.followed)?;
        if previous.as_ref() != Some(&installed) {
            folder.save(&installed)?;
        }
        let mut report = start_report(&release, previous.as_ref());
        report.obstacles = obstacles;
        report.changes.extend(withdrawn.into_iter().map(|tool| (tool, ToolChange::Withdrawn)));
        Ok((release, installed, report))
    }

    /// Keeps every other catalogue from taking or moving a name until the result is dropped. It is
    /// never held while a registry is waited for.
    pub(super) fn lock_names(&self) -> io::Result<File> {
        files::lock_folder(&ReleaseFolder::parent_in(self.folder()))
    }

    /// Does as [`Self::lock_names`], and fails if the catalogue has been unfollowed meanwhile.
    fn lock_names_for(&self, policy: &HostPolicy, rule: &CatalogueRule) -> Result<File, SyncError> {
        let lock = self.lock_names()?;
        policy.still_follows(rule).then_some(lock).ok_or(SyncError::RuleChanged)
    }
}

/// Returns the bundles that were read from `place`, or fails if it had none.
pub(super) fn found(
    place: &Place,
    bundles: Option<ReleaseBundles>,
) -> Result<ReleaseBundles, RemoteError> {
    bundles.ok_or_else(|| RemoteError::NotFound(place.reference().into()))
}

fn start_report(
    Release { catalogue, list, .. }: &Release,
    previous: Option<&InstalledRelease>,
) -> SyncReport {
    let revoked = list.revoked.entries();
    let revoked_before = previous.map(|release| release.list.revoked.entries()).unwrap_or_default();
    SyncReport {
        catalogue: catalogue.name.clone(),
        serial: catalogue.serial,
        previous_serial: previous.map(|release| release.serial),
        expires: catalogue.expires,
        current: 0,
        changes: BTreeMap::new(),
        obstacles: BTreeMap::new(),
        newly_revoked: Vec::from_iter(&revoked - &revoked_before),
        no_longer_revoked: Vec::from_iter(&revoked_before - &revoked),
        pruned: Vec::new(),
    }
}
