//! A repository on disk: an OCI image layout, as a folder or as a tar file of one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fs, io};

use ampoule_base::files::{self, failed_to};
use ampoule_base::{Digest, PendingFile, Size, lock};

use super::oci::{Descriptor, Index, Manifest};
use super::registry::MAX_MANIFEST;
use crate::download::RemoteError;

const MARKER_FILE: &str = "oci-layout";
const MARKER: &[u8] = br#"{"imageLayoutVersion":"1.0.0"}"#;
const INDEX_FILE: &str = "index.json";
const BLOBS: &str = "blobs/sha256";
const TAG: &str = "org.opencontainers.image.ref.name";
const MAX_INDEX: Size = Size::mib(32);
/// The most files that a tar file may hold.
const MAX_MEMBERS: usize = 200_000;

pub(super) struct Layout {
    path: PathBuf,
    /// If this is a tar file, the offset and the length of each member.
    members: Option<BTreeMap<PathBuf, (u64, u64)>>,
    /// The referrers of each subject, once they have been asked for.
    referrers: Mutex<Option<BTreeMap<Digest, Vec<Descriptor>>>>,
}

impl Layout {
    /// Opens a folder or a tar file for reading.
    pub fn open(path: &Path) -> Result<Self, RemoteError> {
        let metadata = fs::metadata(path).map_err(|error| failed_to("read", path, &error))?;
        let not_a_layout = || RemoteError::NotALayout { path: path.into() };
        let members = metadata.is_file().then(|| list_members(path).ok_or_else(not_a_layout));
        let layout =
            Self { path: path.into(), members: members.transpose()?, referrers: Mutex::default() };
        layout.open_file(MARKER_FILE)?.ok_or_else(not_a_layout)?;
        Ok(layout)
    }

    /// Opens a folder for writing, and makes it if it is absent or empty.
    pub fn create(path: &Path) -> Result<Self, RemoteError> {
        let _lock = files::lock_folder(path)?;
        if !path.join(MARKER_FILE).exists() {
            if fs::read_dir(path)?.next().is_some() {
                return Err(RemoteError::FolderInUse { path: path.into() });
            }
            write_new(path, MARKER_FILE, MARKER, Digest::of(MARKER))?;
        }
        Self::open(path)
    }

    /// Returns the manifest with this tag or digest.
    pub fn find_manifest(&self, reference: &str) -> Result<Option<Vec<u8>>, RemoteError> {
        let digest = match reference.parse() {
            Ok(digest) => Some(digest),
            Err(_) => {
                let has_tag = |entry: &Descriptor| entry.annotation(TAG) == reference;
                self.index()?.descriptors().find(has_tag).map(|entry| entry.digest)
            }
        };
        let Some(digest) = digest else { return Ok(None) };
        match self.read_file(&blob_name(digest), MAX_MANIFEST)? {
            Some(json) if Digest::of(&json) != digest => Err(RemoteError::WrongManifest),
            json => Ok(json),
        }
    }

    pub fn open_blob(&self, digest: Digest) -> Result<io::Take<File>, RemoteError> {
        self.open_file(&blob_name(digest))?.ok_or(RemoteError::MissingBlob(digest))
    }

    /// Returns whether the folder has the blob, undamaged.
    pub fn has_blob(&self, digest: Digest) -> bool {
        self.open_blob(digest)
            .is_ok_and(|file| Digest::of_reader(file).is_ok_and(|found| found == digest))
    }

    pub fn put_blob(&self, digest: Digest, contents: impl Read) -> Result<(), RemoteError> {
        // A file of this name is a damaged one.
        let _ = fs::remove_file(self.path.join(blob_name(digest)));
        write_new(&self.path.join(BLOBS), &digest.hex(), contents, digest)
    }

    /// Stores `manifests`, and then lists them all in one step.
    pub fn put_manifests(
        &self,
        manifests: &[(Option<String>, Manifest)],
    ) -> Result<(), RemoteError> {
        let mut entries = BTreeMap::new();
        for (tag, manifest) in manifests {
            let json = manifest.to_json();
            let mut entry = Descriptor::of_manifest(manifest, &json);
            if !self.has_blob(entry.digest) {
                self.put_blob(entry.digest, &json[..])?;
            }
            entry.annotations.extend(tag.clone().map(|tag| (TAG.into(), tag)));
            entries.insert(identity(&entry), entry);
        }
        File::open(self.path.join(BLOBS))?.sync_all()?;

        let _lock = files::lock_folder(&self.path)?;
        let mut index = self.index()?;
        index.remove(|entry| entries.contains_key(&identity(entry)));
        entries.values().for_each(|entry| index.push(entry));
        *lock(&self.referrers) = None;
        Ok(files::write_atomically(&self.path.join(INDEX_FILE), &index.to_json())?)
    }

