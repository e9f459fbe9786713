//! Writes image folders. A reader sees the old folder or the new one, never a mixture.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ampoule_admission::candidate::IMAGE_FILE;
use ampoule_admission::limits;
use ampoule_admission::statement::{Kind, Statement};
use ampoule_base::files;
use ampoule_base::files::failed_to;
use ampoule_base::text::printable_path;
use ampoule_store::folder::is_bundle_name;
use ampoule_store::{Home, ImageRef};
use anyhow::{Result, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

/// Files for an image folder, each with its name and contents.
pub type NamedFiles = Vec<(String, Vec<u8>)>;

/// Returns the name of the file in which `build-image --unsigned` leaves a statement for `sign`.
pub fn statement_name(kind: Kind) -> String {
    format!("{kind}.statement.json")
}

/// Returns the files in which an unsigned build leaves `statements`.
pub fn statement_files(statements: &[Statement]) -> NamedFiles {
    let file =
        |statement: &Statement| Some((statement_name(statement.kind()?), statement.to_json()));
    statements.iter().filter_map(file).collect()
}

/// Returns the folder of `image`, which may be in the store.
pub fn locate(home: &Home, image: &ImageRef) -> Result<PathBuf> {
    Ok(match image {
        ImageRef::Folder(folder) => folder.clone(),
        ImageRef::Stored(name, selector) => {
            home.store().folder_of(home.store().find(name, selector)?.measurement)
        }
    })
}

/// Fails if `folder` cannot or should not be replaced, so that this is known before the build.
pub fn check_destination(folder: &Path) -> Result<()> {
    let is_in_use =
        fs::read_dir(folder).map_or(folder.exists(), |mut entries| entries.next().is_some());
    ensure!(
        !is_in_use || folder.join(IMAGE_FILE).exists(),
        "{} exists and is not an image folder; choose another --out",
        printable_path(folder)
    );
    let parent = parent_of(folder);
    let writable = fs::create_dir_all(parent).and_then(|()| tempfile::tempfile_in(parent));
    Ok(writable.map(drop).map_err(|error| failed_to("write to", parent, &error))?)
}

/// Replaces `folder` with one that holds `image` and `files`. Other parties' bundles stay if
/// `keep_bundles` is set and the image is unchanged. A user's own files always stay.
pub fn publish(folder: &Path, image: &[u8], files: &NamedFiles, keep_bundles: bool) -> Result<()> {
    let folder = &folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let _lock = files::lock_folder(parent_of(folder))?;
    // The name is fixed, and used under the lock, so that the next build clears away what a killed
    // one left.
    let draft = parent_of(folder).join(".ampoule-draft");
    let _ = fs::remove_dir_all(&draft);
    let write = || {
        fs::create_dir(&draft)?;
        let contents = files.iter().map(|(name, bytes)| (name.as_str(), &bytes[..]));
        for (name, bytes) in contents.chain([(IMAGE_FILE, image)]) {
            fs::write(draft.join(name), bytes)?;
            File::open(draft.join(name))?.sync_all()?;
        }
        let is_unchanged = files::read_regular(&folder.join(IMAGE_FILE), limits::IMAGE)
            .is_ok_and(|old| old == image);
        let is_outdated = |name: &OsStr| {
            Kind::OF_A_BUILD.iter().any(|&kind| *name == *statement_name(kind))
                || (is_bundle_name(name) && !(keep_bundles && is_unchanged))
        };
        for entry in fs::read_dir(folder).into_iter().flatten() {
            let name = entry?.file_name();
            if !is_outdated(&name) && !draft.join(&name).exists() {
                link_tree(&folder.join(&name), &draft.join(&name))?;
            }
        }
        swap_in(&draft, folder)
    };
    let written = write();
    let _ = fs::remove_dir_all(&draft);
    Ok(written.map_err(|error| failed_to("write", folder, &error))?)
}

/// Adds bundles to the folder, provided that it still holds `image`.
pub fn add_bundles(home: &Home, name: &ImageRef, image: &[u8], bundles: &NamedFiles) -> Result<()> {
    let folder = &locate(home, name)?;
    let _lock = match name {
        ImageRef::Folder(_) => files::lock_folder(parent_of(&folder.canonicalize()?))?,
        ImageRef::Stored(..) => home.store().lock()?,
    };
    let names = fs::read_dir(folder)?.flatten().map(|entry| entry.file_name());
    let others = names
        .filter(|name| is_bundle_name(name) && !bundles.iter().any(|(new, _)| **name == **new));
    ensure!(
        others.count() + bundles.len() <= limits::BUNDLES_PER_IMAGE,
        "{} would have more than {} bundles; delete those that you do not need",
        printable_path(folder),
        limits::BUNDLES_PER_IMAGE
    );
    let is_unchanged = files::read_regular(&folder.join(IMAGE_FILE), limits::IMAGE)? == image;
    ensure!(is_unchanged, "{} changed meanwhile; try again", printable_path(folder));
    for (name, bundle) in bundles {
        // The folder may be someone else's, and a link in it must not redirect the write.
        let path = folder.join(name);
        if path.is_symlink() {
            fs::remove_file(&path)?;
        }
        files::write_atomically(&path, bundle)?;
    }
    Ok(())
}

fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    if !from.symlink_metadata()?.is_dir() {
        return fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop));
    }
    fs::create_dir(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        link_tree(&from.join(&name), &to.join(&name))
    })
}

/// Puts `draft` in the place of `folder`. Afterwards `draft` holds the old folder, or nothing.
fn swap_in(draft: &Path, folder: &Path) -> io::Result<()> {
    match renameat_with(CWD, draft, CWD, folder, RenameFlags::EXCHANGE) {
        Err(Errno::NOENT) => fs::rename(draft, folder),
        // This file system cannot exchange, so for a moment there is no folder.
        Err(Errno::INVAL) => {
            let old = draft.with_added_extension("old");
            let _ = fs::remove_dir_all(&old);
            let _ = fs::rename(folder, &old);
            fs::rename(draft, folder).map(|()| drop(fs::remove_dir_all(old)))
        }
        exchanged => Ok(exchanged?),
    }
}

fn parent_of(folder: &Path) -> &Path {
    folder.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
