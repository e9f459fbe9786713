//! Keeps admitted images in memory, so that a server reads and measures each one once.
//!
//! Only the image's own bytes are kept from being read again. Its name, its bundles, the policy, the
//! revocations and the clock are all read for each use, and admission judges them anew.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ampoule_admission::candidate::IMAGE_FILE;
use ampoule_admission::{Candidate, Expected, VerifiedImage};
use ampoule_base::{Size, lock};

use crate::{AdmitError, FolderError, Home, ImageRef, folder};

/// About how many times its own size a bundle takes once it has been parsed.
const PARSED_BUNDLE_GROWTH: u64 = 8;

/// The images that were admitted last, within a bound on their memory.
pub struct ImageCache {
    limit: Size,
    /// The images, with the most recently used first.
    kept: Mutex<VecDeque<KeptImage>>,
}

/// An image that has been read, and is yet to be judged.
#[derive(Debug)]
#[non_exhaustive]
pub struct ReadImage {
    /// The image and its bundles.
    pub candidate: Candidate,
    /// What it must turn out to be.
    pub expected: Expected,
    file: ImageFile,
}

/// Says which file an image was read from. If a change to the file ever escapes this, the bytes that
/// run are still those that were measured.
#[derive(Debug, Clone, PartialEq, Eq)]
struct ImageFile {
    folder: PathBuf,
    /// The file's device, inode, length and time of change.
    version: Option<(u64, u64, u64, i64, i64)>,
}

struct KeptImage {
    file: ImageFile,
    candidate: Candidate,
    bytes: u64,
}

impl ImageCache {
    /// Makes an empty cache that holds at most `limit`.
    pub fn new(limit: Size) -> Self {
        Self { limit, kept: Mutex::default() }
    }

    /// Reads an image as [`Home::read`] does, but takes its bytes from memory if they are kept.
    #[tracing::instrument(name = "read_image", skip_all)]
    pub fn read(&self, home: &Home, image: &ImageRef) -> Result<ReadImage, AdmitError> {
        let ((candidate, file), expected) = home.read_with(image, |path| self.read_folder(path))?;
        Ok(ReadImage { candidate, expected, file })
    }

    /// Keeps an image that has been admitted, unless it alone is over the limit. Those that were used
    /// least recently make room.
    pub fn keep(&self, read: ReadImage, admitted: &VerifiedImage) {
        let bytes = memory_for(&read.candidate, admitted);
        let mut kept = lock(&self.kept);
        kept.retain(|other| other.file.folder != read.file.folder);
        if bytes <= self.limit.bytes() {
            let candidate = read.candidate.with_only_bundles(Vec::new());
            kept.push_front(KeptImage { file: read.file, candidate, bytes });
        }
        while kept.iter().map(|image| image.bytes).sum::<u64>() > self.limit.bytes() {
            kept.pop_back();
        }
    }

    /// Frees the memory of an image that has been refused.
    pub fn forget(&self, read: &ReadImage) {
        lock(&self.kept).retain(|other| other.file.folder != read.file.folder);
    }

    fn read_folder(&self, path: &Path) -> Result<(Candidate, ImageFile), FolderError> {
        let version = path.join(IMAGE_FILE).metadata().ok().map(|found| {
            (found.dev(), found.ino(), found.len(), found.ctime(), found.ctime_nsec())
        });
        let file = ImageFile { folder: path.into(), version };
        let is_same = |kept: &&KeptImage| version.is_some() && kept.file == file;
        let kept = lock(&self.kept).iter().find(is_same).map(|kept| kept.candidate.clone());
        let candidate = match kept {
            Some(kept) => kept.with_only_bundles(folder::read_bundles(path)?),
            None => folder::read(path)?,
        };
        Ok((candidate, file))
    }
}

/// Returns the memory that keeping an image takes: its bytes, its statements, and the members that a
/// boot unpacks.
fn memory_for(candidate: &Candidate, admitted: &VerifiedImage) -> u64 {
    let bundles = candidate.bundles().iter().flat_map(|bundle| &bundle.contents);
    let members = admitted.kernel().into_iter().chain([admitted.initrd()]);
    candidate.image().len() as u64
        + PARSED_BUNDLE_GROWTH * bundles.map(|bytes| bytes.len() as u64).sum::<u64>()
        + members.map(|member| member.length()).sum::<u64>()
}
