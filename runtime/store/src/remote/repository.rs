//! Blobs and manifests, whether they are in a registry or on disk. Nothing read from either is
//! trusted.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::io::Read;
use std::time::{Duration, Instant};

use ampoule_base::text::excerpt;
use ampoule_base::{Digest, Size, files};
use reqwest::StatusCode;

use super::address::Place;
use super::layout::Layout;
use super::oci::{Descriptor, EMPTY_CONFIG, INDEX_TYPE, Index, MANIFEST_TYPE, Manifest};
use super::referrers_tag;
use super::registry::Registry;
use crate::download::{RemoteError, with_retries};

/// An open repository. Threads may share it.
pub struct Repository(Storage);

enum Storage {
    Registry(Box<Registry>),
    Layout(Layout),
}

impl Repository {
    /// Opens `place` for reading. A registry is reached over HTTPS, unless `plain_http` is set or it
    /// is on this machine.
    pub fn for_reading(place: &Place, plain_http: bool) -> Result<Self, RemoteError> {
        Ok(Self(match place {
            Place::Registry(address) => {
                Storage::Registry(Registry::open(address, plain_http, "pull")?.into())
            }
            Place::Path(path) => Storage::Layout(Layout::open(path)?),
        }))
    }

    /// Opens `place` for reading and writing. A folder is made if it is absent or empty.
    pub fn for_writing(place: &Place, plain_http: bool) -> Result<Self, RemoteError> {
        Ok(Self(match place {
            Place::Registry(address) => {
                Storage::Registry(Registry::open(address, plain_http, "pull,push")?.into())
            }
            Place::Path(path) => Storage::Layout(Layout::create(path)?),
        }))
    }

    /// Makes every request to a registry fail that would start more than `patience` from now.
    #[must_use]
    pub fn giving_up_after(mut self, patience: Duration) -> Self {
        if let Storage::Registry(registry) = &mut self.0 {
            registry.session.deadline = Instant::now().checked_add(patience);
        }
        self
    }

    /// Returns the bytes of the manifest with this tag or digest, or `None` if there is none.
    pub fn read_manifest(&self, reference: &str) -> Result<Option<Vec<u8>>, RemoteError> {
        match &self.0 {
            Storage::Registry(registry) => registry.find_manifest(reference),
            Storage::Layout(layout) => layout.find_manifest(reference),
        }
    }

    /// Starts to read a blob of up to `size` bytes, and tries only once. The caller must bound what it
    /// reads, and check the digest.
    pub fn open_blob(&self, digest: Digest, size: u64) -> Result<Box<dyn Read>, RemoteError> {
        match &self.0 {
            Storage::Registry(registry) => match registry.open_blob(digest, size) {
                Err(RemoteError::Status { status: StatusCode::NOT_FOUND, .. }) => {
                    Err(RemoteError::MissingBlob(digest))
                }
                response => Ok(Box::new(response?)),
            },
            Storage::Layout(layout) => Ok(Box::new(layout.open_blob(digest)?)),
        }
    }

    /// Reads a blob that may be no larger than `limit`, and checks its digest. `on_progress` is told
    /// how many bytes have come so far.
    pub fn read_blob(
        &self,
        blob: &Descriptor,
        limit: Size,
        on_progress: &mut dyn FnMut(u64),
    ) -> Result<Vec<u8>, RemoteError> {
        let title = Some(blob.title().to_owned()).filter(|title| !title.is_empty());
        let title = title.unwrap_or_else(|| blob.digest.to_string());
        if blob.size > limit.bytes() {
            return Err(RemoteError::LayerTooLarge { title, limit });
        }
        let contents = with_retries(|| {
            let source = self.open_blob(blob.digest, blob.size)?;
            let counted = Counted { source, total: 0, on_progress };
            files::read_to_limit(counted, Size::new(blob.size)).map_err(|source| {
                RemoteError::Unreadable { what: format!("the layer {}", excerpt(&title)), source }
            })
        })?;
        if Digest::of(&contents) != blob.digest {
            return Err(RemoteError::WrongLayer { title });
        }
        Ok(contents)
    }

