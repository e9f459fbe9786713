//! Decides what a symbolic link in an input folder becomes in the guest.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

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
    /// Describes the folder at `path`, which had `metadata` when the caller's name was looked up.
    pub fn new(name: &Path, path: &Path, metadata: &Metadata) -> io::Result<Self> {
        // Whoever can write beside the folder could swap a link in while its path is resolved, and
        // so widen what counts as inside it.
        let real = path.canonicalize()?;
        let found = metadata_without_links(&real)?;
        if (found.dev(), found.ino()) != (metadata.dev(), metadata.ino()) {
            return Err(io::Error::other("it was replaced during the call"));
        }
        Ok(Self { name: name.into(), real })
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

/// Examines `path`, and fails if any part of it has become a link since it was resolved.
pub(super) fn metadata_without_links(path: &Path) -> io::Result<Metadata> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    File::from(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?).metadata()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_became_a_link_after_it_was_named_is_refused() {
        let holder = tempfile::tempdir().unwrap();
        let path = holder.path().join("folder");
        fs::create_dir(&path).unwrap();
        let named = path.metadata().unwrap();
        assert!(InputFolder::new("folder".as_ref(), &path, &named).is_ok());

        fs::rename(&path, holder.path().join("moved")).unwrap();
        std::os::unix::fs::symlink(holder.path(), &path).unwrap();
        let error = InputFolder::new("folder".as_ref(), &path, &named).err().unwrap();
        assert!(error.to_string().contains("replaced"));
    }
}
