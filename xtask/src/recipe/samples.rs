//! Holds the files of a case's `/input` in memory, so that what was hashed is what the tool sees.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ampoule_base::Digest;
use ampoule_base::text::printable_path;
use ampoule_engine::Input;
use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use crate::steps::tree::read_output;

/// The entries of `/input`, by relative path.
#[derive(Default)]
pub(super) struct Samples(BTreeMap<PathBuf, Sample>);

enum Sample {
    Folder,
    File(Vec<u8>),
    Link(PathBuf),
}

impl Samples {
    pub fn add_text(&mut self, name: &str, text: &str) {
        self.0.insert(name.into(), Sample::File(text.into()));
    }

    /// Adds the file or the folder at `name` below `base`, under that name.
    pub fn add_path(&mut self, base: &Path, name: &str) -> Result<()> {
        let top = base.join(name);
        if !top.is_dir() {
            self.0.insert(name.into(), Sample::File(read_output(base, name)?));
            return Ok(());
        }
        let is_inside = top.canonicalize()?.starts_with(base.canonicalize()?);
        ensure!(is_inside, "{} leads out of the recipe's folder", printable_path(&top));
        for entry in WalkDir::new(&top) {
            let entry = entry?;
            let name = entry.path().strip_prefix(base)?;
            let sample = match entry.file_type() {
                kind if kind.is_dir() || entry.depth() == 0 => Sample::Folder,
                kind if kind.is_symlink() => Sample::Link(fs::read_link(entry.path())?),
                _ => {
                    let name = name
                        .to_str()
                        .with_context(|| format!("{} is not UTF-8", printable_path(name)))?;
                    Sample::File(read_output(base, name)?)
                }
            };
            self.0.insert(name.into(), sample);
        }
        Ok(())
    }

    pub fn digest(&self) -> Digest {
        let describe = |(name, sample): (&PathBuf, &Sample)| match sample {
            Sample::Folder => format!("{name:?} folder\n"),
            Sample::File(contents) => format!("{name:?} {}\n", Digest::of(contents)),
            Sample::Link(target) => format!("{name:?} link {target:?}\n"),
        };
        Digest::of(self.0.iter().map(describe).collect::<String>())
    }

    /// Writes the entries into the new `folder`, and returns them as a call's inputs.
    pub fn write_to(&self, folder: &Path) -> Result<Vec<Input>> {
        fs::create_dir(folder)?;
        for (name, sample) in &self.0 {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            match sample {
                Sample::Folder => fs::create_dir_all(path)?,
                Sample::File(contents) => fs::write(path, contents)?,
                Sample::Link(_) => {}
            }
        }
        // Links come last, so that nothing is written through one.
        for (name, sample) in &self.0 {
            if let Sample::Link(target) = sample {
                symlink(target, folder.join(name))?;
            }
        }
        let input =
            |entry: fs::DirEntry| Input { name: entry.file_name().into(), path: entry.path() };
        fs::read_dir(folder)?.map(|entry| Ok(input(entry?))).collect()
    }
}
