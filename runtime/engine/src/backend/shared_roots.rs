//! One copy of an image's root for all of its sandboxes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use ampoule_admission::VerifiedImage;
use ampoule_admission::archive::Member;
use ampoule_base::{Digest, SealedBytes, lock};

use crate::RunError;

/// The roots that a back end's sandboxes are using, in the form `T` that it needs.
///
/// A root is found only through a [`VerifiedImage`], whose measurement covers it, and `T` is sealed.
/// So a root that an earlier call unpacked is the very one that this call's image holds.
pub(super) struct SharedRoots<T> {
    in_use: Mutex<HashMap<Digest, Slot<T>>>,
    /// The root that was asked for last. It stays, since the next call often wants the same.
    latest: Mutex<Option<Arc<T>>>,
}

/// One image's root. Whoever unpacks it holds the lock, so that others wait and do not repeat that.
type Slot<T> = Arc<Mutex<Weak<T>>>;

impl<T> Default for SharedRoots<T> {
    fn default() -> Self {
        Self { in_use: Mutex::default(), latest: Mutex::default() }
    }
}

impl<T> SharedRoots<T> {
    /// Returns the root of `image`, or `None` if it has no root disk. `unpack` is called only if no
    /// sandbox has that root.
    pub fn get(
        &self,
        image: &VerifiedImage,
        unpack: impl FnOnce(&Member) -> Result<T, RunError>,
    ) -> Result<Option<Arc<T>>, RunError> {
        let Some(member) = image.root() else { return Ok(None) };
        let slot = {
            let mut in_use = lock(&self.in_use);
            in_use.retain(|_, slot| Arc::strong_count(slot) > 1 || lock(slot).strong_count() > 0);
            in_use.entry(image.measurement()).or_default().clone()
        };
        let mut slot = lock(&slot);
        let root = match slot.upgrade() {
            Some(root) => root,
            None => Arc::new(tracing::info_span!("unpack_root").in_scope(|| unpack(member))?),
        };
        *slot = Arc::downgrade(&root);
        *lock(&self.latest) = Some(root.clone());
        Ok(Some(root))
    }
}

impl SharedRoots<SealedBytes> {
    /// Returns the root of `image` as a file that a VMM can take for a disk.
    pub fn disk(&self, image: &VerifiedImage) -> Result<Option<Arc<SealedBytes>>, RunError> {
        self.get(image, |member| Ok(member.to_sealed()?))
    }
}
