//! Looks up the binary and source packages that Debian's archive has today.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ampoule_admission::component::debian::upstream_version;
use ampoule_admission::component::synonyms_of;
use ampoule_base::error::describe;
use ampoule_base::text::{excerpt, suggestion};
use ampoule_base::{Architecture, Digest};
use anyhow::{Context, Result, anyhow};
use deb822_fast::Paragraph;
use debversion::Version;
use percent_encoding::percent_decode_str;

use super::apt::{Apt, Index};
use super::{STABLE, UNSTABLE};
use crate::cache::Cache;
use crate::image::architecture::BUILD_MACHINE;
use crate::pins;
use crate::pins::{Location, Pin, SourcePackagePin};
use crate::recipe::DebianName;
use crate::toolchain::DebianRequest;

/// The packages that others depend on only for their install scripts or their services, or that no
/// image may hold.
#[rustfmt::skip]
const INSTALLERS_AND_SHELLS: &[&str] = &[
    "adduser", "debconf", "dpkg", "init-system-helpers", "lsb-base", "sensible-utils", "sgml-base",
    "sysvinit-utils", "ucf", "xml-core", "bash", "busybox", "dash",
];

/// A client of Debian's archive. It downloads each index once, when that is first needed.
pub struct Archive<'a> {
    cache: &'a Cache,
    indexes: RefCell<BTreeMap<(String, Index, Architecture), Download>>,
}

/// The result of downloading an index. A failure is remembered too, so that a mirror which is down
/// is not waited for again.
type Download = Result<Rc<Apt>, String>;

/// One version of a binary package.
pub struct BinaryPackage {
    pub version: Version,
    pub source: String,
    pub source_version: Version,
    /// The first line of its description.
    pub summary: String,
    /// What it recommends, each as the names of the packages that would do.
    pub recommends: Vec<Vec<String>>,
    /// The package's digest and location. An index gives these, and a control file does not.
    pub file: Option<Pin>,
}

impl BinaryPackage {
    /// Reads an index's record, or a package's own control file.
    pub fn from_record(record: &Paragraph) -> Option<Self> {
        let version = record.get("Version")?;
        // The field is `NAME (VERSION)`, and leaves out what is the same as for the binary package.
        let source = record.get("Source").or(record.get("Package"))?;
        let (source, source_version) = source.split_once(' ').unwrap_or((source, version));
        let file = || {
            Some(Pin {
                name: record.get("Package")?.into(),
                version: version.into(),
                digest: Digest::from_hex(record.get("SHA256")?).ok()?,
                locations: vec![Location::in_pool(record.get("Filename")?)],
            })
        };
        let names = |choice: &str| {
            let words = choice.split('|').flat_map(|one| one.trim().split([' ', '(', ':']).next());
            words.map(String::from).collect()
        };
        Some(Self {
            recommends: record
                .get("Recommends")
                .into_iter()
                .flat_map(|text| text.split(','))
                .map(names)
                .collect(),
            file: file(),
            version: version.parse().ok()?,
            source: source.into(),
            summary: record
                .get("Description")
                .and_then(|text| text.lines().next())
                .unwrap_or_default()
                .into(),
            source_version: source_version.trim_matches(['(', ')', ' ']).parse().ok()?,
        })
    }
}

/// One version of a source package.
#[derive(Clone)]
pub struct SourcePackage {
    pub version: Version,
    /// The source format, such as `3.0 (quilt)`.
    pub format: String,
    pub pin: SourcePackagePin,
}

impl SourcePackage {
    pub fn upstream_version(&self) -> Result<ampoule_admission::Version> {
        Ok(upstream_version(&self.pin.version).parse()?)
    }

    /// Reads an index's record, and lists only the binary packages that `architecture` has.
    fn from_record(suite: &str, architecture: Architecture, record: &Paragraph) -> Option<Self> {
        let version = record.get("Version")?;
        let folder = record.get("Directory")?;
        let file = |line: &str| {
            let [digest, _size, name] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(Pin {
                name: name.into(),
                version: version.into(),
                digest: Digest::from_hex(digest).ok()?,
                locations: Location::with_snapshots(&[Location::in_pool(&format!(
                    "{folder}/{name}"
                ))]),
            })
        };
        let is_needed =
            |line: &&str| !line.is_empty() && !line.ends_with(".dsc") && !line.ends_with(".asc");
        let files = record.get("Checksums-Sha256")?.lines().map(str::trim).filter(is_needed);
        let own = architecture.debian_name();
        let matching = ["any", "all", "linux-any", &format!("any-{own}"), own];
        // Each line is `NAME TYPE SECTION PRIORITY arch=A,B`.
        let is_for_us = |line: &&str| {
            let mut architectures = line.split(['=', ',', ' ']).skip(4);
            line.contains(" deb ") && architectures.any(|name| matching.contains(&name))
        };
        let binaries = record.get("Package-List").unwrap_or_default().lines().map(str::trim);
        let binaries = binaries.filter(is_for_us).filter_map(|line| line.split(' ').next());
        Some(Self {
            version: version.parse().ok()?,
            format: record.get("Format").unwrap_or("1.0").into(),
            pin: SourcePackagePin {
                suite: suite.into(),
                package: record.get("Package")?.into(),
                version: version.into(),
                binaries: binaries.map(String::from).collect(),
                file: files.map(file).collect::<Option<_>>()?,
            },
        })
    }
}

impl<'a> Archive<'a> {
    pub fn new(cache: &'a Cache) -> Self {
        Self { cache, indexes: RefCell::default() }
    }

