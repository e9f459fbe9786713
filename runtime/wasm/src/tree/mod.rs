//! The files that a module sees. They are all in memory, so no path can lead to one of the host's.

mod budget;
mod contents;
mod setup;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use wasip1::{
    ERRNO_EXIST, ERRNO_FBIG, ERRNO_INVAL, ERRNO_ISDIR, ERRNO_NAMETOOLONG, ERRNO_NOENT,
    ERRNO_NOTDIR, ERRNO_NOTEMPTY, ERRNO_ROFS, ERRNO_XDEV, Errno,
};

pub(crate) use self::budget::Area;
use self::budget::Budget;
pub(crate) use self::contents::Contents;
use crate::fault::{Fault, Stop};

/// A node's number. None is used twice, so it also serves as an inode number and as a position in a
/// listing.
pub(crate) type Id = u64;

/// The root folder's number. Lower ones are taken: a listing's first two positions are `.` and
/// `..`.
pub(crate) const ROOT: Id = 2;
const MAX_NAME: usize = 255;
const MAX_PATH: usize = 4096;

#[derive(Clone)]
pub(crate) struct Tree {
    nodes: BTreeMap<Id, Node>,
    next: Id,
    budget: Budget,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub kind: Kind,
    /// The time of the last change, in nanoseconds since 1970.
    pub modified: u64,
    /// The folder that holds it, or `None` once it has been removed. The root is its own parent.
    parent: Option<Id>,
    /// The writable area that it is in, or `None` where nothing may be written.
    area: Option<Area>,
    /// How many descriptors have it open.
    open: u32,
    /// Whether the last attempt to make it larger did not fit.
    is_incomplete: bool,
}

#[derive(Clone)]
pub(crate) enum Kind {
    /// A plain file. It is shared with other calls only where it is the image's, and so read-only.
    File(Arc<Contents>),
    Folder(BTreeMap<Vec<u8>, Id>),
    Device(Device),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Device {
    Stdin,
    Stdout,
    Stderr,
    Null,
    Zero,
    Random,
}

/// The location where a path's last name is, or would be.
pub(crate) struct Location<'a> {
    folder: Id,
    name: &'a [u8],
    must_be_folder: bool,
    pub found: Option<Id>,
}

impl Tree {
    pub fn node(&self, id: Id) -> Result<&Node, Errno> {
        self.nodes.get(&id).ok_or(ERRNO_NOENT)
    }

    pub fn children(&self, folder: Id) -> Result<&BTreeMap<Vec<u8>, Id>, Errno> {
        match &self.node(folder)?.kind {
            Kind::Folder(children) => Ok(children),
            _ => Err(ERRNO_NOTDIR),
        }
    }

    pub fn parent(&self, id: Id) -> Result<Id, Errno> {
        self.node(id)?.parent.ok_or(ERRNO_NOENT)
    }

