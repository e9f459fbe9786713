//! Host folders that a guest reads in place, over 9p.

use ampoule_attestations::Manifest;
use ampoule_attestations::files::failed_to;

use super::Input;
use crate::jail::SharedFolder;
use crate::{RunError, limits};

pub(super) fn check(manifest: &Manifest, shares: &[Input]) -> Result<Vec<SharedFolder>, RunError> {
    if !shares.is_empty() && !manifest.capabilities.shares {
        return Err(RunError::Request(format!(
            "{}'s image cannot mount a share\n  \
             hint: copy the folder in with `--input`, or set `shares = true` in the recipe",
            manifest.tool.name
        )));
    }
    if shares.len() > limits::SHARES {
        let limit = limits::SHARES;
        return Err(RunError::Request(format!(
            "a call takes at most {limit} shares; share a folder above them"
        )));
    }
    let resolve = |Input { path, .. }: &Input| {
        SharedFolder::new(path)
            .map_err(|error| RunError::Request(failed_to("share", path, &error).to_string()))
    };
    shares.iter().map(resolve).collect()
}
