//! Removes the images that no name points at.

use ampoule_admission::ToolName;

use super::{Store, StoredImage};
use crate::StoreError;

impl Store {
    /// Lists the images of `tool` that are not current, but for the `keep` that were added last.
    pub fn prunable(&self, tool: &ToolName, keep: usize) -> Result<Vec<StoredImage>, StoreError> {
        let mut images = self.images_of(tool)?;
        images.retain(|image| !image.current);
        images.truncate(images.len().saturating_sub(keep));
        Ok(images)
    }

    /// Removes the images that [`Self::prunable`] lists for each of `tools`, and returns them.
    pub fn prune<'a>(
        &self,
        tools: impl IntoIterator<Item = &'a ToolName>,
        keep: usize,
    ) -> Result<Vec<StoredImage>, StoreError> {
        let _lock = self.lock()?;
        let mut pruned = Vec::new();
        for tool in tools {
            let old = self.prunable(tool, keep)?;
            if !old.is_empty() {
                pruned.extend(self.remove_where(tool, |image| old.contains(image))?);
            }
        }
        Ok(pruned)
    }
}
