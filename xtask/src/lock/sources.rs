//! Pins upstream releases, Debian source packages and patches.

use std::collections::BTreeSet;
use std::path::Path;

use ampoule_admission::component::debian::without_marks;
use ampoule_base::Digest;
use ampoule_base::error::describe;
use ampoule_base::text::{excerpt, printable, suggestion};
use anyhow::{Result, bail, ensure};

use super::{Locker, OldPins};
use crate::debian::series;
use crate::pins::{Fetcher, LocalPin, Location, Lock, Pin, SourcePackagePin, mirrors};
use crate::printer::Task;
use crate::recipe::{DebianSource, SkippedPatch, Source};
use crate::steps::tree::read_output;
use crate::{pins, printer};

impl Locker<'_> {
    /// Returns a lock that holds `sources` and their patches, which are read from `folder`.
    pub(super) fn pin_sources(
        &self,
        sources: &[Source],
        folder: &Path,
        old: &Lock,
    ) -> Result<Lock> {
        let mut lock = Lock::default();
        for source in sources {
            match (&source.debian, source.release_in(old)) {
                (Some(debian), _) => {
                    let package = self.pin_package(source, debian, old)?;
                    self.warn_of_absent_patches(source, &package)?;
                    lock.source_packages.push(package);
                }
                (None, Some(pin)) => lock.source.push(pin.clone()),
                (None, None) => {
                    let name = source.name.as_str();
                    let version = source.version.as_str();
                    lock.source.push(self.pin_file(
                        name,
                        version,
                        &source.locations,
                        &old.source,
                    )?);
                }
            }
            for path in &source.patches {
                let digest = Digest::of(read_output(folder, path.as_str())?);
                lock.patch.push(LocalPin { path: path.to_string(), digest });
            }
        }
        Ok(lock)
    }

    /// Warns of each skipped patch that Debian's series lacks. That is no error, since Debian may
    /// drop a patch in an update that must not be held up.
    fn warn_of_absent_patches(&self, source: &Source, package: &SourcePackagePin) -> Result<()> {
        if source.skip_patches.is_empty() {
            return Ok(());
        }
        let patches = series::patches_of(self.cache, package)?;
        for SkippedPatch(name) in source.skip_patches.values().flatten() {
            let is_named =
                |patch: &String| patch == name || (name.ends_with('/') && patch.starts_with(name));
            if !patches.iter().any(is_named) {
                printer::note(format_args!(
                    "warning: {source} skips {name}, which is not in Debian's series{}",
                    printable(suggestion(name, &patches))
                ));
            }
        }
        Ok(())
    }

    fn pin_package(
        &self,
        source: &Source,
        debian: &DebianSource,
        old: &Lock,
    ) -> Result<SourcePackagePin> {
        let pinned = source.package_in(old);
        if let Some(pin) =
            pinned.filter(|_| self.old_pins == OldPins::Keep || !source.check_updates)
        {
            return Ok(pin.clone());
        }
        let suite = &debian.suite.0;
        let name = &debian.package.0;
        let package = self.archive.required_source(suite, name)?;
        if let Some(pin) = pinned.filter(|pin| pin.is_same_package(&package.pin)) {
            return Ok(pin.clone());
        }
        let upstream = package.upstream_version()?;
        ensure!(
            upstream.as_str() == source.version.as_str(),
            "Debian's {suite} has {name} {}, whose upstream version is not {}\n  hint: write `version = \"{upstream}\"`",
            package.version,
            source.version
        );
        ensure!(
            package.format == "3.0 (quilt)" && package.pin.is_consistent(),
            "Debian's {name} has the format {}, which keeps no patch series\n  hint: give its tarball in `locations`",
            excerpt(&package.format)
        );
        // The index has the digests. This only shows that the pool has the files.
        for file in &package.pin.file {
            Fetcher(self.cache).fetch_one(file)?;
        }
        printer::status(
            "Pinned",
            format_args!("{name} {}, by Debian's signed index", package.version),
        );
        Ok(package.pin)
    }

    /// Pins one file. A version that is pinned already keeps its digest. A new one gets the digest
    /// on which every reachable location agrees.
    pub(super) fn pin_file(
        &self,
        name: &str,
        version: &str,
        locations: &[Location],
        old: &[Pin],
    ) -> Result<Pin> {
        let pin = |digest| Pin {
            name: name.into(),
            version: version.into(),
            digest,
            locations: Location::with_snapshots(locations),
        };
        if let Some(old) = pins::find(old, name, version) {
            return Ok(pin(old.digest));
        }
        // Revocations and scanners go by the version, so old bytes must never get a new one.
        let hint = "hint: change `locations` together with `version`";
        if let Some(other) =
            locations.iter().find(|location| is_of_another_version(location, version))
        {
            bail!("{other} is not version {version} of {name}\n  {hint}");
        }
        let (digest, details) = self.download_from_all(name, version, locations)?;
        if let Some(old) = old
            .iter()
            .find(|old| old.digest == digest && (old.name == name || old.version != version))
        {
            bail!(
                "{name} {version} would be the same file as {} {}\n  {hint}",
                excerpt(&old.name),
                excerpt(&old.version)
            );
        }
        printer::status(
            "Pinned",
            format_args!("{name} {version}; compare it with upstream's digest{details}"),
        );
        Ok(pin(digest))
    }

    /// Downloads the file from every location. Returns the digest on which they agree, and a line
    /// for each location that says what was found there.
    fn download_from_all(
        &self,
        name: &str,
        version: &str,
        locations: &[Location],
    ) -> Result<(Digest, String)> {
        let mut task = Task::start("Fetching", name);
        let mut digests = BTreeSet::new();
        let mut details = String::new();
        for location in locations {
            let url = mirrors::urls(location)
                .map_err(anyhow::Error::msg)
                .map(|urls| with_https(&urls[0]));
            let found = url.and_then(|url| Fetcher(self.cache).download(&url, name, &mut task));
            digests.extend(found.as_ref().ok().copied());
            let result = found.map_or_else(
                |error| excerpt(describe(error.as_ref())),
                |digest| digest.to_string(),
            );
            details += &format!("\n  {location}\n    {result}");
        }
        match Vec::from_iter(digests)[..] {
            [] => bail!("cannot download {name} {version}{details}"),
            [digest] => Ok((digest, details)),
            _ => bail!(
                "the locations of {name} {version} hold different files; keep those that agree{details}"
            ),
        }
    }
}

