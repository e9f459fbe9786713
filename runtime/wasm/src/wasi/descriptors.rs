//! A module's open files, and what it can ask of one other than its bytes.

use std::collections::BTreeMap;

use wasip1::{
    ERRNO_BADF, ERRNO_FBIG, ERRNO_INVAL, ERRNO_MFILE, ERRNO_SPIPE, Errno,
    FILETYPE_CHARACTER_DEVICE, FILETYPE_DIRECTORY, FILETYPE_REGULAR_FILE, FILETYPE_UNKNOWN,
    FSTFLAGS_MTIM, FSTFLAGS_MTIM_NOW, RIGHTS_FD_READ, RIGHTS_FD_READDIR, RIGHTS_FD_SEEK,
    RIGHTS_FD_TELL, RIGHTS_FD_WRITE, WHENCE_CUR, WHENCE_END, WHENCE_SET,
};

use super::{Process, Wasi, WasiResult};
use crate::tree;
use crate::tree::{Device, Id, Kind, ROOT, Tree};

const MAX_OPEN: u32 = 1024;
/// The one folder that the C library is given, from which it reaches every path.
const ROOT_DESCRIPTOR: u32 = 3;
const ALL_RIGHTS: u64 = (1 << 30) - 1;

#[derive(Clone, Copy)]
pub(super) struct Descriptor {
    pub node: Id,
    pub position: u64,
    pub reads: bool,
    pub writes: bool,
    pub flags: u16,
}

/// Opens the descriptors that every module starts with: the standard streams and the root folder.
pub(super) fn standard(tree: &mut Tree) -> BTreeMap<u32, Descriptor> {
    let wanted =
        [("/dev/stdin", false), ("/dev/stdout", true), ("/dev/stderr", true), ("/", false)];
    let open = |(number, (path, writes)): (u32, (&str, bool))| {
        let node = tree.locate(ROOT, path.as_bytes()).ok()?.found?;
        tree.open(node).ok()?;
        Some((number, Descriptor { node, position: 0, reads: !writes, writes, flags: 0 }))
    };
    (0..).zip(wanted).filter_map(open).collect()
}

impl Process {
    pub(super) fn descriptor(&self, fd: u32) -> Result<Descriptor, Errno> {
        self.descriptors.get(&fd).copied().ok_or(ERRNO_BADF)
    }

    pub(super) fn descriptor_mut(&mut self, fd: u32) -> Result<&mut Descriptor, Errno> {
        self.descriptors.get_mut(&fd).ok_or(ERRNO_BADF)
    }

    pub(super) fn free_number(&self) -> Result<u32, Errno> {
        (0..MAX_OPEN).find(|fd| !self.descriptors.contains_key(fd)).ok_or(ERRNO_MFILE)
    }

    pub(super) fn set_times(&mut self, node: Id, modified: u64, flags: u32) -> WasiResult {
        let time = match flags as u16 {
            flags if flags & FSTFLAGS_MTIM_NOW != 0 => tree::now(),
            flags if flags & FSTFLAGS_MTIM != 0 => modified,
            _ => self.tree.node(node)?.modified,
        };
        Ok(self.tree.set_modified(node, time)?)
    }

    /// Returns the node of a descriptor that is open for writing.
    fn node_for_writing(&self, fd: u32) -> Result<Id, Errno> {
        self.descriptor(fd)
            .and_then(|descriptor| descriptor.writes.then_some(descriptor.node).ok_or(ERRNO_BADF))
    }
}

