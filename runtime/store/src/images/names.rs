//! Moves tools' names between the images that are in the store.

use ampoule_admission::VerifiedImage;

use super::{Store, StoredImage, pointing_at};
use crate::{Selector, StoreError};

impl Store {
    /// Points the image's name at it if `may_replace` says so of the tool's current image, or else
    /// of its last other one. Returns whether the name now means this image.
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
        let images = self.images_of(name)?;
        let last_other = images.iter().rfind(|stored| stored.measurement != measurement);
        let moves =
            images.iter().find(|stored| stored.current).or(last_other).is_none_or(may_replace);
        if moves {
            self.save(name, pointing_at(measurement, images))?;
        }
        Ok(moves)
    }
}
