//! Host folders that a guest reads in place, over 9p.

use ampoule_admission::Manifest;
use ampoule_jail::SharedFolder;

use super::Input;
use crate::error::RequestError;
use crate::limits;

/// Checks that the image allows `shares`, and resolves each one's folder.
pub(super) fn check(
    manifest: &Manifest,
    shares: &[Input],
) -> Result<Vec<SharedFolder>, RequestError> {
    if !shares.is_empty() && !manifest.capabilities.shares {
        return Err(RequestError::ImageHasNoShares { tool: manifest.tool.name.clone() });
    }
    if shares.len() > limits::SHARES {
        return Err(RequestError::TooManyShares);
    }
    let resolve = |Input { path, .. }: &Input| {
        SharedFolder::new(path).map_err(|error| RequestError::unusable_path("share", path, error))
    };
    shares.iter().map(resolve).collect()
}