/// Returns whether the name of the file shows that it is not `version`. Many names show nothing.
fn is_of_another_version(location: &Location, version: &str) -> bool {
    let text = location.to_string();
    let file =
        text.split(['?', '#']).next().unwrap_or_default().rsplit('/').next().unwrap_or_default();
    let stated = match location {
        Location::Crate { version: stated, .. } => return stated != version,
        Location::Url(_) => file.to_owned(),
        _ => without_marks(file.split_once('_').map_or(file, |(_name, rest)| rest)),
    };
    // Only the leading numbers are compared, since projects spell what follows them in many ways.
    let leading = |text: &'_ str| -> Vec<u64> {
        let numbers =
            text.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
        numbers.split('.').map_while(|number| number.parse().ok()).collect()
    };
    let words = stated.split(['-', '_']).map(|word| leading(word.trim_start_matches('v')));
    let in_name: Vec<_> = words.filter(|numbers| numbers.len() > 2).collect();
    !in_name.is_empty() && !in_name.contains(&leading(version))
}

/// Turns an `http` URL into `https`, unless it stays on this machine. A first download has no
/// digest to protect it, so it needs TLS.
pub(super) fn with_https(url: &str) -> String {
    let host = reqwest::Url::parse(url).ok().and_then(|url| url.host_str().map(String::from));
    match url.strip_prefix("http://") {
        Some(rest) if !matches!(host.as_deref(), Some("localhost" | "127.0.0.1" | "[::1]")) => {
            format!("https://{rest}")
        }
        _ => url.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_that_names_another_version_is_noticed() {
        for (location, version, is_another) in [
            ("debian:pool/main/z/zlib/zlib_1.3.dfsg+really1.3.1.orig.tar.gz", "1.3.1", false),
            ("debian:pool/main/z/zlib/zlib_1.3.dfsg+really1.3.1.orig.tar.gz", "1.3.2", true),
            (
                "debian:pool/main/g/gm/gm_1.4+really1.3.45+hg17696.orig.tar.xz",
                "1.3.45+hg17696",
                false,
            ),
            (
                "debian:pool/main/w/wasi/wasi_0.0~git20241209.574b88d.orig.tar.xz",
                "0.0.20241209",
                false,
            ),
            ("https://example.org/v1.3.1.tar.gz?signed=1", "1.3.2", true),
            ("https://example.org/Python-3.13.0rc1.tar.xz", "3.13.0rc1", false),
            ("https://example.org/sqlite-autoconf-3460100.tar.gz", "3.46.1", false),
            ("crate:ripgrep/15.2.0", "15.3.0", true),
        ] {
            let location = Location::try_from(location.to_owned()).unwrap();
            assert_eq!(
                is_of_another_version(&location, version),
                is_another,
                "{location} {version}"
            );
        }
    }
}
