//! Holds new contents for recipes and locks in memory until all of them are known.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ampoule_base::files;
use ampoule_base::text::{list, printable_path};
use ampoule_base::toml_file::TomlFile;
use anyhow::{Context, Result, ensure};
use toml_edit::DocumentMut;

use crate::pins;
use crate::pins::Lock;

/// The files that an update will write. Each is keyed by its path with the folder's links resolved,
/// so that no file is staged twice.
#[derive(Default)]
pub struct Staged {
    documents: BTreeMap<PathBuf, Change<DocumentMut>>,
    locks: BTreeMap<PathBuf, Change<Lock>>,
}

struct Change<T> {
    /// The file's bytes when it was first read, or `None` if there was no file.
    old: Option<Vec<u8>>,
    as_read: String,
    new: T,
}

impl Staged {
    /// Returns a recipe or another hand-written file, to be edited with its comments and layout
    /// intact.
    pub fn document(&mut self, path: &Path) -> Result<&mut DocumentMut> {
        let key = key_of(path);
        if !self.documents.contains_key(&key) {
            let old = bytes_of(path)?;
            let new = TomlFile::read(path)?.text.parse::<DocumentMut>()?;
            self.documents.insert(key.clone(), Change { old, as_read: new.to_string(), new });
        }
        Ok(&mut self.documents.get_mut(&key).expect("it was just inserted").new)
    }

    /// Returns the staged lock at `path`, or else the one on disk.
    pub fn lock(&self, path: &Path) -> Result<Lock> {
        self.locks
            .get(&key_of(path))
            .map_or_else(|| Lock::read(path), |change| Ok(change.new.clone()))
    }

    pub fn has_lock(&self, path: &Path) -> bool {
        self.locks.contains_key(&key_of(path))
    }

    pub fn set_lock(&mut self, path: &Path, new: Lock) -> Result<()> {
        let (old, as_read) = match self.locks.remove(&key_of(path)) {
            Some(Change { old, as_read, .. }) => (old, as_read),
            None => (bytes_of(path)?, Lock::read(path)?.to_text()?),
        };
        self.locks.insert(key_of(path), Change { old, as_read, new });
        Ok(())
    }

    /// Writes every file that differs. If one cannot be written, the others are put back.
    pub fn commit(&self) -> Result<()> {
        // Recipes come first. If the machine stops halfway, a revision is then raised too often,
        // which is harmless, and never too seldom.
        let documents = self
            .documents
            .iter()
            .map(|(path, change)| change.to_write(path, change.new.to_string()));
        let locks =
            self.locks.iter().map(|(path, change)| change.to_write(path, change.new.to_text()?));
        let writes =
            documents.chain(locks).filter_map(Result::transpose).collect::<Result<Vec<_>>>();
        let writes = writes.context("nothing was changed")?;
        for (done, Write { path, text, .. }) in writes.iter().enumerate() {
            let Err(error) = pins::write_beside_recipe(path, text.as_bytes()) else { continue };
            let not_restored = writes[..done].iter().filter(|write| write.undo().is_err());
            return Err(match list(not_restored.map(|write| printable_path(write.path))) {
                none if none.is_empty() => error.context("nothing was changed"),
                not_restored => {
                    error.context(format!("{not_restored} could not be put back; run this again"))
                }
            });
        }
        Ok(())
    }
}

struct Write<'a> {
    path: &'a Path,
    old: Option<&'a [u8]>,
    text: String,
}

impl<T> Change<T> {
    fn to_write<'a>(&'a self, path: &'a Path, mut text: String) -> Result<Option<Write<'a>>> {
        if text == self.as_read {
            return Ok(None);
        }
        ensure!(
            bytes_of(path)? == self.old,
            "{} was edited meanwhile; try again",
            printable_path(path)
        );
        let old = self.old.as_deref();
        // The file keeps its line endings, or every line would show in the diff.
        if old.is_some_and(|old| memchr::memmem::find(old, b"\r\n").is_some()) {
            text = text.replace('\n', "\r\n");
        }
        Ok(Some(Write { path, old, text }))
    }
}

impl Write<'_> {
    fn undo(&self) -> Result<()> {
        match self.old {
            Some(old) => pins::write_beside_recipe(self.path, old),
            None => Ok(fs::remove_file(self.path)?),
        }
    }
}

fn key_of(path: &Path) -> PathBuf {
    let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
    folder.zip(path.file_name()).map_or(path.into(), |(folder, name)| folder.join(name))
}

fn bytes_of(path: &Path) -> Result<Option<Vec<u8>>> {
    match files::read_regular(path, ampoule_base::toml_file::MAX_SIZE) {
        Err(error) if error.is_not_found() => Ok(None),
        bytes => Ok(Some(bytes?)),
    }
}
