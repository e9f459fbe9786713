//! Adds tar archives to a tree: Debian's packages, and a container image's layers.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result};

use super::settings::Settings;
use super::tree::{DEFAULT_TIME, Kind, Owner, Tree};
use crate::debian::alternatives::Alternatives;
use crate::debian::install_script;
use crate::pins::Pin;
use crate::steps::unpack::{MERGED_FOLDERS, Packaging, UNUSED, decompressed};
use crate::tar_members::{Member, absolute, for_each_member};

const WHITEOUT: &str = ".wh.";
const OPAQUE_WHITEOUT: &str = ".wh..wh..opq";

/// Adds Debian's packages, each given with its file, with their alternatives and settings. Manuals and
/// translations stay out, and each package's licence stays in.
pub fn add_debian_packages<'a>(
    tree: &mut Tree,
    packages: impl Iterator<Item = Result<(&'a Pin, std::path::PathBuf)>>,
) -> Result<()> {
    for folder in MERGED_FOLDERS {
        tree.add_folder(&format!("/usr/{folder}"))?;
        tree.add_link(&format!("/{folder}"), &format!("usr/{folder}"))?;
    }
    let is_wanted = |path: &str| {
        path.ends_with("/copyright")
            || UNUSED.iter().all(|unused| !Path::new(&path[1..]).starts_with(unused))
    };
    let mut alternatives = Alternatives::default();
    let mut settings = Settings::default();
    for package in packages {
        let (pin, file) = package?;
        tree.owner = Owner::Debian(pin.name.as_str().into());
        let script = install_script::of_package(&file);
        alternatives.add_script(&script);
        settings.add_script(&script);
        let added = Packaging::Debian.with_tar(&file, |archive| {
            for_each_member(archive, |path, member| match is_wanted(path) {
                true => add_member(tree, path, member),
                false => Ok(()),
            })
        });
        added.with_context(|| format!("cannot unpack {}", pin.name))?;
    }
    for (link, target) in alternatives.links() {
        if let Some(entry) = tree.find(target).filter(|_| tree.find(link).is_none()) {
            tree.owner = entry.owner.clone();
            tree.add_link(link, target)?;
        }
    }
    tree.owner = Owner::Other;
    settings.apply(tree)
}

/// Applies one layer of a container image.
pub fn add_layer(tree: &mut Tree, layer: &Path) -> Result<()> {
    let open = || decompressed(BufReader::new(File::open(layer)?));
    // A whiteout hides only what lower layers have, wherever in its own layer it stands. A folder
    // replaces a lower file or link, and so that link is never followed.
    for_each_member(open()?, |path, member| {
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        let hidden: Vec<_> = match name.strip_prefix(WHITEOUT) {
            Some(_) if name == OPAQUE_WHITEOUT => {
                tree.below(folder).map(|(path, _)| path.to_owned()).collect()
            }
            Some(name) => Vec::from_iter(tree.place_of(&format!("{folder}/{name}"))),
            None if member.header().entry_type().is_dir() => Vec::from_iter(
                tree.entry(path).filter(|entry| entry.kind != Kind::Folder).map(|_| path.into()),
            ),
            None => Vec::new(),
        };
        hidden.iter().try_for_each(|path| tree.remove(path))
    })?;
    for_each_member(open()?, |path, member| match path.contains(&format!("/{WHITEOUT}")) {
        true => Ok(()),
        false => add_member(tree, path, member),
    })
}

fn add_member(tree: &mut Tree, path: &str, member: &mut Member<'_, '_>) -> Result<()> {
    let header = member.header();
    let kind = header.entry_type();
    let target =
        String::from_utf8_lossy(&member.link_name_bytes().unwrap_or_default()).into_owned();
    if kind.is_dir() {
        tree.add_folder(path).map(drop)
    } else if kind.is_symlink() {
        tree.add_link(path, &target)
    } else if kind.is_hard_link() {
        add_copy(tree, path, &absolute(&target)?)
    } else if kind.is_file() || kind.is_contiguous() || kind.is_gnu_sparse() {
        // Python and Guile compare a source's time with that of its compiled form.
        let modified =
            header.mtime().ok().and_then(|time| time.try_into().ok()).unwrap_or(DEFAULT_TIME);
        tree.add_file(path, header.mode()?, modified, member)
    } else {
        tree.leave_out("devices and pipes", path);
        tree.place_of(path).map_or(Ok(()), |place| tree.remove(&place))
    }
}

/// Adds a copy in place of a hard link. A link to something that was left out is left out too.
fn add_copy(tree: &mut Tree, path: &str, original: &str) -> Result<()> {
    let Some(original) = tree.place_of(original) else { return Ok(()) };
    match tree.entry(&original).map(|entry| entry.kind.clone()) {
        Some(Kind::File { mode, modified }) => {
            tree.add_file(path, mode, modified, File::open(tree.on_host(&original))?)
        }
        Some(Kind::Link(target)) => tree.add_link(path, &target),
        Some(Kind::Folder) | None => {
            tree.leave_out("hard links to no file", path);
            Ok(())
        }
    }
}
