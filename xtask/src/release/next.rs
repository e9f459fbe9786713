//! The next release at one place. It starts as a copy of the last, and replaces that in one step.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use ampoule_admission::catalogue::{
    self, Catalogue, CatalogueName, Entry, InstalledRelease, Release, ReleaseBundles,
};
use ampoule_admission::revocations::{RevocationList, Revocations};
use ampoule_admission::{ToolName, limits};
use ampoule_base::text::shell_word;
use ampoule_base::{Span, files};
use ampoule_store::Home;
use ampoule_store::release::serial_tag;
use ampoule_store::remote::{Manifest, Place, Repository};
use anyhow::{Context, Result, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};

use super::last_release::{LastRelease, LastReleaseFile};
use super::previous;
use super::publisher::Publisher;
use crate::{attest, printer};

const CATALOGUE_LIFETIME: SignedDuration = SignedDuration::from_hours(7 * 24);
/// A list outlasts its catalogue, so that a failed renewal is reported long before tools stop.
const LIST_LIFETIME: SignedDuration = SignedDuration::from_hours(30 * 24);

/// How a release departs from the last one, apart from its tools and its revocations.
#[derive(Default)]
pub struct Settings {
    pub name: Option<CatalogueName>,
    pub serial: Option<u64>,
    pub valid_for: Option<Span>,
    pub list_valid_for: Option<Span>,
    /// Whether to disregard whatever is at the place.
    pub start_over: bool,
    pub plain_http: bool,
}

pub struct NextRelease<'a> {
    pub publisher: &'a Publisher,
    pub repository: Repository,
    pub place: Place,
    pub previous: Option<Release>,
    pub issued: Timestamp,
    pub tools: BTreeMap<ToolName, BTreeMap<String, Entry>>,
    pub revoked: Revocations,
    pub revocations_restarted: Option<Timestamp>,
    /// The manifests of the images and bundles whose files have been uploaded.
    pub manifests: Vec<(Option<String>, Manifest)>,
    settings: Settings,
    serial: u64,
    /// What the tag named at the start.
    tagged: Option<Vec<u8>>,
    name: CatalogueName,
    last: Option<LastRelease>,
    last_file: LastReleaseFile,
    _lock: Option<File>,
}

impl<'a> NextRelease<'a> {
    /// Reads and verifies the last release at `place`, if there is one.
    pub fn open(
        home: &Home,
        publisher: &'a Publisher,
        place: &Place,
        settings: Settings,
    ) -> Result<Self> {
        ensure!(place.digest().is_none(), "publish to a tag, not to a digest");
        let repository = Repository::for_writing(place, settings.plain_http)?;
        let lock = match place {
            Place::Path(folder) => Some(files::lock_folder(&folder.join("blobs"))?),
            _ => None,
        };
        let tagged = repository.read_manifest(place.tag())?;
        let last_file = LastReleaseFile::of(home, place)?;
        let last = last_file.read()?;
        let previous = match settings.start_over {
            true => None,
            false => previous::read(&repository, place.tag(), publisher, last.as_ref())?,
        };
        let known_name = settings.name.clone().or(last.as_ref().map(|last| last.name.clone()));
        let name = previous::name(place, known_name, previous.as_ref())?;
        if let Some(last) = last.as_ref().filter(|_| settings.serial.is_none()) {
            previous::check_is_not_older(previous.as_ref(), last)?;
        }

        // What this machine published counts too, in case the registry has lost it.
        let found =
            previous.as_ref().map(|release| InstalledRelease::new(release, BTreeSet::new()));
        let earlier = || found.iter().chain(last.iter().map(|last| &last.release));
        let highest = earlier().map(|release| release.serial).max().unwrap_or(0);
        let serial = settings.serial.unwrap_or(highest.saturating_add(1));
        ensure!(
            serial > highest,
            "the serial must be above {highest}, or hosts will refuse the release"
        );
        // Hosts order a publisher's choices by this time, so it must rise even if the clock does not.
        let after = |release: &InstalledRelease| {
            release.issued.saturating_add(SignedDuration::from_secs(1))
        };
        let issued = earlier().flat_map(after).fold(attest::now(), Timestamp::max);
        let catalogue = previous.as_ref().map(|release| &release.catalogue);
        let restarted = catalogue.and_then(|catalogue| catalogue.revocations_restarted);
        let mut revoked = Revocations::default();
        for release in earlier().filter(|release| restarted <= Some(release.issued)) {
            revoked.extend(release.list.revoked.clone());
        }
        Ok(Self {
            tools: catalogue.map(|catalogue| catalogue.tools.clone()).unwrap_or_default(),
            revocations_restarted: if settings.start_over { Some(issued) } else { restarted },
            manifests: Vec::new(),
            place: place.clone(),
            _lock: lock,
            publisher,
            repository,
            previous,
            issued,
            revoked,
            settings,
            serial,
            tagged,
            name,
            last,
            last_file,
        })
    }