    /// Pins the packages that `request` names, with all that they depend on unless it sets `alone`.
    pub fn resolve(
        &self,
        request: &DebianRequest,
        architecture: Architecture,
        old: &[Pin],
    ) -> Result<Vec<Pin>> {
        let apt = self.index(&request.suite, Index::Binaries, architecture)?;
        let installers = INSTALLERS_AND_SHELLS.iter().copied().filter(|_| request.whole);
        let assumed = &installers.chain(request.without.iter().map(String::as_str)).collect();
        let listing = apt.downloads_for(&request.packages, assumed).map_err(|error| {
            let known = apt.package_names().unwrap_or_default();
            let place = match architecture {
                BUILD_MACHINE => String::new(),
                other => format!(" for {other}"),
            };
            let is_unknown =
                |name: &&String| !known.is_empty() && known.lines().all(|line| line != *name);
            match request.packages.iter().find(is_unknown) {
                Some(name) => anyhow!(
                    "Debian's {} has no package {name}{place}{}",
                    request.suite,
                    suggestion(name, known.lines())
                ),
                None => error,
            }
        })?;
        let parse = |line| {
            pin_from(line)
                .with_context(|| format!("apt printed an unexpected line: {}", excerpt(line)))
        };
        let mut resolved = listing.lines().map(parse).collect::<Result<Vec<_>>>()?;
        resolved.retain(|pin| !request.alone || request.packages.contains(&pin.name));
        resolved.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(resolved.into_iter().map(|pin| pins::prefer_old(pin, old)).collect())
    }

    /// Returns the newest version of each of `names` that the suite has.
    pub fn binaries(
        &self,
        suite: &str,
        architecture: Architecture,
        names: &BTreeSet<&str>,
    ) -> Result<BTreeMap<String, BinaryPackage>> {
        let records = self.index(suite, Index::Binaries, architecture)?.newest_records(names)?;
        let read = |record: &Paragraph| {
            Some((record.get("Package")?.into(), BinaryPackage::from_record(record)?))
        };
        records
            .iter()
            .map(read)
            .collect::<Option<_>>()
            .context("Debian's index has a damaged record")
    }

    /// Returns the newest version of a source package, if the suite has it.
    pub fn source(&self, suite: &str, name: &str) -> Result<Option<SourcePackage>> {
        // A source package is compiled by the machine that builds, and for that machine.
        let apt = self.index(suite, Index::Sources, BUILD_MACHINE)?;
        let records = apt.records(&["showsrc", "--only-source", "--", name])?;
        // The archive keeps superseded sources for as long as some binary was built with them.
        let is_current = |record: &&Paragraph| {
            record.get("Package") == Some(name) && record.get("Extra-Source-Only") != Some("yes")
        };
        let read = |record| SourcePackage::from_record(suite, BUILD_MACHINE, record);
        let versions: Option<Vec<_>> = records.iter().filter(is_current).map(read).collect();
        let versions = versions.with_context(|| format!("Debian's record of {name} is damaged"))?;
        // Of two equal versions this takes the first, which is the main pool's.
        Ok(versions.into_iter().rev().max_by(|left, right| left.version.cmp(&right.version)))
    }

    /// Returns the newest version of a source package, and fails if the suite lacks it.
    pub fn required_source(&self, suite: &str, name: &str) -> Result<SourcePackage> {
        self.source(suite, name)?.with_context(|| {
            format!("Debian's {suite} has no source package {name}; `apt-cache show PACKAGE` gives a package's `Source`")
        })
    }

    /// Returns the source package that tells what came after an upstream release. That is the
    /// stable one, unless the release is already ahead of it.
    pub fn package_to_follow(
        &self,
        name: &str,
        release: &ampoule_admission::Version,
    ) -> Result<SourcePackage> {
        match self.source(STABLE, name)? {
            Some(stable) if stable.upstream_version()? >= *release => Ok(stable),
            Some(stable) => Ok(self.source(UNSTABLE, name)?.unwrap_or(stable)),
            None => self.source(UNSTABLE, name)?.with_context(|| {
                let is_source = |other: &&str| matches!(self.source(STABLE, other), Ok(Some(_)));
                let remedy = match synonyms_of(name).find(is_source) {
                    Some(other) => format!("write `debian-name = \"{other}\"`"),
                    None => {
                        "give the right one as `debian-name`, or set `check-updates = false`".into()
                    }
                };
                format!("Debian has no source package {name}; {remedy}")
            }),
        }
    }

    /// Returns a sentence for each index that was used although it has expired.
    pub fn expired_indexes(&self) -> BTreeSet<String> {
        self.indexes.borrow().values().flatten().flat_map(|apt| apt.expired.clone()).collect()
    }

    fn index(&self, suite: &str, index: Index, architecture: Architecture) -> Result<Rc<Apt>> {
        // A lock may be a stranger's, and its suite is about to be written into apt's settings.
        let suite = &*DebianName::try_from(suite.to_owned())?.0;
        let update = || {
            Apt::update(self.cache, suite, index, architecture)
                .map(Rc::new)
                .map_err(|error| describe(error.as_ref()))
        };
        let mut indexes = self.indexes.borrow_mut();
        indexes
            .entry((suite.into(), index, architecture))
            .or_insert_with(update)
            .clone()
            .map_err(|cause| anyhow!(cause))
    }
}

/// Reads `'URL' NAME_VERSION_ARCH.deb SIZE SHA256:HEX`.
fn pin_from(line: &str) -> Option<Pin> {
    let [url, file, _size, hash] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
    let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    let path = decode(url.trim_matches('\'').rsplit_once("/pool/")?.1)?;
    let mut parts = file.split('_');
    Some(Pin {
        name: parts.next()?.into(),
        version: decode(parts.next()?)?,
        digest: Digest::from_hex(hash.strip_prefix("SHA256:")?).ok()?,
        locations: Location::with_snapshots(&[Location::in_pool(&format!("pool/{path}"))]),
    })
}
