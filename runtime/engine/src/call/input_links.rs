//! Decides what a symbolic link in an input folder becomes in the guest.

use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

/// A folder that the caller named as an input.
pub(super) struct InputFolder {
    /// Its path under `/input`.
    name: PathBuf,
    /// Its path on the host, with every link resolved.
    real: PathBuf,
}

/// A link that stays inside its input folder.
pub(super) struct InnerLink {
    /// The target that the link has in the guest.
    pub target: PathBuf,
    /// What it leads to on the host, with every link resolved. It is `None` if nothing is there.
    pub destination: Option<PathBuf>,
}

impl InputFolder {
    pub fn new(name: &Path, path: &Path) -> io::Result<Self> {
        Ok(Self { name: name.into(), real: path.canonicalize()? })
    }

    /// Examines the link at `path`, whose name under `/input` is `name`. Returns `None` if it leads
    /// out of this folder.
    pub fn examine(&self, name: &Path, path: &Path) -> io::Result<Option<InnerLink>> {
        let target = fs::read_link(path)?;
        let folders_above = name.components().count() - self.name.components().count() - 1;
        let is_relative_inside = stays_below(&target, folders_above);
        let Ok(destination) = path.canonicalize() else {
            return Ok(is_relative_inside.then_some(InnerLink { target, destination: None }));
        };
        let Ok(within) = destination.strip_prefix(&self.real) else { return Ok(None) };
        // Any other target spells out where the folder is on the host.
        let target = match is_relative_inside {
            true => target,
            false => Path::new("/input").join(&self.name).join(within),
        };
        Ok(Some(InnerLink { target, destination: Some(destination) }))
    }
}

/// Returns whether `target` is relative, and climbs no more than `depth` folders at any point.
fn stays_below(target: &Path, depth: usize) -> bool {
    let step = |depth: usize, component| match component {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    target.components().try_fold(depth, step).is_some()
}
