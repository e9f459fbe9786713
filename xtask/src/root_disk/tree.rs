//! A root file system that is being put together from other people's archives.
//!
//! Paths are resolved in an index in memory, as the guest would resolve them. The folder on the host
//! holds only files and folders, and no link, so no archive can make a write land outside it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ampoule_admission::limits;
use ampoule_base::Architecture;
use ampoule_base::text::{excerpt, is_deceptive};
use anyhow::{Context, Result, bail, ensure};

use crate::cache::{Cache, Scratch};
use crate::forbidden_programs::is_loadable;
use crate::tar_members::MAX_PATH_BYTES;

/// Linux's own limit on the links that one look-up follows.
const MAX_LINKS: usize = 40;
/// The most names that one look-up goes through.
const MAX_STEPS: usize = 1024;
/// The time of a file that comes with none: the start of 1980.
pub const DEFAULT_TIME: u32 = 315_532_800;

/// The files, folders and links of a root, by absolute path.
pub struct Tree {
    /// The architecture of the guest whose root this is.
    pub architecture: Architecture,
    scratch: Scratch,
    entries: BTreeMap<String, Entry>,
    /// The bytes that have been written, including those of files that were replaced since.
    written: u64,
    /// The package to which new entries are credited.
    pub owner: Owner,
    /// The paths that the image does not get, by the reason.
    pub left_out: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub kind: Kind,
    pub owner: Owner,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    Folder,
    File { mode: u32, modified: u32 },
    Link(String),
}

/// The package that brought an entry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Owner {
    Debian(Arc<str>),
    Wheel(Arc<str>),
    Npm(Arc<str>),
    /// A container image's layer, the recipe or the builder.
    Other,
}

impl Tree {
    pub fn new(cache: &Cache, architecture: Architecture) -> Result<Self> {
        let scratch = cache.scratch()?;
        fs::create_dir(scratch.path.join("root"))?;
        let entries =
            BTreeMap::from([("/".into(), Entry { kind: Kind::Folder, owner: Owner::Other })]);
        Ok(Self {
            architecture,
            scratch,
            entries,
            written: 0,
            owner: Owner::Other,
            left_out: BTreeMap::new(),
        })
    }

    /// Returns whether the guest could load the file at `path` as a program or a library.
    pub fn is_loadable(&self, path: &str) -> bool {
        self.read_start(path, 64).is_some_and(|header| is_loadable(&header, self.architecture))
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.entries.iter().map(|(path, entry)| (&**path, entry))
    }

