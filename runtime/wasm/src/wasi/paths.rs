//! The functions that take a path. There are no links, so the flags on following them mean nothing.
#![allow(clippy::too_many_arguments, reason = "WASI fixes the signatures")]

use wasip1::{
    ERRNO_INVAL, ERRNO_ISDIR, ERRNO_NOENT, ERRNO_NOTDIR, Errno, OFLAGS_CREAT, OFLAGS_DIRECTORY,
    OFLAGS_EXCL, OFLAGS_TRUNC, RIGHTS_FD_READ, RIGHTS_FD_READDIR, RIGHTS_FD_WRITE,
};

use super::descriptors::Descriptor;
use super::memory::Memory;
use super::{Process, Wasi, WasiResult};
use crate::tree::{Id, Kind, Location};

impl Wasi<'_> {
    pub fn path_open(
        &mut self,
        fd: u32,
        _lookup: u32,
        path: u32,
        length: u32,
        how: u32,
        rights: u64,
        _inherited: u64,
        flags: u32,
        result: u32,
    ) -> WasiResult {
        let asks = |flag: u16| how as u16 & flag == flag;
        let reads = rights & (RIGHTS_FD_READ | RIGHTS_FD_READDIR) != 0;
        let writes = rights & RIGHTS_FD_WRITE != 0;
        let number = self.process.free_number()?;
        self.memory.bytes(result, 4)?;

        let location = locate(&self.memory, self.process, fd, path, length)?;
        let tree = &mut self.process.tree;
        let node = match location.found {
            _ if asks(OFLAGS_CREAT | OFLAGS_DIRECTORY) => return Err(ERRNO_INVAL.into()),
            Some(node) if !asks(OFLAGS_CREAT | OFLAGS_EXCL) => node,
            _ if asks(OFLAGS_CREAT) => tree.create(&location, Kind::file())?,
            _ => return Err(ERRNO_NOENT.into()),
        };
        match tree.node(node)?.kind {
            Kind::Folder(_) if writes || asks(OFLAGS_TRUNC) => return Err(ERRNO_ISDIR.into()),
            Kind::Folder(_) => {}
            _ if asks(OFLAGS_DIRECTORY) => return Err(ERRNO_NOTDIR.into()),
            Kind::File(_) if asks(OFLAGS_TRUNC) => tree.resize(node, 0).map(drop)?,
            Kind::File(_) if writes => tree.writable(node).map(drop)?,
            _ => {}
        }
        tree.open(node)?;
        let descriptor = Descriptor { node, position: 0, reads, writes, flags: flags as u16 };
        self.process.descriptors.insert(number, descriptor);
        Ok(self.memory.put(result, &number.to_le_bytes())?)
    }

    pub fn path_create_directory(&mut self, fd: u32, path: u32, length: u32) -> WasiResult {
        let location = locate(&self.memory, self.process, fd, path, length)?;
        self.process.tree.create(&location, Kind::folder()).map(drop)
    }

    pub fn path_remove_directory(&mut self, fd: u32, path: u32, length: u32) -> WasiResult {
        let location = locate(&self.memory, self.process, fd, path, length)?;
        Ok(self.process.tree.remove(&location, true)?)
    }

    pub fn path_unlink_file(&mut self, fd: u32, path: u32, length: u32) -> WasiResult {
        let location = locate(&self.memory, self.process, fd, path, length)?;
        Ok(self.process.tree.remove(&location, false)?)
    }

    pub fn path_rename(
        &mut self,
        fd: u32,
        path: u32,
        length: u32,
        new_fd: u32,
        new_path: u32,
        new_length: u32,
    ) -> WasiResult {
        let from = locate(&self.memory, self.process, fd, path, length)?;
        let to = locate(&self.memory, self.process, new_fd, new_path, new_length)?;
        Ok(self.process.tree.rename(&from, &to)?)
    }

    pub fn path_filestat_get(
        &mut self,
        fd: u32,
        _lookup: u32,
        path: u32,
        length: u32,
        result: u32,
    ) -> WasiResult {
        self.put_status(self.existing(fd, path, length)?, result)
    }

    pub fn path_filestat_set_times(
        &mut self,
        fd: u32,
        _lookup: u32,
        path: u32,
        length: u32,
        _accessed: u64,
        modified: u64,
        flags: u32,
    ) -> WasiResult {
        self.process.set_times(self.existing(fd, path, length)?, modified, flags)
    }

    pub fn path_readlink(
        &mut self,
        fd: u32,
        path: u32,
        length: u32,
        _: u32,
        _: u32,
        _: u32,
    ) -> WasiResult {
        self.existing(fd, path, length)?;
        Err(ERRNO_INVAL.into())
    }

    fn existing(&self, fd: u32, path: u32, length: u32) -> Result<Id, Errno> {
        locate(&self.memory, self.process, fd, path, length)?.found.ok_or(ERRNO_NOENT)
    }
}

fn locate<'a>(
    memory: &'a Memory<'_>,
    process: &Process,
    fd: u32,
    path: u32,
    length: u32,
) -> Result<Location<'a>, Errno> {
    process.tree.locate(process.descriptor(fd)?.node, memory.bytes(path, length)?)
}
