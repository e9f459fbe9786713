//! Finds the security fixes that a source package's changelog names after some version.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::thread;

use ampoule_admission::Version;
use ampoule_admission::component::debian::upstream_version;
use ampoule_base::{Size, files};
use anyhow::{Context, Result, ensure};
use debian_changelog::ChangeLog;
use xshell::{Shell, cmd};

use super::SourcePackage;
use crate::advisory_names::advisories_in;
use crate::cache::Cache;
use crate::pins::{Fetcher, Pin};
use crate::printer::Task;
use crate::step_limits::StepLimits;
use crate::steps::unpack::Packaging;

const MAX_CHANGELOG: Size = Size::mib(64);

/// The security fixes that a pin lacks.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Fixes {
    pub advisories: BTreeSet<String>,
    /// The versions that Debian issued as security updates without naming an advisory.
    pub unnamed: BTreeSet<String>,
}

impl Fixes {
    pub fn is_empty(&self) -> bool {
        self.advisories.is_empty() && self.unnamed.is_empty()
    }

    fn of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut fixes = Self::default();
        for entry in entries {
            if entry.is_security_update && entry.advisories.is_empty() {
                fixes.unnamed.insert(entry.version.to_string());
            }
            fixes.advisories.extend(entry.advisories.iter().cloned());
        }
        fixes
    }
}

/// A reader of Debian's changelogs. It reads each once, since many binary packages share a source.
pub struct Changelogs<'a> {
    cache: &'a Cache,
    by_package: RefCell<BTreeMap<String, Rc<Vec<Entry>>>>,
}

impl<'a> Changelogs<'a> {
    pub fn new(cache: &'a Cache) -> Self {
        Self { cache, by_package: RefCell::default() }
    }

    /// Returns what `package` fixed after an earlier version of itself.
    pub fn since_version(
        &self,
        package: &SourcePackage,
        pinned: &debversion::Version,
    ) -> Result<Fixes> {
        if package.version <= *pinned {
            return Ok(Fixes::default());
        }
        Ok(Fixes::of(after_version(&self.entries(package)?, pinned)))
    }

    /// Returns what was fixed after `pinned`, from the shortened changelog that a binary package
    /// installs.
    pub fn since_version_in_binary(
        &self,
        package: &Pin,
        pinned: &debversion::Version,
    ) -> Result<Fixes> {
        let mut task = Task::start(
            "Reading",
            &format!("the changelog in {} {}", package.name, package.version),
        );
        let file = Fetcher(self.cache).fetch(package, &mut task)?;
        let is_changelog = |path: &Path| {
            path.starts_with("./usr/share/doc") && path.ends_with("changelog.Debian.gz")
        };
        let packed = Packaging::Debian.read_member_bytes(&file, is_changelog)?;
        let entries = parse(&bounded_text(flate2::read::GzDecoder::new(&packed[..]))?);
        let reaches_back = entries.iter().any(|entry| entry.version <= *pinned);
        ensure!(reaches_back, "its changelog does not go back to {pinned}");
        Ok(Fixes::of(after_version(&entries, pinned)))
    }

    /// Returns what `package` fixed after an upstream release, which has none of Debian's patches.
    pub fn since_release(&self, package: &SourcePackage, release: &Version) -> Result<Fixes> {
        let is_first_upload = package.version.debian_revision.as_deref() == Some("1");
        let upstream = package.upstream_version()?;
        if upstream < *release || (upstream == *release && is_first_upload) {
            return Ok(Fixes::default());
        }
        Ok(Fixes::of(after_release(&self.entries(package)?, release)))
    }

    fn entries(&self, package: &SourcePackage) -> Result<Rc<Vec<Entry>>> {
        let key = format!("{} {}", package.pin.package, package.pin.version);
        if let Some(entries) = self.by_package.borrow().get(&key) {
            return Ok(entries.clone());
        }
        let entries = Rc::new(read(self.cache, package)?);
        self.by_package.borrow_mut().insert(key, entries.clone());
        Ok(entries)
    }
}

struct Entry {
    version: debversion::Version,
    is_security_update: bool,
    advisories: BTreeSet<String>,
}

/// Returns the entries that came after `pinned`. A backport such as `1.2-3~deb13u1` stands above
/// the entry `1.2-3`, whose version is higher, so an entry's place counts as well as its version.
fn after_version<'a>(entries: &'a [Entry], pinned: &debversion::Version) -> Vec<&'a Entry> {
    let later = entries.iter().take_while(|entry| entry.version != *pinned);
    later.filter(|entry| entry.version > *pinned).collect()
}

/// Returns the entries that came after the first upload of `release`. That upload names what
/// upstream fixed in the release, and later ones name what Debian patched.
fn after_release<'a>(entries: &'a [Entry], release: &Version) -> Vec<&'a Entry> {
    let upstream =
        |entry: &Entry| upstream_version(&entry.version.to_string()).parse::<Version>().ok();
    let is_later = |entry: &&Entry| upstream(entry).is_none_or(|upstream| upstream >= *release);
    let mut later: Vec<_> = entries.iter().take_while(is_later).collect();
    later.pop_if(|first| upstream(first).as_ref() == Some(release));
    later
}

