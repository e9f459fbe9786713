//! Bytes that nobody can change: not this process, and not a VMM that is handed them.

use std::fs::File;
use std::io;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

/// A memfd sealed against writing, growing and shrinking.
#[derive(Debug)]
pub struct SealedBytes {
    file: File,
    length: u64,
}

impl SealedBytes {
    /// Seals a copy of everything that `source` holds. `name` labels the memfd in `/proc`.
    pub fn copy_from(name: &str, mut source: impl Read) -> io::Result<Self> {
        Self::fill(name, |file| {
            let mut writer = io::BufWriter::with_capacity(128 << 10, file);
            io::copy(&mut source, &mut writer)?;
            writer.flush()
        })
    }

    /// Seals what `write` puts in a new, empty file.
    pub fn fill(name: &str, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<Self> {
        let file = File::from(memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        write(&file)?;
        let seals = SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL;
        fcntl_add_seals(&file, seals)?;
        Ok(Self { length: file.metadata()?.len(), file })
    }

    /// Returns the number of bytes.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Returns a copy of the bytes.
    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length as usize];
        self.file.read_exact_at(&mut bytes, 0)?;
        Ok(bytes)
    }
}

impl AsFd for SealedBytes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
