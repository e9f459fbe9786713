//! The next release at one place. It starts as a copy of the last, and replaces that in one step.

use std::collections::BTreeMap;
use std::fs::File;

use ampoule_admission::catalogue::{
    self, Catalogue, CatalogueFault, CatalogueName, Entry, Release, ReleaseBundles,
};
use ampoule_admission::revocations::{self, RevocationList, Revocations};
use ampoule_admission::{ToolName, limits};
use ampoule_base::text::shell_word;
use ampoule_base::{Span, files};
use ampoule_store::Home;
use ampoule_store::release::serial_tag;
use ampoule_store::remote::{Manifest, Place, Repository};
use anyhow::{Context, Result, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};

use super::last_serial::LastSerial;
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
    /// The lowest serial that the list may have.
    pub list_serial: u64,
    /// The manifests of the images and bundles whose files have been uploaded.
    pub manifests: Vec<(Option<String>, Manifest)>,
    settings: Settings,
    serial: u64,
    /// What the tag named at the start.
    tagged: Option<Vec<u8>>,
    last_serial: LastSerial,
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
        let bundles =
            if settings.start_over { None } else { repository.read_release(place.tag())? };
        let previous = bundles
            .map(|bundles| publisher.read_release(&bundles))
            .transpose()
            .map_err(not_ours)?;

        let catalogue = previous.as_ref().map(|release| &release.catalogue);
        let found = catalogue.map_or(0, |catalogue| catalogue.serial);
        let last_serial = LastSerial::of(home, place)?;
        let known = last_serial.read().max(found);
        ensure!(
            known == found || settings.serial.is_some(),
            "this machine published release {known} there, and the newest there now is {found}\n  \
             hint: find out why; then publish and revoke again what was lost, with --serial {}",
            known.saturating_add(1)
        );
        let serial = settings.serial.unwrap_or(found.saturating_add(1));
        ensure!(
            serial > known,
            "the serial must be above {known}, or hosts will refuse the release"
        );
        if let Some((name, catalogue)) = settings.name.as_ref().zip(catalogue) {
            ensure!(
                *name == catalogue.name,
                "the catalogue there is named {}, and hosts follow it by that name",
                catalogue.name
            );
        }

        // Hosts order a publisher's choices by this time, so it must rise even if the clock does not.
        let after_last = catalogue.map(|catalogue| catalogue.issued + SignedDuration::from_secs(1));
        let issued = attest::now().max(after_last.unwrap_or(Timestamp::MIN));
        Ok(Self {
            tools: catalogue.map(|catalogue| catalogue.tools.clone()).unwrap_or_default(),
            revocations_restarted: match settings.start_over {
                true => Some(issued),
                false => catalogue.and_then(|catalogue| catalogue.revocations_restarted),
            },
            revoked: previous
                .as_ref()
                .map(|release| release.list.revoked.clone())
                .unwrap_or_default(),
            list_serial: previous
                .as_ref()
                .map_or(0, |release| release.list.serial)
                .saturating_add(1)
                .max(serial),
            manifests: Vec::new(),
            place: place.clone(),
            _lock: lock,
            publisher,
            repository,
            previous,
            issued,
            settings,
            serial,
            tagged,
            last_serial,
        })
    }

    /// Reads and verifies another release in the same repository, by its serial or its tag.
    pub fn read_other(&self, serial_or_tag: &str) -> Result<Release> {
        let tag = serial_or_tag
            .parse()
            .map_or(serial_or_tag.into(), |serial| serial_tag(self.place.tag(), serial));
        let is_plain = tag.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        ensure!(
            is_plain && !tag.starts_with('.'),
            "--from takes a release's serial, or a tag in the same repository"
        );
        let bundles = self
            .repository
            .read_release(&tag)?
            .with_context(|| format!("there is no release at the tag {tag}"))?;
        let release = self.publisher.read_release(&bundles).map_err(not_ours)?;
        let Catalogue { name, serial, .. } = &release.catalogue;
        // The registry chooses what a tag names, so the answer must say that it is what was asked for.
        let is_wanted = match serial_or_tag.parse::<u64>() {
            Ok(wanted) => wanted == *serial && *name == self.name()?,
            Err(_) => Timestamp::now() < release.catalogue.expires,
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
        let (catalogue, list, bundles) = self.sign()?;
        let Self { repository, place, .. } = &self;
        repository.put_manifests(&self.manifests)?;
        let manifest = repository.put_release(&bundles)?;
        const OVERTAKEN: &str = "another release was published there meanwhile; run this again";
        ensure!(repository.read_manifest(place.tag())? == self.tagged, OVERTAKEN);
        let tags = [serial_tag(place.tag(), self.serial), place.tag().into()];
        repository.put_manifests(&tags.map(|tag| (Some(tag), manifest.clone())))?;
        ensure!(repository.read_manifest(place.tag())? == Some(manifest.to_json()), OVERTAKEN);
        if let Err(error) = self.last_serial.save(self.serial) {
            printer::note(format_args!("warning: {error}"));
        }

        let Catalogue { name, serial, expires, tools, .. } = &catalogue;
        printer::status(
            "Published",
            format_args!("release {serial} of {name}, with {} tool(s)", tools.len()),
        );
        printer::status(
            "Renew",
            format_args!(
                "it before {expires}; without a new release, its tools stop at {}",
                list.expires
            ),
        );
        if self.previous.is_none() {
            self.print_how_to_follow(name);
        }
        printer::result(format_args!("{}@{}", place.repository(), manifest.descriptor().digest));
        Ok(())
    }

    fn sign(&self) -> Result<(Catalogue, RevocationList, ReleaseBundles)> {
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
            self.list_serial,
            self.issued,
            self.issued.checked_add(of_list)?,
            self.revoked.clone(),
        );
        let list_bundle = signer.sign(&list.to_statement(), revocations::SUBJECT.as_bytes())?;
        let expires = self.issued.checked_add(of_catalogue)?;
        let mut catalogue =
            Catalogue::new(self.name()?, self.serial, self.issued, expires, &list_bundle);
        catalogue.revocations_restarted = self.revocations_restarted;
        catalogue.tools = self.tools.clone();
        let bundle = signer.sign(&catalogue.to_statement(), catalogue::SUBJECT.as_bytes())?;
        ensure!(
            bundle.len().max(list_bundle.len()) as u64 <= limits::BUNDLE.bytes(),
            "the catalogue or its revocation list would be over the limit of {}; publish several catalogues",
            limits::BUNDLE
        );
        Ok((catalogue, list, ReleaseBundles::new(bundle, list_bundle)))
    }

    fn name(&self) -> Result<CatalogueName> {
        let previous = self.previous.as_ref().map(|release| &release.catalogue.name);
        Ok(match (previous.or(self.settings.name.as_ref()), &self.place) {
            (Some(name), _) => name.clone(),
            (None, Place::Path(folder)) => {
                let name = folder
                    .canonicalize()?
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .parse();
                name.context("name the catalogue with --name")?
            }
            (None, registry) => registry.to_string().parse()?,
        })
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

fn not_ours(fault: CatalogueFault) -> anyhow::Error {
    let cause = fault.to_string();
    anyhow!(
        "refusing to build on the release that is there: {}\n  \
         hint: if another of your credentials signed it, trust both under one name with \
         `ampoule trust add --name NAME`; to disregard it, give --start-over",
        cause.lines().next().unwrap_or_default()
    )
}
