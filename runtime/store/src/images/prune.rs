//! Removes the images that no name points at.

use ampoule_admission::ToolName;
use ampoule_base::Architecture;

use super::{Store, StoredImage};
use crate::StoreError;

impl Store {
    /// Lists the images of `tool` that are not current, but for the `keep` that were added last for
    /// each architecture.
    pub fn prunable(&self, tool: &ToolName, keep: usize) -> Result<Vec<StoredImage>, StoreError> {
        let mut index = self.index(tool)?;
        index.images.retain(|entry| !entry.image.current);
        let kept_for = |&architecture| index.images_for(architecture).into_iter().rev().take(keep);
        let kept: Vec<_> = Architecture::ALL.iter().flat_map(kept_for).collect();
        let images = index.images.into_iter().map(|entry| entry.image);
        Ok(images.filter(|image| !kept.contains(image)).collect())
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
