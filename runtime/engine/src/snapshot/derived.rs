//! Caches what back ends without a virtual machine keep in place of a snapshot: a module's compiled
//! code, or an unpacked root. Whoever could forge such a file would get round the signature, so the
//! host's key vouches for each.

use ampoule_admission::VerifiedImage;
use ampoule_base::{Digest, Size, files};

use super::Snapshots;

const KEY_PURPOSE: &str = "ampoule 2026-12-25 derived file 1";
/// The first bytes of a file, which give the format's version. The tag follows, and then the
/// contents.
const HEADER: &[u8] = b"ampoule derived file 1\n";
const PREFIX_BYTES: usize = HEADER.len() + blake3::OUT_LEN;

/// Identifies a derived file by its kind and by all that its contents depend on.
#[derive(Clone, Copy)]
pub(crate) struct Derivation {
    digest: Digest,
    /// How much of a file is read before its tag can be checked.
    limit: Size,
}

/// A file that the host's key vouches for, read once and kept where nobody can change it.
pub(crate) struct AuthenticatedFile(Vec<u8>);

impl Derivation {
    /// Identifies the unpacked root of `image`.
    pub fn root(image: &VerifiedImage) -> Self {
        Self::new("root", image, Size::new(PREFIX_BYTES as u64 + image.initrd().length()))
    }

    pub fn new(kind: &str, image: &VerifiedImage, limit: Size) -> Self {
        let release = env!("CARGO_PKG_VERSION");
        let image = image.measurement();
        Self { digest: Digest::of(format!("{kind} {release} {image}")), limit }
    }
}

impl AsRef<[u8]> for AuthenticatedFile {
    fn as_ref(&self) -> &[u8] {
        &self.0[PREFIX_BYTES..]
    }
}

impl Snapshots {
    /// Returns the cached file for `derivation`. A file that was changed, or made under another
    /// key, is removed.
    #[tracing::instrument(name = "load_snapshot", skip_all)]
    pub(crate) fn find_derived(&self, derivation: Derivation) -> Option<AuthenticatedFile> {
        let name = self.name_of(derivation.digest);
        let file = files::read_to_limit(self.0.folder.open(&name)?, derivation.limit).ok();
        let is_authentic = |file: &Vec<u8>| {
            let parts = file.strip_prefix(HEADER).and_then(<[u8]>::split_first_chunk);
            parts.is_some_and(|(tag, contents)| {
                self.tag(derivation, contents) == blake3::Hash::from_bytes(*tag)
            })
        };
        let found = file.filter(is_authentic).map(AuthenticatedFile);
        if found.is_none() {
            self.0.folder.remove(&name);
        }
        found
    }

    /// Caches `contents` for `derivation`. A failure costs later calls only time, so it goes to
    /// `notify` and is not returned.
    pub(crate) fn add_derived(
        &self,
        derivation: Derivation,
        contents: &[u8],
        notify: &dyn Fn(&str),
    ) {
        let file = [HEADER, self.tag(derivation, contents).as_bytes(), contents].concat();
        if let Err(error) = self.0.folder.save(&self.name_of(derivation.digest), &file) {
            notify(&format!("{error}; `--cold` makes none"));
        }
    }

    fn tag(&self, derivation: Derivation, contents: &[u8]) -> blake3::Hash {
        let mut authenticator = self.0.key.authenticator(KEY_PURPOSE);
        authenticator.update(derivation.digest.as_bytes()).update(contents).finalize()
    }
}