    pub fn referrers(&self, subject: Digest) -> Result<Vec<Descriptor>, RemoteError> {
        let mut all = lock(&self.referrers);
        let all = match &mut *all {
            Some(all) => all,
            unread => unread.insert(self.all_referrers()?),
        };
        Ok(all.get(&subject).cloned().unwrap_or_default())
    }

    fn all_referrers(&self) -> Result<BTreeMap<Digest, Vec<Descriptor>>, RemoteError> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        let listed: BTreeSet<_> = self.index()?.descriptors().map(|entry| entry.digest).collect();
        for digest in listed {
            let json = self
                .find_manifest(&digest.to_string())
                .or_else(RemoteError::unless_junk)?
                .unwrap_or_default();
            if let Some(manifest) = Manifest::from_json(&json)
                && let Some(subject) = &manifest.subject
            {
                let referrer = Descriptor::of_manifest(&manifest, &json);
                all.entry(subject.digest).or_default().push(referrer);
            }
        }
        Ok(all)
    }

    fn index(&self) -> Result<Index, RemoteError> {
        match self.read_file(INDEX_FILE, MAX_INDEX)? {
            None => Ok(Index::default()),
            Some(json) => Index::from_json(&json).ok_or(RemoteError::BadListing),
        }
    }

    fn read_file(&self, name: &str, limit: Size) -> Result<Option<Vec<u8>>, RemoteError> {
        let read = self.open_file(name)?.map(|file| files::read_to_limit(file, limit));
        read.transpose().map_err(|source| RemoteError::Unreadable { what: name.into(), source })
    }

    /// Opens one of the layout's files, unless it is absent or not a regular file.
    fn open_file(&self, name: &str) -> Result<Option<io::Take<File>>, RemoteError> {
        let in_folder = self.path.join(name);
        let (path, extent) = match &self.members {
            Some(members) => (&self.path, members.get(Path::new(name)).copied()),
            None => (&in_folder, in_folder.is_file().then_some((0, u64::MAX))),
        };
        let open = |(offset, length)| {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(offset))?;
            Ok(file.take(length))
        };
        Ok(extent.map(open).transpose().map_err(|error| failed_to("read", path, &error))?)
    }
}

fn blob_name(digest: Digest) -> String {
    format!("{BLOBS}/{}", digest.hex())
}

/// Returns what tells an entry of the index from the others: its tag, or else its digest.
fn identity(entry: &Descriptor) -> String {
    entry.annotations.get(TAG).cloned().unwrap_or_else(|| entry.digest.to_string())
}

/// Finds the regular files in a tar file. Nothing is unpacked, so their names can do no harm.
fn list_members(path: &Path) -> Option<BTreeMap<PathBuf, (u64, u64)>> {
    let mut archive = tar::Archive::new(File::open(path).ok()?);
    let mut members = BTreeMap::new();
    // A raw entry is never read, so a header that claims a huge name costs no memory.
    for entry in archive.entries_with_seek().ok()?.raw(true).take(MAX_MEMBERS) {
        let entry = entry.ok()?;
        if entry.header().entry_type().is_file() {
            let name = entry.path().ok()?;
            let name = name.strip_prefix(".").unwrap_or(&name).to_owned();
            members.insert(name, (entry.raw_file_position(), entry.size()));
        }
    }
    Some(members)
}

/// Writes a file that gets its name only once it is whole and has `digest`.
fn write_new(
    folder: &Path,
    name: &str,
    mut contents: impl Read,
    digest: Digest,
) -> Result<(), RemoteError> {
    let mut write = || {
        fs::create_dir_all(folder)?;
        let mut file = PendingFile::new(File::open(folder)?.into(), name.into(), 0o644)?;
        let mut hasher = ampoule_base::Hasher::default();
        let mut buffer = vec![0; 256 << 10];
        while let length @ 1.. = contents.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
            file.append(&buffer[..length])?;
        }
        if hasher.finish() != digest {
            return Err(io::Error::other("its source changed while it was read"));
        }
        file.sync()?;
        file.finish()
    };
    match write() {
        // Another writer has stored the same bytes meanwhile.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        written => Ok(written.map_err(|error| failed_to("write", &folder.join(name), &error))?),
    }
}
