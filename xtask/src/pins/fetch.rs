//! Downloads by digest. A file enters the cache only once its digest is known.

use std::fmt::Display;
use std::fs;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use ampoule_base::error::describe;
use ampoule_base::files::failed_to;
use ampoule_base::text::excerpt;
use ampoule_base::{Digest, Hasher, Size};
use ampoule_store::remote::{RemoteError, Repository};
use anyhow::{Context, Result, bail, ensure};

use super::vendored::{self, Vendored};
use super::{Location, Pin, http, mirrors};
use crate::cache::Cache;
use crate::printer::Task;

const MAX_DOWNLOAD: Size = Size::mib(2048);

/// Downloads pinned files into a cache.
#[derive(Clone, Copy)]
pub struct Fetcher<'a>(pub &'a Cache);

impl Fetcher<'_> {
    /// Returns the path of the pin's file, if the cache has it.
    fn cached(self, pin: &Pin) -> Option<PathBuf> {
        Some(self.0.download(pin.digest)).filter(|path| has_digest(path, pin.digest))
    }

    /// Returns whether the cache has a file with `digest`.
    pub fn has(self, digest: Digest) -> bool {
        has_digest(&self.0.download(digest), digest)
    }

    /// Returns whether the cache has a file with `digest`, after taking it from `AMPOULE_VENDOR` if
    /// that has it.
    pub fn has_or_restores(self, digest: Digest, task: &mut Task) -> Result<bool> {
        if self.has(digest) {
            return Ok(true);
        }
        let Some(Vendored { place, repository }) = vendored::open()? else { return Ok(false) };
        match self.copy_from(repository, digest, task) {
            Err(error) if matches!(error.downcast_ref(), Some(RemoteError::MissingBlob(_))) => {
                Ok(false)
            }
            copied => copied
                .map(|()| true)
                .with_context(|| format!("cannot read {} ({place})", vendored::SETTING)),
        }
    }

    /// Stores the blob with `digest` from a repository that `vendor` wrote.
    pub fn copy_from(self, repository: &Repository, digest: Digest, task: &mut Task) -> Result<()> {
        let found = http::with_retries(|| {
            self.store(repository.open_blob(digest, MAX_DOWNLOAD.bytes())?, "a saved file", task)
        })?;
        if found != digest {
            self.discard(found);
            bail!(
                "its file {digest} has other contents\n  \
                 hint: it is damaged; remove it there, and run `cargo xtask vendor` again"
            );
        }
        Ok(())
    }

    /// Fails unless `downloaded`, which came from `source`, is the pin's digest.
    pub fn require_pinned(pin: &Pin, source: impl Display, downloaded: Digest) -> Result<()> {
        ensure!(
            downloaded == pin.digest,
            "{} from {source} has the wrong digest\n  pinned      {}\n  downloaded  {downloaded}\n  \
             hint: the mirror or upstream changed the file; find out why before you lock it again",
            pin.label(),
            pin.digest
        );
        Ok(())
    }

    /// Does what [`Self::fetch`] does, with a task of its own that shows only if the cache lacks the
    /// file.
    pub fn fetch_one(self, pin: &Pin) -> Result<PathBuf> {
        self.cached(pin)
            .map_or_else(|| self.fetch(pin, &mut Task::start("Fetching", &pin.name)), Ok)
    }

    /// Returns the path of the pin's file, downloading it if need be. Its digest has just been
    /// checked.
    pub fn fetch(self, pin: &Pin, task: &mut Task) -> Result<PathBuf> {
        let path = self.0.download(pin.digest);
        if self.has_or_restores(pin.digest, task)? {
            return Ok(path);
        }
        let is_right = |path: &PathBuf| has_digest(path, pin.digest);
        let label = pin.label();
        if let Some(copy) = pin.locations.iter().flat_map(mirrors::local_copies).find(is_right)
            && self.store(File::open(copy)?, &label, task)? == pin.digest
        {
            return Ok(path);
        }

        let mut failures = String::new();
        for location in &pin.locations {
            let urls = mirrors::urls(location).unwrap_or_else(|advice| {
                failures += &format!("\n  {location}: {advice}");
                Vec::new()
            });
            for url in urls {
                match self.download(&url, &label, task) {
                    Ok(digest) if digest == pin.digest => return Ok(path),
                    // Debian may have repacked this version, so the difference is no alarm.
                    Ok(digest) if matches!(location, Location::Upstream(_)) => {
                        self.discard(digest);
                        failures += &format!("\n  {location}: this is not the file that is pinned");
                    }
                    // The next location is not tried, since somebody should look into this.
                    Ok(digest) => {
                        self.discard(digest);
                        Self::require_pinned(pin, location, digest)?;
                    }
                    Err(error) => {
                        let line = format!("\n  {location}: {}", excerpt(describe(error.as_ref())));
                        if !failures.ends_with(&line) {
                            failures += &line;
                        }
                    }
                }
            }
        }
        let mirror = pin.locations.iter().find_map(mirrors::setting_for);
        let mirror =
            mirror.map(|setting| format!("\n  hint: set {setting} to a mirror that has it"));
        bail!(
            "cannot download {label}{failures}{}\n  {}",
            mirror.unwrap_or_default(),
            vendored::hint()
        )
    }

    /// Stores whatever is at `url` under its own digest, and returns that.
    pub fn download(self, url: &str, label: &str, task: &mut Task) -> Result<Digest> {
        http::get(url, |response| self.store(response, label, task))
    }

    /// Stores all of `source` under its own digest, and returns that.
    pub fn store(self, mut source: impl Read, label: &str, task: &mut Task) -> Result<Digest> {
        let scratch = self.0.scratch()?;
        let draft = scratch.path.join("download");
        let cannot_write = |error| failed_to("write", &draft, &error);
        let mut file = File::create(&draft).map_err(cannot_write)?;
        let mut hasher = Hasher::default();
        let mut buffer = vec![0; 256 << 10];
        let mut total = 0;
        while let length @ 1.. = source.read(&mut buffer).context("the download broke off")? {
            total += length as u64;
            ensure!(total <= MAX_DOWNLOAD.bytes(), "it is over the limit of {MAX_DOWNLOAD}");
            hasher.update(&buffer[..length]);
            file.write_all(&buffer[..length]).map_err(cannot_write)?;
            task.update(format!("fetching {label}, {} MiB", total >> 20));
        }
        let digest = hasher.finish();
        self.0.add_download(&draft, digest).map_err(cannot_write)?;
        Ok(digest)
    }

    /// Removes a file that came in place of another.
    fn discard(self, digest: Digest) {
        let _ = fs::remove_file(self.0.download(digest));
    }
}

fn has_digest(path: &Path, digest: Digest) -> bool {
    File::open(path).and_then(Digest::of_reader).is_ok_and(|found| found == digest)
}
