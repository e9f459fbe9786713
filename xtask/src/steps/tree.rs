//! Holds files in memory, so that what was hashed is what a step sees. Only names and contents
//! count: no time, owner, mode or order on disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use ampoule_admission::limits;
use ampoule_base::files::failed_to;
use ampoule_base::text::{is_deceptive, printable_path};
use ampoule_base::{Digest, Size, files};
use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use crate::printer;

const MAX_SOURCE_FILE: Size = Size::mib(16);

/// The contents of files, by relative path.
#[derive(Debug, Clone, Default)]
pub struct Tree(BTreeMap<String, Vec<u8>>);

impl Tree {
    pub fn with(mut self, path: impl Into<String>, contents: impl Into<Vec<u8>>) -> Self {
        self.0.insert(path.into(), contents.into());
        self
    }

    pub fn with_all(mut self, other: &Self) -> Self {
        self.0.extend(other.0.clone());
        self
    }

    /// Adds `base/path`, a file or a folder, as `path`. Hidden files, editors' backups and
    /// cargo's `target` are left out.
    pub fn with_path(mut self, base: &Path, path: &str) -> Result<Self> {
        let full = base.join(path);
        if !full.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            return Ok(self.with(path, read_beneath(base, path, MAX_SOURCE_FILE)?));
        }
        for entry in fs::read_dir(&full).map_err(|error| failed_to("list", &full, &error))? {
            let name = entry?.file_name();
            let name = name
                .to_str()
                .with_context(|| format!("{} is not UTF-8", printable_path(full.join(&name))))?;
            if !name.starts_with(['.', '#']) && !name.ends_with('~') && name != "target" {
                self = self.with_path(base, &format!("{path}/{name}"))?;
            }
        }
        Ok(self)
    }

    pub fn contents(&self, path: &str) -> Option<&[u8]> {
        self.0.get(path).map(Vec::as_slice)
    }

    pub fn text(&self, path: &str) -> Option<String> {
        ampoule_base::text::decode(self.contents(path)?)
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(path, contents)| (&**path, &**contents))
    }

    pub fn digest(&self) -> Digest {
        let listing =
            self.0.iter().map(|(path, contents)| format!("{} {path}\0", Digest::of(contents)));
        Digest::of(listing.collect::<String>())
    }

    pub fn write_to(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        for (path, contents) in &self.0 {
            let path = folder.join(path);
            let write = || {
                fs::create_dir_all(path.parent().unwrap_or(folder))?;
                fs::write(&path, contents)?;
                fs::set_permissions(&path, PermissionsExt::from_mode(0o644))
            };
            write().map_err(|error| failed_to("write", &path, &error))?;
        }
        Ok(())
    }
}

/// Reads a file in a step's result, or a file beside a recipe.
pub fn read_output(folder: &Path, path: &str) -> Result<Vec<u8>> {
    read_beneath(folder, path, limits::ROOT_CONTENTS)
}

/// Returns the paths of the files below `path` in a step's result. A link to a folder is not
/// followed.
pub fn list_output(folder: &Path, path: &str) -> Result<Vec<String>> {
    let mut files = Vec::new();
    let opened = open_beneath(folder, path)?;
    for entry in fs::read_dir(format!("/proc/self/fd/{}", opened.as_raw_fd()))? {
        let entry = entry?;
        let name = entry.file_name().into_string().ok().filter(|name| !name.contains(is_deceptive));
        let child = format!(
            "{path}/{}",
            name.with_context(|| format!("a name in {path} is not plain text"))?
        );
        if entry.file_type()?.is_dir() {
            files.extend(list_output(folder, &child)?);
        } else if open_beneath(folder, &child)
            .and_then(|file| file.metadata())
            .is_ok_and(|metadata| metadata.is_file())
        {
            files.push(child);
        } else {
            printer::status("Leaving", format_args!("{child} out, since it leads to no file"));
        }
    }
    Ok(files)
}

/// Opens `path` below `folder`. A link resolves as if `folder` were the root, so a recipe cannot
/// reach the builder's own files.
pub fn open_beneath(folder: &Path, path: &str) -> io::Result<File> {
    let folder = File::open(folder)?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    // The kernel asks for a retry when a mount elsewhere raced with the look-up.
    loop {
        match openat2(&folder, path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
            Err(rustix::io::Errno::AGAIN) => {}
            opened => return Ok(opened?.into()),
        }
    }
}

fn read_beneath(folder: &Path, path: &str, limit: Size) -> Result<Vec<u8>> {
    let read = || {
        let file = open_beneath(folder, path)?;
        ensure!(file.metadata()?.is_file(), "it is not a regular file");
        Ok(files::read_to_limit(file, limit)?)
    };
    read().with_context(|| {
        format!("cannot read {}", printable_path(folder.join(path.trim_start_matches('/'))))
    })
}
