//! A policy on a host: loaded from a file, and applied with the host's clock, its revocation list
//! and the scans that it has seen.

mod edit;
mod error;
mod kept_scans;
mod list_folder;
mod list_source;
mod release_folder;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use ampoule_admission::catalogue::{CatalogueName, InstalledRelease};
use ampoule_admission::policy::{CatalogueRule, ListFault, ListUpdate};
use ampoule_admission::revocations::{RevocationList, Revocations};
use ampoule_admission::{
    Assessment, Candidate, Expected, HostState, Policy, Refusal, SignedImage, VerifiedImage, limits,
};
use ampoule_base::toml_file::{LineError, TomlFile};
use ampoule_base::{Digest, files};
use jiff::Timestamp;

pub use self::edit::{Addition, NewCredential, PolicyEditor};
#[cfg(feature = "remote")]
pub use self::edit::{FollowOptions, Party};
pub use self::error::{EditError, PolicyError};
use self::kept_scans::KeptScans;
use self::list_folder::ListFolder;
pub use self::list_source::ListSourceError;
pub(crate) use self::release_folder::ReleaseFolder;

/// A [`Policy`] together with the place where its revocation list is installed. Each use reads the
/// list and the clock again, so a new list takes effect without loading the policy again.
#[derive(Debug)]
pub struct HostPolicy {
    policy: Policy,
    /// The file that it was read from.
    path: PathBuf,
    list_folder: Option<ListFolder>,
}

impl HostPolicy {
    /// Loads the policy at `path`. [`crate::Home::policy`] also sets the list's folder.
    pub fn load(path: &Path) -> Result<Self, PolicyError> {
        Ok(Self::parse(&read(path)?)?)
    }

    /// Reads a policy from text. A file that it names is found relative to `file.path`.
    pub fn parse(file: &TomlFile) -> Result<Self, LineError> {
        let policy = Policy::parse(file, |path| files::read_text(path, limits::TRUSTED_ROOT))?;
        Ok(Self { policy, path: file.path.clone(), list_folder: None })
    }

    /// Says where the revocation list and releases are installed, and the newest scans are kept.
    /// Without this, a policy that requires any of them admits nothing.
    #[must_use]
    pub fn with_list_folder(self, folder: PathBuf) -> Self {
        Self { list_folder: Some(ListFolder(folder)), ..self }
    }

    /// Admits `candidate` as of now, or says why not.
    #[tracing::instrument(name = "verify", skip_all, fields(measurement = %candidate.measurement().short_hex()))]
    pub fn admit(
        &self,
        candidate: &Candidate,
        expected: &Expected,
    ) -> Result<VerifiedImage, Refusal> {
        self.assess(candidate, expected).verdict
    }

    /// Checks `candidate` as [`Self::admit`] does, with an account of every bundle and rule. The
    /// scans that this host has kept follow the candidate's own bundles.
    pub fn assess(&self, candidate: &Candidate, expected: &Expected) -> Assessment {
        let mut host = self.host_state();
        let mut assess = |candidate: &Candidate, fault: Option<io::Error>| {
            host.scan_keeping_fault = fault.map(|error| error.to_string());
            ampoule_admission::assess(candidate, self, expected, &host)
        };
        let candidate = match self.with_kept_scans(candidate) {
            Ok(candidate) => candidate,
            Err(fault) => return assess(candidate, Some(fault)),
        };
        let assessment = assess(&candidate, None);
        match self.needs_scan().then(|| self.keep_scans(&candidate, &assessment)) {
            Some(Err(fault)) => assess(&candidate, Some(fault)),
            _ => assessment,
        }
    }

