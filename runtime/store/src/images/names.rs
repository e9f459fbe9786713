//! Moves tools' names between the images that are in the store.

use ampoule_admission::{ToolName, VerifiedImage};
use ampoule_base::{Architecture, Digest};

use super::index::architecture_for;
use super::{Store, StoredImage};
use crate::{Selector, StoreError};

impl Store {
    /// Returns the image that the tool's name points at, if it points at one for this store's
    /// architecture.
    pub fn current(&self, name: &ToolName) -> Result<Option<StoredImage>, StoreError> {
        let images = self.index(name)?.images_for(self.architecture());
        Ok(images.into_iter().find(|image| image.current))
    }

    /// Points the name at `target` for `architecture`, or at none. The caller has locked the store.
    pub(super) fn point_name(
        &self,
        name: &ToolName,
        architecture: Architecture,
        target: Option<Digest>,
    ) -> Result<(), StoreError> {
        let mut index = self.index(name)?;
        index.point_at(architecture, target);
        index.write(&self.index_path(name))
    }

    /// Points each name at a stored image, or at none, while no reader can look. Returns each image
    /// that became current, after the one that was.
    #[cfg(feature = "remote")]
    pub(crate) fn point_names<'a>(
        &self,
        targets: impl IntoIterator<Item = (&'a ToolName, Option<Digest>)>,
    ) -> Result<Vec<(Option<StoredImage>, StoredImage)>, StoreError> {
        let mut to_move = Vec::new();
        for (name, target) in targets {
            if self.current(name)?.map(|image| image.measurement) != target {
                to_move.push((name, target));
            }
        }
        let _lock = (!to_move.is_empty()).then(|| self.lock()).transpose()?;
        let mut moves = Vec::new();
        for (name, target) in to_move {
            let to =
                target.map(|target| self.find(name, &Selector::Measurement(target))).transpose()?;
            let from = self.current(name)?;
            // A tool that is withdrawn must not go on running as another architecture's image.
            let own = [self.architecture()];
            for &architecture in if target.is_some() { &own[..] } else { Architecture::ALL } {
                self.point_name(name, architecture, target)?;
            }
            moves.extend(to.map(|to| (from, StoredImage { current: true, ..to })));
        }
        Ok(moves)
    }

    /// Points the image's name at it if `may_replace` says so of the tool's current image for the
    /// same architecture, or else of its last other one. Returns whether the name now means this image.
    pub fn make_current_if(
        &self,
        image: &VerifiedImage,
        may_replace: impl FnOnce(&StoredImage) -> bool,
    ) -> Result<bool, StoreError> {
        let _lock = self.lock()?;
        let name = &image.manifest().tool.name;
        let measurement = image.measurement();
        if self.find(name, &Selector::Measurement(measurement))?.current {
            return Ok(true);
        }
        let architecture = architecture_for(image.manifest().platform);
        let images = self.index(name)?.images_for(architecture);
        let last_other = images.iter().rfind(|stored| stored.measurement != measurement);
        let moves =
            images.iter().find(|stored| stored.current).or(last_other).is_none_or(may_replace);
        if moves {
            self.point_name(name, architecture, Some(measurement))?;
        }
        Ok(moves)
    }
}