    /// Reads and verifies another release in the same repository, by its serial or its tag.
    pub fn read_other(&self, serial_or_tag: &str) -> Result<Release> {
        let wanted_serial = serial_or_tag.parse::<u64>().ok();
        let tag = wanted_serial
            .map_or(serial_or_tag.into(), |serial| serial_tag(self.place.tag(), serial));
        let is_plain = tag.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        ensure!(
            is_plain && !tag.starts_with('.'),
            "--from takes a release's serial, or a tag in the same repository"
        );
        let release = previous::read(&self.repository, &tag, self.publisher, self.last.as_ref())?;
        let release = release.with_context(|| format!("there is no release at the tag {tag}"))?;
        let Catalogue { name, serial, expires, .. } = &release.catalogue;
        // The registry chooses what a tag names, so the answer must say that it is what was asked for.
        let is_wanted = match wanted_serial {
            Some(wanted) => wanted == *serial && *name == self.name,
            None => {
                let of_tag = format!("{}:{tag}", self.place.repository());
                name.as_str() == of_tag.strip_suffix(":latest").unwrap_or(&of_tag)
                    && Timestamp::now() < *expires
            }
        };
        ensure!(
            is_wanted,
            "the tag {tag} names release {serial} of {name}, which is another one or has expired"
        );
        printer::status("Read", format_args!("release {serial} of {name}"));
        Ok(release)
    }

    /// Signs the release and makes it the newest.
    pub fn commit(self) -> Result<()> {
        let bundles = self.sign()?;
        let release = self.publisher.read_release(&bundles, &Revocations::default());
        let release = release.map_err(|fault| {
            anyhow!("hosts would refuse the release: {}", previous::cause_of(&fault))
        })?;
        let Self { repository, place, .. } = &self;
        repository.put_manifests(&self.manifests)?;
        let manifest = repository.put_release(&bundles)?;
        const OVERTAKEN: &str = "another release was published there meanwhile; run this again";
        ensure!(repository.read_manifest(place.tag())? == self.tagged, OVERTAKEN);
        let tags = [serial_tag(place.tag(), self.serial), place.tag().into()];
        repository.put_manifests(&tags.map(|tag| (Some(tag), manifest.clone())))?;
        ensure!(repository.read_manifest(place.tag())? == Some(manifest.to_json()), OVERTAKEN);
        if let Err(error) = self.last_file.save(&release) {
            printer::note(format_args!("warning: {error}"));
        }

        let Catalogue { name, serial, expires, tools, .. } = &release.catalogue;
        printer::status(
            "Published",
            format_args!("release {serial} of {name}, with {} tool(s)", tools.len()),
        );
        printer::status(
            "Renew",
            format_args!(
                "it before {expires}; without a new release, its tools stop at {}",
                release.list.expires
            ),
        );
        if self.previous.is_none() {
            self.print_how_to_follow(name);
        }
        printer::result(format_args!("{}@{}", place.repository(), manifest.descriptor().digest));
        Ok(())
    }

    fn sign(&self) -> Result<ReleaseBundles> {
        let Publisher { signer, credential, .. } = self.publisher;
        ensure!(
            !self.revoked.has_credential(credential),
            "this release revokes the credential that would sign it; sign with its successor"
        );
        let previous = self.previous.as_ref();
        let lifetime = |given: Option<Span>, last: Option<(Timestamp, Timestamp)>, default| match (
            given, last,
        ) {
            (Some(span), _) => SignedDuration::try_from(span.duration()),
            (None, Some((issued, expires))) => Ok(expires.duration_since(issued)),
            (None, None) => Ok(default),
        };
        let last = previous.map(|release| (release.catalogue.issued, release.catalogue.expires));
        let of_catalogue = lifetime(self.settings.valid_for, last, CATALOGUE_LIFETIME)?;
        let last = previous.map(|release| (release.list.issued, release.list.expires));
        let of_list =
            lifetime(self.settings.list_valid_for, last, LIST_LIFETIME)?.max(of_catalogue);

        let list = RevocationList::new(
            self.serial,
            self.issued,
            self.issued.checked_add(of_list)?,
            self.revoked.clone(),
        );
        let list_bundle =
            signer.sign(&list.to_release_statement(), catalogue::LIST_SUBJECT.as_bytes())?;
        let expires = self.issued.checked_add(of_catalogue)?;
        let mut catalogue =
            Catalogue::new(self.name.clone(), self.serial, self.issued, expires, &list_bundle);
        catalogue.revocations_restarted = self.revocations_restarted;
        catalogue.tools = self.tools.clone();
        let bundle = signer.sign(&catalogue.to_statement(), catalogue::SUBJECT.as_bytes())?;
        ensure!(
            bundle.len().max(list_bundle.len()) as u64 <= limits::BUNDLE.bytes(),
            "the catalogue or its revocation list would be over the limit of {}; publish several catalogues",
            limits::BUNDLE
        );
        Ok(ReleaseBundles::new(bundle, list_bundle))
    }

    fn print_how_to_follow(&self, name: &CatalogueName) {
        let publisher = match &self.publisher.credential {
            ampoule_admission::bundle::Credential::Certificate(claims) => {
                format!("{} --issuer {}", shell_word(&claims.identity), shell_word(&claims.issuer))
            }
            _ => "FILE.pub".into(),
        };
        let name = match &self.place {
            Place::Registry(_) if name.as_str() != self.place.to_string() => {
                format!(" --name {}", shell_word(name.as_str()))
            }
            _ => String::new(),
        };
        let address = shell_word(self.place.to_string());
        printer::note(format_args!(
            "\nA host follows it with:\n  ampoule follow {address} --publisher {publisher}{name}"
        ));
    }
}
