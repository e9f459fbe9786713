//! Stores images by measurement, with a list for each tool that says which one its name points at.
//!
//! The store is a convenience, never a reason to trust: what is read from it is admitted afresh.

mod bundles;
mod index;
mod names;
mod prune;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ampoule_admission::candidate::IMAGE_FILE;
use ampoule_admission::manifest::{Platform, Tool};
use ampoule_admission::{Assessment, Candidate, Expected, ToolName, VerifiedImage, Version};
use ampoule_base::files::failed_to;
use ampoule_base::text::suggestion;
use ampoule_base::{Architecture, Digest, Size, files};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::index::StoreEntry;
use self::index::{Index, architecture_for};
use crate::leftovers::{self, Change};
use crate::{AdmitError, HostPolicy, ImageRef, Selector, StoreError};

/// The largest list of one tool's images that the store reads.
pub const MAX_INDEX: Size = Size::mib(4);

/// A folder of images, in which each tool's name points at no more than one for each architecture. It
/// is never a reason to trust an image.
#[derive(Debug, Clone)]
pub struct Store {
    folder: PathBuf,
    /// The architecture whose image a name means, if one was chosen in place of this host's.
    chosen: Option<Architecture>,
}

/// The store's entry for one image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredImage {
    /// The tool's name.
    pub name: ToolName,
    /// The tool's version.
    pub version: Version,
    /// The image's revision of that version.
    pub revision: u32,
    /// The digest that identifies the image.
    pub measurement: Digest,
    /// When the image was first added, to the second.
    pub added: Timestamp,
    /// Whether the bare name means this image, on a host that can run it.
    pub current: bool,
}