/// Downloads a source package's changelog, and returns its entries, newest first.
fn read(cache: &Cache, package: &SourcePackage) -> Result<Vec<Entry>> {
    let pin = &package.pin;
    // A native package has one tarball, and the oldest format has a diff in place of a second.
    let diff = pin.file.iter().find(|file| file.name.ends_with(".diff.gz"));
    let holder = pin.debian_tarball().or(diff).or(pin.file.first());
    let holder = holder.with_context(|| format!("{} has no files", pin.package))?;
    let mut task =
        Task::start("Reading", &format!("the changelog of {} {}", pin.package, pin.version));
    let path = Fetcher(cache).fetch(holder, &mut task)?;
    let text = match diff {
        Some(_) => added_by_diff(&bounded_text(flate2::read::GzDecoder::new(File::open(path)?))?),
        None if pin.debian_tarball().is_some() => from_tarball(&path, "debian/changelog")?,
        None => from_tarball(&path, "*/debian/changelog")?,
    };
    let entries = parse(&text);
    ensure!(
        entries.first().is_some_and(|newest| newest.version == package.version),
        "{} holds no changelog for {}",
        holder.name,
        pin.version
    );
    Ok(entries)
}

fn parse(text: &str) -> Vec<Entry> {
    let entry = |entry: debian_changelog::Entry| {
        let suites = entry.distributions().unwrap_or_default();
        Some(Entry {
            version: entry.version()?,
            is_security_update: suites.iter().any(|suite| suite.ends_with("-security")),
            advisories: advisories_in(&entry.to_string()),
        })
    };
    ChangeLog::parse_relaxed(text).iter().filter_map(entry).collect()
}

/// Reads a text file out of a tarball. It runs the host's tar, which knows every compression that
/// Debian has used.
pub(super) fn from_tarball(tarball: &Path, member: &str) -> Result<String> {
    let shell = Shell::new()?;
    let tar = cmd!(
        shell,
        "tar --force-local --wildcards --no-wildcards-match-slash -xOf {tarball} {member}"
    );
    // xshell would read all that tar prints, and the size of a changelog must be bounded.
    let mut tar = Command::from(tar);
    let limits = StepLimits::start()?;
    let mut tar =
        tar.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().context("cannot run tar")?;
    let output = tar.stdout.take().context("tar has no output")?;
    let (text, status) = thread::scope(|scope| {
        let reader = scope.spawn(|| bounded_text(output));
        let status = limits.wait_for(tar, &[], || Ok(()));
        (reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), status)
    });
    let status = status.context("tar was stopped")?;
    let text = text?;
    ensure!(status.success(), "tar found no {member} in the package ({status})");
    Ok(text)
}

fn bounded_text(source: impl Read) -> Result<String> {
    let bytes = files::read_to_limit(source, MAX_CHANGELOG).context("cannot read the changelog")?;
    // The oldest entries of many packages are not UTF-8.
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Returns the changelog that a package's `.diff` adds.
fn added_by_diff(diff: &str) -> String {
    let is_header = |line: &str| line.starts_with("+++ ") && line.contains("/debian/changelog");
    let hunk = diff.lines().skip_while(|line| !is_header(line)).skip(2);
    hunk.map_while(|line| Some(format!("{}\n", line.strip_prefix('+')?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changelog(entries: &[(&str, &str, &str)]) -> String {
        let signature = " -- Test <test@example.org>  Thu, 01 Jan 2026 00:00:00 +0000";
        let entry = |(version, suite, change): &(&str, &str, &str)| {
            format!("lib ({version}) {suite}; urgency=low\n\n  * {change}\n\n{signature}\n\n")
        };
        entries.iter().map(entry).collect()
    }

    fn entries() -> Vec<Entry> {
        parse(&changelog(&[
            ("1:1.2+dfsg-2~deb13u3", "trixie-security", "Fix an overflow."),
            ("1:1.2+dfsg-2~deb13u2", "trixie-security", "Fix GHSA-2222-3333-4444."),
            ("1:1.2+dfsg-2~deb13u1", "trixie", "Rebuild."),
            ("1:1.2+dfsg-2", "unstable", "Patch CVE-2026-0003."),
            ("1:1.2+dfsg-1", "unstable", "New release, which fixes CVE-2026-0002."),
            ("1.1-1", "unstable", "New release, which fixes CVE-2026-0001."),
        ]))
    }

    #[test]
    fn a_debian_version_lacks_what_stands_above_it() {
        let entries = entries();
        let fixes = Fixes::of(after_version(&entries, &"1:1.2+dfsg-2~deb13u1".parse().unwrap()));
        assert_eq!(Vec::from_iter(fixes.advisories), ["GHSA-2222-3333-4444"]);
        assert_eq!(Vec::from_iter(fixes.unnamed), ["1:1.2+dfsg-2~deb13u3"]);
    }

    #[test]
    fn a_release_lacks_debians_patches_and_not_its_own_fixes() {
        let entries = entries();
        let lacks = |release: &str| {
            Fixes::of(after_release(&entries, &release.parse().unwrap())).advisories
        };
        assert_eq!(Vec::from_iter(lacks("1.2")), ["CVE-2026-0003", "GHSA-2222-3333-4444"]);
        for older in ["1.1", "1.1.5"] {
            assert_eq!(
                Vec::from_iter(lacks(older)),
                ["CVE-2026-0002", "CVE-2026-0003", "GHSA-2222-3333-4444"]
            );
        }
    }

    #[test]
    fn the_oldest_source_format_has_its_changelog_in_a_diff() {
        let text = changelog(&[("1.0-2", "unstable", "Fix CVE-2026-0001.")]);
        let added: String = text.lines().map(|line| format!("+{line}\n")).collect();
        let diff = format!(
            "--- a/debian/changelog\n+++ b/debian/changelog\n@@ -0,0 +1,6 @@\n{added}--- a/debian/rules\n"
        );
        assert_eq!(added_by_diff(&diff), text);
    }
}
