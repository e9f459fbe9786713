//! Installs a catalogue's newest release, in an order that a kill at any point cannot harm.
//!
//! 1. The release is checked and recorded, so its revocations hold even if no image can be had.
//! 2. Each image is downloaded and stored, while every name still points where it did.
//! 3. The names move together, under the store's lock.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;

use ampoule_admission::catalogue::{InstalledRelease, Release, ReleaseBundles};
use ampoule_admission::policy::{CatalogueRule, ListFault};
use ampoule_admission::{HostState, limits};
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
        let _lock = self.lock_catalogues()?;
        let folder = ReleaseFolder::of(self.folder(), &rule.name);
        let previous = folder.read()?;
        let repository = Repository::for_reading(place, rule.plain_http)?;
        let mut downloads = Downloads::new(&repository, &folder.path);
        let read = |layer: &_| downloads.get(layer, limits::BUNDLE, &mut |_| {});
        let bundles = found(place, repository.read_release_with(place.reference(), read)?)?;
        let host = policy.host_state();
        let release = policy.check_release(rule, &bundles, &host)?;
        downloads.keep(&bundles.catalogue);
        downloads.keep(&bundles.list);

        let store = self.store();
        let names = Names::new(self, policy, rule, &host);
        let (followed, obstacles) = names.choose(&release.catalogue)?;
        // This comes first, since the record of the new release no longer has these names.
        let withdrawn = names.withdrawn(&followed)?;
        store.point_names(withdrawn.iter().map(|tool| (tool, None)))?;
        let installed = InstalledRelease::new(&release, followed);
        if previous.as_ref() != Some(&installed) {
            folder.save(&installed)?;
        }
        let mut report = start_report(&release, previous.as_ref());
        report.obstacles = obstacles;
        report.changes.extend(withdrawn.into_iter().map(|tool| (tool, ToolChange::Withdrawn)));
        report.warnings.extend(renew_hosts_list(policy, &bundles, &host));

        let wanted = installed.followed.iter().filter_map(|tool| {
            let (platform, entry) = release.catalogue.entry_for(tool, Architecture::of_host())?;
            Some(Wanted { tool, platform, entry })
        });
        let wanted: Vec<_> = wanted.collect();
        let revoked = (&release.list.revoked, policy.revocations().ok());
        let rules = Digest::of(json::pretty(&(policy.digest(), revoked)));
        let mut fetcher =
            ImageFetcher { downloads: &mut downloads, store: &store, policy, rules, on_progress };
        let results = fetcher.fetch_all(&wanted, &folder.path)?;

        let mut admitted = BTreeMap::new();
        for (Wanted { tool, entry, .. }, result) in wanted.into_iter().zip(results) {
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
        downloads.remove_the_rest();
        Ok(report)
    }

    /// Keeps other syncs out until the result is dropped, so that two cannot take the same name.
    pub(super) fn lock_catalogues(&self) -> io::Result<File> {
        files::lock_folder(&ReleaseFolder::parent_in(self.folder()))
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
        warnings: Vec::new(),
    }
}

/// Installs the release's list as the host's own too, if the policy's `[revocation-list]` names its
/// publisher. Returns a warning if it should have been installed and was not.
fn renew_hosts_list(
    policy: &HostPolicy,
    bundles: &ReleaseBundles,
    host: &HostState,
) -> Option<String> {
    let cause = match policy.check_list_update(&bundles.list, host) {
        Err(ListFault::NotConfigured | ListFault::WrongSigner { .. }) => return None,
        Err(fault) => fault.to_string(),
        Ok(update) if !update.is_new => return None,
        // The publisher may keep a separate list for this purpose, which must not be lost unasked.
        Ok(update) if !update.no_longer_revoked.is_empty() => "it revokes less".into(),
        Ok(_) => policy.install_revocation_list(&bundles.list).err()?.to_string(),
    };
    Some(format!(
        "the release's revocation list does not replace the one under [revocation-list]: {cause}"
    ))
}