    pub fn locate<'a>(&self, start: Id, path: &'a [u8]) -> Result<Location<'a>, Errno> {
        match path.len() {
            0 => return Err(ERRNO_NOENT),
            MAX_PATH.. => return Err(ERRNO_NAMETOOLONG),
            _ => {}
        }
        let folder = if path[0] == b'/' { ROOT } else { start };
        let must_be_folder = path.ends_with(b"/");
        let mut location = Location { folder, name: b".", must_be_folder, found: Some(folder) };
        for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            let folder = location.found.ok_or(ERRNO_NOENT)?;
            let children = self.children(folder)?;
            let parent = self.parent(folder)?;
            let found = match name {
                b"." => Some(folder),
                b".." => Some(parent),
                _ if name.len() > MAX_NAME => return Err(ERRNO_NAMETOOLONG),
                _ if name.contains(&0) => return Err(ERRNO_INVAL),
                _ => children.get(name).copied(),
            };
            location = Location { folder, name, must_be_folder, found };
        }
        location.found.filter(|_| must_be_folder).map(|id| self.children(id)).transpose()?;
        Ok(location)
    }

    pub fn create(&mut self, location: &Location<'_>, kind: Kind) -> Result<Id, Fault> {
        if location.found.is_some() {
            return Err(ERRNO_EXIST.into());
        }
        if location.must_be_folder && !matches!(kind, Kind::Folder(_)) {
            return Err(ERRNO_ISDIR.into());
        }
        let area = self.writable(location.folder)?;
        self.budget.add_entry(area)?;
        Ok(self.insert(location, kind, Some(area))?)
    }

    pub fn remove(&mut self, location: &Location<'_>, is_folder: bool) -> Result<(), Errno> {
        let id = self.movable(location)?;
        match (self.children(id), is_folder) {
            (Ok(_), false) => return Err(ERRNO_ISDIR),
            (Ok(children), true) if !children.is_empty() => return Err(ERRNO_NOTEMPTY),
            (Err(error), true) => return Err(error),
            _ => {}
        }
        self.children_mut(location.folder)?.remove(location.name);
        self.node_mut(id)?.parent = None;
        self.free_if_unused(id);
        Ok(())
    }

    pub fn rename(&mut self, from: &Location<'_>, to: &Location<'_>) -> Result<(), Errno> {
        if self.node(from.folder)?.area != self.node(to.folder)?.area {
            return Err(ERRNO_XDEV);
        }
        let id = self.movable(from)?;
        let is_folder = self.children(id).is_ok();
        let above = |id: &Id| self.parent(*id).ok().filter(|_| *id != ROOT);
        if std::iter::successors(Some(to.folder), above).any(|folder| folder == id) {
            return Err(ERRNO_INVAL);
        }
        match to.found {
            Some(other) if other == id => return Ok(()),
            Some(_) => self.remove(to, is_folder)?,
            None if to.must_be_folder && !is_folder => return Err(ERRNO_NOTDIR),
            None => {}
        }
        self.children_mut(from.folder)?.remove(from.name);
        self.children_mut(to.folder)?.insert(to.name.into(), id);
        self.node_mut(id)?.parent = Some(to.folder);
        Ok(())
    }

    pub fn write(&mut self, file: Id, at: u64, data: &[u8]) -> Result<(), Fault> {
        let end = at.checked_add(data.len() as u64).ok_or(ERRNO_FBIG)?;
        if !data.is_empty() {
            self.resize(file, end.max(self.node(file)?.length()))?.write(at as usize, data);
        }
        Ok(())
    }

    /// Sets a file's length within the budget, and returns its contents to write to. This is the
    /// only way in which a module changes a file.
    pub fn resize(&mut self, file: Id, length: u64) -> Result<&mut Contents, Fault> {
        let area = self.writable(file)?;
        let node = self.nodes.get_mut(&file).ok_or(ERRNO_NOENT)?;
        let Kind::File(contents) = &mut node.kind else { return Err(ERRNO_INVAL.into()) };
        let fits = self.budget.resize(area, contents.length(), length);
        node.is_incomplete = fits.is_err();
        fits?;
        let contents = Arc::make_mut(contents);
        contents.resize(length as usize);
        node.modified = now();
        Ok(contents)
    }

    pub fn set_modified(&mut self, id: Id, time: u64) -> Result<(), Errno> {
        self.writable(id)?;
        self.node_mut(id).map(|node| node.modified = time)
    }

    /// Returns the area that a node is in, or fails if the node is read-only.
    pub fn writable(&self, id: Id) -> Result<Area, Errno> {
        self.node(id)?.area.ok_or(ERRNO_ROFS)
    }

    /// Marks a node as open. Even if it is removed, it keeps its contents, and their cost, until
    /// [`Self::close`].
    pub fn open(&mut self, id: Id) -> Result<(), Errno> {
        self.node_mut(id).map(|node| node.open += 1)
    }

    pub fn close(&mut self, id: Id) {
        let _ = self.node_mut(id).map(|node| node.open -= 1);
        self.free_if_unused(id);
    }

    /// Charges for the module's own memory, which shares the call's limit with the files.
    pub fn claim_memory(&mut self, bytes: u64) -> Result<(), Stop> {
        self.budget.claim(bytes)
    }

    /// Returns the node at `location`, if it may be removed or renamed.
    fn movable(&self, location: &Location<'_>) -> Result<Id, Errno> {
        self.writable(location.folder)?;
        match location.name {
            b"." | b".." => Err(ERRNO_INVAL),
            _ => location.found.ok_or(ERRNO_NOENT),
        }
    }

    fn insert(
        &mut self,
        location: &Location<'_>,
        kind: Kind,
        area: Option<Area>,
    ) -> Result<Id, Errno> {
        let id = self.next;
        let modified = area.map_or(0, |_| now());
        self.children_mut(location.folder)?.insert(location.name.into(), id);
        self.nodes.insert(
            id,
            Node {
                kind,
                modified,
                parent: Some(location.folder),
                area,
                open: 0,
                is_incomplete: false,
            },
        );
        self.next += 1;
        Ok(id)
    }

    fn free_if_unused(&mut self, id: Id) {
        if self.node(id).is_ok_and(|node| node.parent.is_none() && node.open == 0)
            && let Some(node @ Node { area: Some(area), .. }) = self.nodes.remove(&id)
        {
            self.budget.remove_entry(area, node.length());
        }
    }

    fn node_mut(&mut self, id: Id) -> Result<&mut Node, Errno> {
        self.nodes.get_mut(&id).ok_or(ERRNO_NOENT)
    }

    fn children_mut(&mut self, folder: Id) -> Result<&mut BTreeMap<Vec<u8>, Id>, Errno> {
        let node = self.node_mut(folder)?;
        if node.area.is_some() {
            // The time must always change, since CPython lists a folder again only then.
            node.modified = now().max(node.modified.saturating_add(CLOCK_STEP));
        }
        match &mut node.kind {
            Kind::Folder(children) => Ok(children),
            _ => Err(ERRNO_NOTDIR),
        }
    }
}

impl Node {
    pub fn length(&self) -> u64 {
        match &self.kind {
            Kind::File(contents) => contents.length(),
            _ => 0,
        }
    }
}

impl Kind {
    pub fn file() -> Self {
        Self::File(Arc::default())
    }

    pub fn folder() -> Self {
        Self::Folder(BTreeMap::new())
    }
}

/// The resolution of a module's clocks, in nanoseconds. A finer clock would help a module to time
/// the processor's caches, which it shares with the host.
pub(crate) const CLOCK_STEP: u64 = 100_000;

pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64 / CLOCK_STEP * CLOCK_STEP
}