impl Store {
    /// Returns the store in `folder`, which need not exist yet.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), chosen: None }
    }

    /// Returns the same store as a host of `architecture` sees it.
    #[must_use]
    pub fn for_architecture(self, architecture: Architecture) -> Self {
        Self { chosen: Some(architecture), ..self }
    }

    /// Returns the architecture whose image a name means, which is this host's unless another was
    /// chosen.
    pub fn architecture(&self) -> Architecture {
        self.chosen.or(Architecture::of_host()).unwrap_or(Architecture::X86_64)
    }

    /// Returns the store's own folder.
    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns the folder in which the image with this measurement is, or would be, kept.
    pub fn folder_of(&self, measurement: Digest) -> PathBuf {
        self.folder.join("images").join(measurement.hex())
    }

    /// Admits `candidate`, stores it, and points its name at it.
    pub fn add(
        &self,
        candidate: &Candidate,
        policy: &HostPolicy,
    ) -> Result<VerifiedImage, AdmitError> {
        self.add_if(candidate, policy, |_, _| true).map(|(image, _)| image)
    }

    /// Does as [`Self::add`], but a name in use moves only if `may_replace` says so of the tool's
    /// current image (or else its last) and the new one. Also returns whether the name now means
    /// the new image.
    pub fn add_if(
        &self,
        candidate: &Candidate,
        policy: &HostPolicy,
        may_replace: impl FnOnce(&StoredImage, &Tool) -> bool,
    ) -> Result<(VerifiedImage, bool), AdmitError> {
        let assessment = policy.assess_and_keep_scans(candidate, &Expected::default());
        self.add_assessed(candidate, assessment, policy, may_replace)
    }

    /// Does as [`Self::add_if`], with the `assessment` that `policy` has made of `candidate`.
    pub(crate) fn add_assessed(
        &self,
        candidate: &Candidate,
        assessment: Assessment,
        policy: &HostPolicy,
        may_replace: impl FnOnce(&StoredImage, &Tool) -> bool,
    ) -> Result<(VerifiedImage, bool), AdmitError> {
        let image = assessment.verdict.map_err(AdmitError::Refused)?;
        let is_current = self.insert(candidate, &image, policy, |in_use| {
            in_use.is_none_or(|stored| {
                (stored.current && stored.measurement == image.measurement())
                    || may_replace(stored, &image.manifest().tool)
            })
        })?;
        Ok((image, is_current))
    }

    /// Stores an admitted image. Its name moves if `moves` says so of the tool's current image for the
    /// same architecture, or else of its last.
    pub(crate) fn insert(
        &self,
        new: &Candidate,
        image: &VerifiedImage,
        policy: &HostPolicy,
        moves: impl FnOnce(Option<&StoredImage>) -> bool,
    ) -> Result<bool, StoreError> {
        let _lock = self.lock()?;
        let tool = &image.manifest().tool;
        let measurement = image.measurement();
        let architecture = architecture_for(image.manifest().platform);
        let mut index = self.index(&tool.name)?;
        let images = index.images_for(architecture);
        let folder = self.folder_of(measurement);
        let change = Change::begin(self);
        files::write_atomically(&folder.join(IMAGE_FILE), new.image())?;
        bundles::merge(&folder, new, policy)?;

        let moves = moves(images.iter().find(|stored| stored.current).or(images.last()));
        let platform = Some(image.manifest().platform);
        if index.images.iter().all(|entry| entry.image.measurement != measurement) {
            let image = StoredImage {
                name: tool.name.clone(),
                version: tool.version.clone(),
                revision: tool.revision,
                measurement,
                added: Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default(),
                current: false,
            };
            index.images.push(StoreEntry { image, platform });
        }
        if moves {
            index.point_at(architecture, Some(measurement));
        }
        index.write(&self.index_path(&tool.name))?;
        change.finish();
        Ok(moves)
    }

    /// Points the image's name at it. Taking a `VerifiedImage` means that a rollback is checked.
    pub fn make_current(&self, image: &VerifiedImage) -> Result<(), StoreError> {
        let _lock = self.lock()?;
        let name = &image.manifest().tool.name;
        let measurement = image.measurement();
        self.find(name, &Selector::Measurement(measurement))?;
        self.point_name(name, architecture_for(image.manifest().platform), Some(measurement))
    }

    /// Removes the selected images; a bare name selects all of the tool's.
    /// The name never moves to an older image unasked.
    pub fn remove(
        &self,
        name: &ToolName,
        selector: &Selector,
    ) -> Result<Vec<StoredImage>, StoreError> {
        let _lock = self.lock()?;
        let is_selected =
            |image: &StoredImage| *selector == Selector::Current || image.is_selected_by(selector);
        match self.remove_where(name, is_selected)? {
            removed if removed.is_empty() => Err(self.not_found(name, selector)),
            removed => Ok(removed),
        }
    }

    /// Removes some of a tool's images. The caller has locked the store.
    fn remove_where(
        &self,
        name: &ToolName,
        is_selected: impl Fn(&StoredImage) -> bool,
    ) -> Result<Vec<StoredImage>, StoreError> {
        let mut index = self.index(name)?;
        let removed = index.images.extract_if(.., |entry| is_selected(&entry.image));
        let removed: Vec<_> = removed.map(|entry| entry.image).collect();
        if removed.is_empty() {
            return Ok(removed);
        }
        let change = Change::begin(self);
        index.write(&self.index_path(name))?;
        for image in &removed {
            let folder = self.folder_of(image.measurement);
            match fs::remove_dir_all(&folder) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(failed_to("remove", &folder, &error).into());
                }
                _ => {}
            }
        }
        change.finish();
        Ok(removed)
    }

    /// Returns the entry of the selected image. If several match, the current one is chosen, and it
    /// is an error if none of them is current.
    ///
    /// Another architecture's image is found only by its measurement, or if none was chosen and the
    /// tool has no image for this host.
    pub fn find(&self, name: &ToolName, selector: &Selector) -> Result<StoredImage, StoreError> {
        let index = self.index(name)?;
        let mut images = index.images_for(self.architecture());
        let is_exact = matches!(selector, Selector::Measurement(_));
        if images.is_empty() || is_exact {
            let will_do = |entry: &StoreEntry| {
                is_exact || self.chosen.is_none() || entry.platform == Some(Platform::WasiP1)
            };
            images = index.images.into_iter().filter(will_do).map(|entry| entry.image).collect();
        }
        let matches: Vec<_> =
            images.iter().filter(|image| image.is_selected_by(selector)).collect();
        match (&matches[..], matches.iter().find(|image| image.current)) {
            ([only], _) | (_, Some(only)) => Ok((*only).clone()),
            ([], _) if *selector == Selector::Current && !images.is_empty() => {
                Err(StoreError::NoCurrent(name.clone()))
            }
            ([], _) => Err(self.not_found(name, selector)),
            _ => Err(StoreError::Ambiguous {
                image: ImageRef::Stored(name.clone(), selector.clone()),
                matches: matches.iter().map(|image| image.measurement).collect(),
            }),
        }
    }

    /// Lists every image, by name and then oldest first.
    pub fn list(&self) -> Result<Vec<StoredImage>, StoreError> {
        Ok(self.entries()?.into_iter().map(|entry| entry.image).collect())
    }

    /// Does as [`Self::list`], and gives each image's platform too.
    pub fn entries(&self) -> Result<Vec<StoreEntry>, StoreError> {
        let lists = self.names()?.into_iter().map(|name| Ok(self.index(&name)?.images));
        Ok(lists.collect::<Result<Vec<_>, StoreError>>()?.concat())
    }

    /// Waits for exclusive use of the store, which lasts until the result is dropped.
    pub fn lock(&self) -> io::Result<File> {
        files::lock_folder(&self.folder).inspect(|_| leftovers::recover(self))
    }

    /// Keeps writers out until the result is dropped. A store that cannot be locked is absent or
    /// read-only, and needs no lock.
    pub(crate) fn lock_shared(&self) -> Option<File> {
        File::open(&self.folder).ok().filter(|folder| folder.lock_shared().is_ok())
    }

    /// Lists the tools that have a list of images, whether or not that list can be read.
    pub fn names(&self) -> io::Result<Vec<ToolName>> {
        let folder = self.folder.join("tools");
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| failed_to("list", &folder, &error))?,
        };
        let name =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(".json")?.parse().ok();
        let mut names: Vec<_> = entries.flatten().filter_map(name).collect();
        names.sort();
        Ok(names)
    }

    fn index_path(&self, name: &ToolName) -> PathBuf {
        self.folder.join("tools").join(format!("{name}.json"))
    }

    fn index(&self, name: &ToolName) -> Result<Index, StoreError> {
        Index::read(&self.index_path(name))
    }

    /// Returns whether the tool has an image, for any architecture.
    #[cfg(feature = "remote")]
    pub(crate) fn has_images_of(&self, name: &ToolName) -> Result<bool, StoreError> {
        Ok(!self.index(name)?.images.is_empty())
    }

    fn not_found(&self, name: &ToolName, selector: &Selector) -> StoreError {
        let names = self.names().unwrap_or_default();
        let others = names.iter().filter(|other| *other != name).map(ToolName::as_str);
        let image = ImageRef::Stored(name.clone(), selector.clone());
        let advice = match self.chosen.filter(|_| names.contains(name)) {
            Some(architecture) => format!(" for {}", Platform::Linux(architecture)),
            None => suggestion(name.as_str(), others),
        };
        StoreError::NotFound { image, advice }
    }
}

impl StoredImage {
    /// Returns a reference to exactly this image, whichever one its tool's name points at.
    pub fn reference(&self) -> ImageRef {
        ImageRef::Stored(self.name.clone(), Selector::Measurement(self.measurement))
    }

    fn is_selected_by(&self, selector: &Selector) -> bool {
        match selector {
            Selector::Current => self.current,
            Selector::Version(version) => self.version == *version,
            Selector::Measurement(measurement) => self.measurement == *measurement,
        }
    }
}
