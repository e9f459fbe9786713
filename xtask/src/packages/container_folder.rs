//! Reads the files of an OCI layout, or of an archive that holds one or that `docker save` wrote.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use ampoule_base::Digest;
use ampoule_base::files::failed_to;
use ampoule_base::text::{excerpt, printable_path};
use anyhow::{Context, Result};

use crate::cache::Cache;
use crate::pins::Fetcher;
use crate::printer::Task;
use crate::steps::tree::open_beneath;
use crate::steps::unpack::decompressed;
use crate::tar_members::for_each_member;

/// The files of an image on this host. Each is copied into the download cache, under its digest, so
/// no name in an archive ever becomes a path.
pub(super) struct ContainerFolder<'a> {
    cache: &'a Cache,
    path: PathBuf,
    /// The digest of each of an archive's members, by name. It is `None` for a folder.
    members: Option<BTreeMap<PathBuf, Digest>>,
}

impl<'a> ContainerFolder<'a> {
    pub fn open(cache: &'a Cache, path: &Path, task: &mut Task) -> Result<Self> {
        let mut folder = Self { cache, path: path.into(), members: None };
        if !path.is_dir() {
            let file = File::open(path).map_err(|error| failed_to("read", path, &error))?;
            let members = store_members(cache, BufReader::new(file), task);
            folder.members = Some(members.with_context(|| {
                format!("{} cannot be read as a tar archive", printable_path(path))
            })?);
        }
        Ok(folder)
    }

    pub fn has(&self, name: &str) -> bool {
        self.members
            .as_ref()
            .map_or_else(|| self.path.join(name).is_file(), |all| all.contains_key(Path::new(name)))
    }

    /// Brings the file `name` into the download cache, and returns its digest.
    pub fn store(&self, name: &str, task: &mut Task) -> Result<Digest> {
        let lacking = || format!("{} has no {}", printable_path(&self.path), excerpt(name));
        match &self.members {
            Some(members) => members.get(&normal(name.as_ref())).copied().with_context(lacking),
            None => Fetcher(self.cache).store(
                open_beneath(&self.path, name).with_context(lacking)?,
                "a layer",
                task,
            ),
        }
    }
}

fn store_members(
    cache: &Cache,
    archive: BufReader<impl Read>,
    task: &mut Task,
) -> Result<BTreeMap<PathBuf, Digest>> {
    let mut members = BTreeMap::new();
    let mut links = Vec::new();
    for_each_member(decompressed(archive)?, |name, member| {
        let name = normal(name.as_ref());
        match member.header().entry_type() {
            kind if kind.is_file() => {
                members.extend([(name, Fetcher(cache).store(member, "a layer", task)?)])
            }
            // Docker saves a layer that repeats another as a link to it.
            kind if kind.is_symlink() => {
                let target = name.with_file_name(&*member.link_name()?.unwrap_or_default());
                links.push((name, normal(&target)));
            }
            _ => {}
        }
        Ok(())
    })?;
    for (name, target) in links {
        members.extend(members.get(&target).map(|digest| (name, *digest)));
    }
    Ok(members)
}

/// Returns `path` as a relative one, without `.` and `..`.
fn normal(path: &Path) -> PathBuf {
    path.iter().fold(PathBuf::new(), |mut normal, part| {
        match part.to_str() {
            Some("." | "/") => {}
            Some("..") => _ = normal.pop(),
            _ => normal.push(part),
        }
        normal
    })
}