    /// Returns `candidate` with the newest scans that this host has seen of its image.
    pub fn with_kept_scans<'a>(&self, candidate: &'a Candidate) -> io::Result<Cow<'a, Candidate>> {
        let kept = self.kept_scans(candidate)?.missing_from(candidate)?;
        Ok(match kept.is_empty() {
            true => Cow::Borrowed(candidate),
            false => Cow::Owned(candidate.with_bundles(kept)),
        })
    }

    /// Does as [`Self::assess`], and keeps the candidate's scans even if the policy needs none or
    /// refuses the image. One with an open finding then stops the copy that is in the store.
    pub(crate) fn assess_and_keep_scans(
        &self,
        candidate: &Candidate,
        expected: &Expected,
    ) -> Assessment {
        let with_kept = self.with_kept_scans(candidate).unwrap_or(Cow::Borrowed(candidate));
        let assessment = self.assess(&with_kept, expected);
        if !self.needs_scan() {
            // This prepares for a later policy, under which a failure would be a refusal.
            let _ = self.keep_scans(&with_kept, &assessment);
        }
        assessment
    }

    /// Keeps the newest scans among the bundles of `candidate`, which `assessment` judged.
    fn keep_scans(&self, candidate: &Candidate, assessment: &Assessment) -> io::Result<()> {
        self.kept_scans(candidate)?.update(candidate, assessment, self, Timestamp::now())
    }

    /// Opens an image for review. A revoked image opens too, but it cannot be run.
    pub fn open_signed(
        &self,
        candidate: &Candidate,
        expected: &Expected,
    ) -> Result<SignedImage, Refusal> {
        let mut host = self.host_state();
        let candidate = self.with_kept_scans(candidate).unwrap_or_else(|fault| {
            host.scan_keeping_fault = Some(fault.to_string());
            Cow::Borrowed(candidate)
        });
        ampoule_admission::open_signed(&candidate, self, expected, &host)
    }

    /// Returns the list that is in force now, or `None` if the policy asks for none.
    pub fn revocation_list(&self) -> Result<Option<RevocationList>, ListFault> {
        self.policy.revocation_list(&self.host_state())
    }

    /// Returns what the policy and the list in force revoke together.
    pub fn revocations(&self) -> Result<Revocations, ListFault> {
        self.policy.revocations(&self.host_state())
    }

    /// Verifies `bundle`, and makes it the list in force.
    pub fn install_revocation_list(&self, bundle: &[u8]) -> Result<ListUpdate, ListFault> {
        let folder = self.list_folder_in_use().ok_or(ListFault::NotConfigured)?;
        let _lock = folder.lock()?;
        let host = folder.read(Timestamp::now())?;
        let update = self.policy.check_list_update(bundle, &host)?;
        folder.save(bundle, &update, host.highest_serials)?;
        Ok(update)
    }

    /// Returns the installed release of each followed catalogue that has one, or why it cannot be
    /// read.
    pub fn installed_releases(&self) -> BTreeMap<CatalogueName, Result<InstalledRelease, String>> {
        let installed = |rule: &CatalogueRule| {
            let release = self.home().and_then(|home| ReleaseFolder::of(home, &rule.name).read());
            Some((rule.name.clone(), release.map_err(|error| error.to_string()).transpose()?))
        };
        self.catalogues().iter().filter_map(installed).collect()
    }

    /// Returns whether the policy's file still has `rule`, as far as it can be read.
    pub fn still_follows(&self, rule: &CatalogueRule) -> bool {
        Self::load(&self.path).ok().is_none_or(|now| now.catalogues().contains(rule))
    }

    /// Returns the files in `home` that every verdict reads, and the folder of one image's scans.
    pub(crate) fn state_paths(&self, home: &Path, measurement: Digest) -> (Vec<PathBuf>, PathBuf) {
        let releases =
            self.catalogues().iter().map(|rule| ReleaseFolder::of(home, &rule.name).file());
        let files = releases.chain(ListFolder(home.into()).files()).collect();
        (files, KeptScans::of(home, measurement).0)
    }

    fn home(&self) -> io::Result<&Path> {
        let no_home = || io::Error::other("the policy was loaded without a home");
        Ok(&self.list_folder.as_ref().ok_or_else(no_home)?.0)
    }

    fn kept_scans(&self, candidate: &Candidate) -> io::Result<KeptScans> {
        Ok(KeptScans::of(self.home()?, candidate.measurement()))
    }

    fn list_folder_in_use(&self) -> Option<&ListFolder> {
        self.list_folder.as_ref().filter(|_| self.policy.needs_revocation_list())
    }

    pub(crate) fn host_state(&self) -> HostState {
        let mut host = HostState::at(Timestamp::now());
        match self.list_folder_in_use().map(|folder| folder.read(host.now)) {
            Some(Ok(installed)) => host = installed,
            // Without the serials, an older list could pass for the current one.
            Some(Err(fault)) => host.list_bundle = Err(fault),
            None => {}
        }
        host.releases = self.installed_releases();
        host
    }
}

impl Deref for HostPolicy {
    type Target = Policy;

    fn deref(&self) -> &Policy {
        &self.policy
    }
}

fn read(path: &Path) -> Result<TomlFile, PolicyError> {
    TomlFile::read(path).map_err(|error| match error {
        error if error.is_not_found() => PolicyError::Missing { path: error.path },
        error => PolicyError::Unreadable(error),
    })
}