impl Wasi<'_> {
    pub fn fd_close(&mut self, fd: u32) -> WasiResult {
        let closed = self.process.descriptors.remove(&fd).ok_or(ERRNO_BADF)?;
        self.process.tree.close(closed.node);
        Ok(())
    }

    pub fn fd_renumber(&mut self, from: u32, to: u32) -> WasiResult {
        let moved = self.process.descriptor(from)?;
        if from != to {
            self.fd_close(to)?;
            self.process.descriptors.remove(&from);
            self.process.descriptors.insert(to, moved);
        }
        Ok(())
    }

    pub fn fd_sync(&mut self, fd: u32) -> WasiResult {
        Ok(self.process.descriptor(fd).map(drop)?)
    }

    pub fn fd_datasync(&mut self, fd: u32) -> WasiResult {
        self.fd_sync(fd)
    }

    pub fn fd_prestat_get(&mut self, fd: u32, result: u32) -> WasiResult {
        self.require_root(fd)?;
        Ok(self.memory.put_words(result, &[("/".len() as u64) << 32])?)
    }

    pub fn fd_prestat_dir_name(&mut self, fd: u32, buffer: u32, length: u32) -> WasiResult {
        self.require_root(fd)?;
        Ok(self.memory.put(buffer, &b"/"[..length.min(1) as usize])?)
    }

    pub fn fd_fdstat_get(&mut self, fd: u32, result: u32) -> WasiResult {
        let Descriptor { node, reads, writes, flags, .. } = self.process.descriptor(fd)?;
        let kind = &self.process.tree.node(node)?.kind;
        let lacks = [
            (!reads, RIGHTS_FD_READ | RIGHTS_FD_READDIR),
            (!writes, RIGHTS_FD_WRITE),
            (is_pipe(kind), RIGHTS_FD_SEEK | RIGHTS_FD_TELL),
        ];
        let rights = lacks
            .iter()
            .filter(|(is_lacking, _)| *is_lacking)
            .fold(ALL_RIGHTS, |rights, (_, lacked)| rights & !lacked);
        Ok(self
            .memory
            .put_words(result, &[type_of(kind) | u64::from(flags) << 16, rights, ALL_RIGHTS])?)
    }

    pub fn fd_fdstat_set_flags(&mut self, fd: u32, flags: u32) -> WasiResult {
        self.process.descriptor_mut(fd)?.flags = flags as u16;
        Ok(())
    }

    pub fn fd_filestat_get(&mut self, fd: u32, result: u32) -> WasiResult {
        self.put_status(self.process.descriptor(fd)?.node, result)
    }

    pub fn fd_filestat_set_size(&mut self, fd: u32, size: u64) -> WasiResult {
        self.process.tree.resize(self.process.node_for_writing(fd)?, size).map(drop)
    }

    pub fn fd_allocate(&mut self, fd: u32, offset: u64, length: u64) -> WasiResult {
        let present = self.process.tree.node(self.process.node_for_writing(fd)?)?.length();
        self.fd_filestat_set_size(fd, offset.checked_add(length).ok_or(ERRNO_FBIG)?.max(present))
    }

    pub fn fd_filestat_set_times(
        &mut self,
        fd: u32,
        _accessed: u64,
        modified: u64,
        flags: u32,
    ) -> WasiResult {
        self.process.set_times(self.process.descriptor(fd)?.node, modified, flags)
    }

    pub fn fd_seek(&mut self, fd: u32, offset: i64, whence: u32, result: u32) -> WasiResult {
        let descriptor = self.process.descriptor(fd)?;
        let node = self.process.tree.node(descriptor.node)?;
        let start = match whence {
            _ if is_pipe(&node.kind) => return Err(ERRNO_SPIPE.into()),
            _ if whence == u32::from(WHENCE_SET.raw()) => 0,
            _ if whence == u32::from(WHENCE_CUR.raw()) => descriptor.position,
            _ if whence == u32::from(WHENCE_END.raw()) => node.length(),
            _ => return Err(ERRNO_INVAL.into()),
        };
        let position =
            start.checked_add_signed(offset).filter(|position| i64::try_from(*position).is_ok());
        self.process.descriptor_mut(fd)?.position = position.ok_or(ERRNO_INVAL)?;
        Ok(self.memory.put_words(result, position.as_slice())?)
    }

    pub fn fd_tell(&mut self, fd: u32, result: u32) -> WasiResult {
        self.fd_seek(fd, 0, WHENCE_CUR.raw().into(), result)
    }

    /// Lists a folder in the order of creation, so that removing entries in mid-listing makes it
    /// skip none.
    pub fn fd_readdir(
        &mut self,
        fd: u32,
        buffer: u32,
        length: u32,
        cookie: u64,
        result: u32,
    ) -> WasiResult {
        let tree = &self.process.tree;
        let folder = self.process.descriptor(fd)?.node;
        let children = tree.children(folder)?.iter().map(|(name, &id)| (id, &name[..], id));
        let dots = [(0, &b"."[..], folder), (1, b"..", tree.parent(folder)?)];
        let mut entries: Vec<_> =
            dots.into_iter().chain(children).filter(|(position, ..)| *position >= cookie).collect();
        entries.sort_unstable();

        let mut listing = Vec::new();
        for (position, name, id) in entries {
            if listing.len() >= length as usize {
                break;
            }
            let head = [position + 1, id, name.len() as u64 | type_of(&tree.node(id)?.kind) << 32];
            listing.extend(head.map(u64::to_le_bytes).as_flattened().iter().chain(name));
        }
        listing.truncate(length as usize);
        self.memory.put(buffer, &listing)?;
        Ok(self.memory.put(result, &(listing.len() as u32).to_le_bytes())?)
    }

    pub(super) fn put_status(&mut self, id: Id, result: u32) -> WasiResult {
        let node = self.process.tree.node(id)?;
        let device = 1;
        let links = 1;
        let time = node.modified;
        let status = [device, id, type_of(&node.kind), links, node.length(), time, time, time];
        Ok(self.memory.put_words(result, &status)?)
    }

    fn require_root(&self, fd: u32) -> Result<(), Errno> {
        let is_root = fd == ROOT_DESCRIPTOR && self.process.descriptor(fd)?.node == ROOT;
        if is_root { Ok(()) } else { Err(ERRNO_BADF) }
    }
}

pub(super) fn is_pipe(kind: &Kind) -> bool {
    matches!(kind, Kind::Device(Device::Stdin | Device::Stdout | Device::Stderr))
}

fn type_of(kind: &Kind) -> u64 {
    let file_type = match kind {
        Kind::File(_) => FILETYPE_REGULAR_FILE,
        Kind::Folder(_) => FILETYPE_DIRECTORY,
        // WASI has no type for a pipe, and would take a device that cannot seek for a terminal.
        _ if is_pipe(kind) => FILETYPE_UNKNOWN,
        Kind::Device(_) => FILETYPE_CHARACTER_DEVICE,
    };
    file_type.raw().into()
}