    /// Returns the entries at any depth below `folder`, which must have no link in its path.
    pub fn below(&self, folder: &str) -> impl Iterator<Item = (&str, &Entry)> + use<'_> {
        let start = format!("{}/", folder.trim_end_matches('/'));
        let after = self.entries.range((Bound::Excluded(start.clone()), Bound::Unbounded));
        after
            .take_while(move |(path, _)| path.starts_with(&start))
            .map(|(path, entry)| (&**path, entry))
    }

    /// Returns the entry at exactly `path`, without following any link.
    pub fn entry(&self, path: &str) -> Option<&Entry> {
        self.entries.get(path)
    }

    /// Returns the path that `path` leads to, whether or not anything is there. It is `None` if links
    /// go round in a circle, or if the way is too long.
    pub fn resolve(&self, path: &str) -> Option<String> {
        let mut pending: Vec<_> = path.rsplit('/').collect();
        let mut resolved = String::new();
        let mut links = 0;
        for _ in 0..MAX_STEPS {
            let Some(part) = pending.pop().filter(|_| resolved.len() <= MAX_PATH_BYTES) else {
                break;
            };
            match part {
                "" | "." => {}
                ".." => resolved.truncate(resolved.rfind('/').unwrap_or_default()),
                name => {
                    match self.entries.get(&format!("{resolved}/{name}")).map(|entry| &entry.kind) {
                        Some(Kind::Link(_)) if links == MAX_LINKS => return None,
                        Some(Kind::Link(target)) => {
                            links += 1;
                            if target.starts_with('/') {
                                resolved.clear();
                            }
                            pending.extend(target.rsplit('/'));
                        }
                        _ => resolved.extend(["/", name]),
                    }
                }
            }
        }
        let is_complete = pending.is_empty() && resolved.len() <= MAX_PATH_BYTES;
        is_complete.then(|| if resolved.is_empty() { "/".into() } else { resolved })
    }

    /// Returns the entry that `path` leads to.
    pub fn find(&self, path: &str) -> Option<&Entry> {
        self.entries.get(&self.resolve(path)?)
    }

    pub fn is_file(&self, path: &str) -> bool {
        self.find(path).is_some_and(|entry| matches!(entry.kind, Kind::File { .. }))
    }

    /// Returns the contents of the file that `path` leads to.
    pub fn read(&self, path: &str) -> Option<Vec<u8>> {
        fs::read(self.on_host(&self.resolve(path).filter(|_| self.is_file(path))?)).ok()
    }

    /// Returns up to `length` bytes from the start of the file that `path` leads to.
    pub fn read_start(&self, path: &str, length: u64) -> Option<Vec<u8>> {
        let file = File::open(self.on_host(&self.resolve(path).filter(|_| self.is_file(path))?));
        let mut start = Vec::new();
        file.and_then(|file| file.take(length).read_to_end(&mut start)).ok().map(|_| start)
    }

    /// Returns the host's path for an entry's own path.
    pub fn on_host(&self, path: &str) -> PathBuf {
        self.scratch.path.join(format!("root{path}"))
    }

    /// Makes sure that `path` leads to a folder, and returns that folder's own path.
    pub fn add_folder(&mut self, path: &str) -> Result<String> {
        let resolved = self.resolve(path).with_context(|| {
            format!("the links in {} form a circle, or it is too long", excerpt(path))
        })?;
        let ends = resolved.match_indices('/').map(|(at, _)| at).skip(1).chain([resolved.len()]);
        for folder in ends.map(|end| &resolved[..end]) {
            match self.entries.get(folder) {
                Some(Entry { kind: Kind::Folder, .. }) => {}
                Some(_) => bail!("{} is both a file and a folder", excerpt(folder)),
                None => {
                    fs::create_dir(self.on_host(folder))?;
                    self.insert(folder.into(), Kind::Folder)?;
                }
            }
        }
        Ok(resolved)
    }

    /// Adds a file, in place of whatever has its name.
    pub fn add_file(
        &mut self,
        path: &str,
        mode: u32,
        modified: u32,
        contents: impl Read,
    ) -> Result<()> {
        let Some(path) = self.make_room(path)? else { return Ok(()) };
        let limit = limits::ROOT_CONTENTS;
        let mut file =
            io::BufWriter::with_capacity(128 << 10, File::create_new(self.on_host(&path))?);
        self.written += io::copy(&mut contents.take(limit.bytes() - self.written + 1), &mut file)?;
        io::Write::flush(&mut file)?;
        ensure!(self.written <= limit.bytes(), "the files are over a root's limit of {limit}");
        self.insert(path, Kind::File { mode, modified })
    }

    /// Adds a file that has no time of its own.
    pub fn add_bytes(&mut self, path: &str, mode: u32, contents: impl AsRef<[u8]>) -> Result<()> {
        self.add_file(path, mode, DEFAULT_TIME, contents.as_ref())
    }

    /// Adds a symbolic link, in place of whatever has its name.
    pub fn add_link(&mut self, path: &str, target: &str) -> Result<()> {
        if target.is_empty() || target.len() > MAX_PATH_BYTES || target.contains(is_deceptive) {
            self.leave_out("links whose targets are not plain text", path);
            return Ok(());
        }
        self.make_room(path)?.map_or(Ok(()), |path| self.insert(path, Kind::Link(target.into())))
    }

    pub fn set_mode(&mut self, path: &str, new_mode: u32) {
        if let Some(Entry { kind: Kind::File { mode, .. }, .. }) = self.entries.get_mut(path) {
            *mode = new_mode;
        }
    }

    /// Removes the entry at exactly `path`, and all below it.
    pub fn remove(&mut self, path: &str) -> Result<()> {
        let inner: Vec<_> = self.below(path).map(|(path, _)| path.to_owned()).collect();
        for path in inner.iter().rev().map(String::as_str).chain([path]).filter(|path| *path != "/")
        {
            match self.entries.remove(path).map(|entry| entry.kind) {
                Some(Kind::Folder) => fs::remove_dir(self.on_host(path))?,
                Some(Kind::File { .. }) => fs::remove_file(self.on_host(path))?,
                Some(Kind::Link(_)) | None => {}
            }
        }
        Ok(())
    }

    /// Records that the image does not get `path`.
    pub fn leave_out(&mut self, reason: &str, path: &str) {
        self.left_out.entry(reason.into()).or_default().insert(excerpt(path));
    }

    /// Returns the own path of the entry that is named `path`. Only its folder is resolved.
    pub fn place_of(&self, path: &str) -> Option<String> {
        let (folder, name) = path.trim_end_matches('/').rsplit_once('/')?;
        let folder = self.resolve(folder).filter(|_| !matches!(name, "" | "." | ".."))?;
        Some(format!("{}/{name}", folder.trim_end_matches('/')))
    }

    /// Creates the folder of `path`, removes what has its name, and returns its own path. That is
    /// `None` for a name that no image may hold.
    fn make_room(&mut self, path: &str) -> Result<Option<String>> {
        if path.contains(is_deceptive) || path.contains(char::REPLACEMENT_CHARACTER) {
            self.leave_out("files whose names are not plain text", path);
            return Ok(None);
        }
        let place =
            self.place_of(path).with_context(|| format!("{} cannot name a file", excerpt(path)))?;
        self.add_folder(Path::new(&place).parent().and_then(Path::to_str).unwrap_or("/"))?;
        self.remove(&place).map(|()| Some(place))
    }

    fn insert(&mut self, path: String, kind: Kind) -> Result<()> {
        self.entries.insert(path, Entry { kind, owner: self.owner.clone() });
        ensure!(
            self.entries.len() <= limits::ROOT_ENTRIES,
            "a root may have at most {} entries",
            limits::ROOT_ENTRIES
        );
        Ok(())
    }
}
