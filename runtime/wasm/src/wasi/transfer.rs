//! The WASI functions that read and write.

use ampoule_protocol::{FromGuest, MAX_CHUNK};
use wasip1::{ERRNO_BADF, ERRNO_ISDIR, ERRNO_SPIPE, FDFLAGS_APPEND};

use super::descriptors::{Descriptor, is_pipe};
use super::{Fault, Process, Wasi, WasiResult};
use crate::tree::{Device, Id, Kind};

impl Wasi<'_> {
    pub fn fd_read(&mut self, fd: u32, vectors: u32, count: u32, result: u32) -> WasiResult {
        let end = self.read(self.process.descriptor(fd)?, vectors, count, result)?;
        self.process
            .descriptor_mut(fd)
            .map(|descriptor| descriptor.position = end)
            .map_err(Fault::from)
    }

    pub fn fd_pread(
        &mut self,
        fd: u32,
        vectors: u32,
        count: u32,
        offset: u64,
        result: u32,
    ) -> WasiResult {
        self.read(self.positioned(fd, offset)?, vectors, count, result).map(drop)
    }

    pub fn fd_write(&mut self, fd: u32, vectors: u32, count: u32, result: u32) -> WasiResult {
        let end = self.write(self.process.descriptor(fd)?, vectors, count, result)?;
        self.process
            .descriptor_mut(fd)
            .map(|descriptor| descriptor.position = end)
            .map_err(Fault::from)
    }

    pub fn fd_pwrite(
        &mut self,
        fd: u32,
        vectors: u32,
        count: u32,
        offset: u64,
        result: u32,
    ) -> WasiResult {
        self.write(self.positioned(fd, offset)?, vectors, count, result).map(drop)
    }

    fn positioned(&self, fd: u32, position: u64) -> Result<Descriptor, Fault> {
        match self.process.descriptor(fd)? {
            descriptor if is_pipe(&self.process.tree.node(descriptor.node)?.kind) => {
                Err(ERRNO_SPIPE.into())
            }
            descriptor => Ok(Descriptor { position, ..descriptor }),
        }
    }

    /// Reads into the module's buffers, and returns the position after the last byte read.
    fn read(
        &mut self,
        from: Descriptor,
        vectors: u32,
        count: u32,
        result: u32,
    ) -> Result<u64, Fault> {
        if !from.reads {
            return Err(ERRNO_BADF.into());
        }
        let is_stdin = is_pipe(&self.process.tree.node(from.node)?.kind);
        let mut total = 0u32;
        for (at, length) in self.memory.buffers(vectors, count)? {
            // What has arrived must not wait for more.
            if is_stdin && total > 0 && !self.process.streams.has_stdin() {
                break;
            }
            let position = from.position.saturating_add(total.into());
            let filled =
                self.process.read_node(from.node, position, self.memory.bytes_mut(at, length)?)?;
            total += filled as u32;
            if filled < length as usize {
                break;
            }
        }
        self.memory.put(result, &total.to_le_bytes())?;
        Ok(from.position.saturating_add(total.into()))
    }

    /// Writes from the module's buffers, and returns the position after the last byte written.
    fn write(
        &mut self,
        to: Descriptor,
        vectors: u32,
        count: u32,
        result: u32,
    ) -> Result<u64, Fault> {
        if !to.writes {
            return Err(ERRNO_BADF.into());
        }
        let appends = to.flags & FDFLAGS_APPEND != 0;
        let start = if appends { self.process.tree.node(to.node)?.length() } else { to.position };
        let buffers = self.memory.buffers(vectors, count)?;
        let parts = buffers.iter().map(|&(at, length)| self.memory.bytes(at, length));
        let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
        // The C library writes its buffer and the rest as two parts, and each would be a frame.
        let joined;
        if parts.iter().map(|part| part.len()).sum::<usize>() <= MAX_CHUNK {
            joined = parts.concat();
            parts = vec![&joined];
        }

        let mut total = 0u32;
        for part in parts {
            match self.process.write_node(to.node, start.saturating_add(total.into()), part) {
                Err(Fault::Error(_)) if total > 0 => break,
                written => written?,
            }
            total += part.len() as u32;
        }
        self.memory.put(result, &total.to_le_bytes())?;
        Ok(start.saturating_add(total.into()))
    }
}

impl Process {
    fn read_node(&mut self, node: Id, position: u64, buffer: &mut [u8]) -> Result<usize, Fault> {
        match &self.tree.node(node)?.kind {
            Kind::File(contents) => Ok(contents.read(position, buffer)),
            Kind::Folder(_) => Err(ERRNO_ISDIR.into()),
            Kind::Device(Device::Stdin) => Ok(self.streams.read(buffer)?),
            Kind::Device(Device::Stdout | Device::Stderr) => Err(ERRNO_BADF.into()),
            Kind::Device(Device::Null) => Ok(0),
            Kind::Device(Device::Zero) => {
                buffer.fill(0);
                Ok(buffer.len())
            }
            Kind::Device(Device::Random) => self.fill_randomly(buffer).map(|()| buffer.len()),
        }
    }

    fn write_node(&mut self, node: Id, position: u64, data: &[u8]) -> WasiResult {
        match self.tree.node(node)?.kind {
            Kind::Device(Device::Stdout) => Ok(self.streams.write(FromGuest::Stdout, data)?),
            Kind::Device(Device::Stderr) => Ok(self.streams.write(FromGuest::Stderr, data)?),
            Kind::Device(Device::Stdin) => Err(ERRNO_BADF.into()),
            Kind::Device(_) => Ok(()),
            _ => self.tree.write(node, position, data),
        }
    }
}
