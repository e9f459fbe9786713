//! Downloads by digest. A file enters the cache only once its digest is known.

use std::fmt::Display;
use std::fs;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use ampoule_base::error::describe;
use ampoule_base::files::failed_to;
use ampoule_base::text::excerpt;
use ampoule_base::{Digest, Hasher, Size};
use anyhow::{Result, anyhow, bail, ensure};
use reqwest::blocking::{Client, Response};

use super::{Pin, mirrors};
use crate::cache::Cache;
use crate::printer::Task;

const MAX_DOWNLOAD: Size = Size::mib(2048);
/// The time limit for each read, not for the whole download.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const ATTEMPTS: u32 = 3;

static CLIENT: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| {
    let builder =
        Client::builder().user_agent(concat!("ampoule-build/", env!("CARGO_PKG_VERSION")));
    builder.connect_timeout(Duration::from_secs(20)).timeout(READ_TIMEOUT).build()
});

/// Requests `url`, and returns the response if it is a success. Errors leave out the URL, since a
/// mirror's may hold a password.
pub fn get(url: &str) -> Result<Response> {
    let client = CLIENT.as_ref().map_err(|error| anyhow!("cannot set up HTTPS: {error}"))?;
    Ok(client
        .get(url)
        .send()
        .and_then(Response::error_for_status)
        .map_err(reqwest::Error::without_url)?)
}

/// Downloads pinned files into a cache.
#[derive(Clone, Copy)]
pub struct Fetcher<'a>(pub &'a Cache);

impl Fetcher<'_> {
    /// Returns the path of the pin's file, if the cache has it.
    pub fn cached(self, pin: &Pin) -> Option<PathBuf> {
        Some(self.0.download(pin.digest)).filter(|path| has_digest(path, pin.digest))
    }

    /// Returns whether the cache has a file with `digest`.
    pub fn has(self, digest: Digest) -> bool {
        has_digest(&self.0.download(digest), digest)
    }

    /// Fails unless `downloaded`, which came from `source`, is the pin's digest.
    pub fn require_pinned(pin: &Pin, source: impl Display, downloaded: Digest) -> Result<()> {
        ensure!(
            downloaded == pin.digest,
            "{} from {source} has the wrong digest\n  pinned      {}\n  downloaded  {downloaded}\n  \
             hint: the mirror or upstream changed the file; find out why before you lock it again",
            excerpt(format!("{} {}", pin.name, pin.version)),
            pin.digest
        );
        Ok(())
    }

    /// Returns the path of the pin's file, downloading it if need be. Its digest has just been
    /// checked.
    pub fn fetch(self, pin: &Pin, task: &mut Task) -> Result<PathBuf> {
        if let Some(path) = self.cached(pin) {
            return Ok(path);
        }
        let path = self.0.download(pin.digest);
        let is_right = |path: &PathBuf| has_digest(path, pin.digest);
        let label = excerpt(format!("{} {}", pin.name, pin.version));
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
                    // The next location is not tried, since somebody should look into this.
                    Ok(digest) => {
                        let _ = fs::remove_file(self.0.download(digest));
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
        bail!("cannot download {label}{failures}")
    }

    /// Stores whatever is at `url` under its own digest, and returns that.
    pub fn download(self, url: &str, label: &str, task: &mut Task) -> Result<Digest> {
        let mut attempt = 1;
        loop {
            let result = get(url).and_then(|response| self.store(response, label, task));
            let is_transient =
                result.as_ref().is_err_and(|error| match error.downcast_ref::<reqwest::Error>() {
                    Some(error) => error.status().map_or(!error.is_dns(), |status| {
                        status.is_server_error() || status == 429
                    }),
                    None => error.is::<Interrupted>(),
                });
            if !is_transient || attempt == ATTEMPTS {
                return result;
            }
            std::thread::sleep(Duration::from_secs(attempt.into()));
            attempt += 1;
        }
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
        while let length @ 1.. = source.read(&mut buffer).map_err(Interrupted)? {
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
}

fn has_digest(path: &Path, digest: Digest) -> bool {
    File::open(path).and_then(Digest::of_reader).is_ok_and(|found| found == digest)
}

#[derive(Debug, thiserror::Error)]
#[error("the download broke off: {0}")]
struct Interrupted(std::io::Error);