    /// Returns whether the repository has the blob with `digest`.
    pub fn has_blob(&self, digest: Digest) -> Result<bool, RemoteError> {
        match &self.0 {
            Storage::Registry(registry) => registry.has_blob(digest),
            Storage::Layout(layout) => Ok(layout.has_blob(digest)),
        }
    }

    /// Stores a blob, unless it is there already, and returns whether it was sent. `open` gives its
    /// bytes, once for each try.
    pub fn put_blob<R: Read + Send + 'static>(
        &self,
        blob: &Descriptor,
        open: impl Fn() -> io::Result<R>,
    ) -> Result<bool, RemoteError> {
        if self.has_blob(blob.digest)? {
            return Ok(false);
        }
        match &self.0 {
            Storage::Registry(registry) => registry.put_blob(blob, open)?,
            Storage::Layout(layout) => layout.put_blob(blob.digest, open()?)?,
        }
        Ok(true)
    }

    /// Stores `contents` as a blob of `media_type`, and returns its description.
    pub fn put_bytes(&self, media_type: &str, contents: &[u8]) -> Result<Descriptor, RemoteError> {
        let blob = Descriptor::of(media_type, contents);
        self.put_blob(&blob, || Ok(io::Cursor::new(contents.to_vec())))?;
        Ok(blob)
    }

    /// Stores manifests in order, each under its tag if it has one. Their layers must be there. One
    /// that has a subject needs no tag, and is added to the subject's referrers.
    pub fn put_manifests(
        &self,
        manifests: &[(Option<String>, Manifest)],
    ) -> Result<(), RemoteError> {
        self.put_bytes("", EMPTY_CONFIG)?;
        let registry = match &self.0 {
            Storage::Registry(registry) => registry,
            Storage::Layout(layout) => return layout.put_manifests(manifests),
        };
        let mut has_api = None;
        let mut unlisted = BTreeMap::<_, BTreeSet<_>>::new();
        for (tag, manifest) in manifests {
            let json = manifest.to_json();
            let digest = Digest::of(&json);
            let mut reference = tag.clone().unwrap_or(digest.to_string());
            if let Some(subject) = manifest.subject.as_ref().map(|subject| subject.digest) {
                if has_api.is_none() {
                    has_api = Some(registry.ask_for_referrers(subject)?.is_some());
                }
                if has_api == Some(false) {
                    reference = referrers_tag::own_tag(subject, digest);
                    unlisted.entry(subject).or_default().insert(digest);
                }
            }
            registry.put_manifest(&reference, MANIFEST_TYPE, &json)?;
        }
        referrers_tag::update(registry, unlisted)
    }

    /// Stores an index under `tag`. Its manifests must be there.
    pub(super) fn put_index(&self, tag: &str, index: &Index) -> Result<(), RemoteError> {
        match &self.0 {
            Storage::Registry(registry) => registry.put_manifest(tag, INDEX_TYPE, &index.to_json()),
            Storage::Layout(_) => Err(RemoteError::BadPush),
        }
    }

    /// Lists the manifests that refer to the one with the digest `subject`.
    pub fn referrers(&self, subject: Digest) -> Result<Vec<Descriptor>, RemoteError> {
        match &self.0 {
            Storage::Registry(registry) => match registry.ask_for_referrers(subject)? {
                Some(referrers) => Ok(referrers),
                None => Ok(referrers_tag::read(registry, subject)?.descriptors().collect()),
            },
            Storage::Layout(layout) => layout.referrers(subject),
        }
    }
}

/// A reader that reports how much it has given.
struct Counted<'a, R> {
    source: R,
    total: u64,
    on_progress: &'a mut dyn FnMut(u64),
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.total += length as u64;
        (self.on_progress)(self.total);
        Ok(length)
    }
}
