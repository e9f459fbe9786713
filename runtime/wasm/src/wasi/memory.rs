//! A module's memory. Every address is the module's own choice, so every access is checked.

use std::ops::Range;

use wasip1::{ERRNO_FAULT, ERRNO_INVAL, Errno};

/// The most buffers in one read or write, and the most things awaited at once.
pub(super) const MAX_VECTOR: u32 = 1024;

pub(super) struct Memory<'a>(pub &'a mut [u8]);

impl Memory<'_> {
    pub fn bytes(&self, at: u32, length: u32) -> Result<&[u8], Errno> {
        self.0.get(range(at, length)).ok_or(ERRNO_FAULT)
    }

    pub fn bytes_mut(&mut self, at: u32, length: u32) -> Result<&mut [u8], Errno> {
        self.0.get_mut(range(at, length)).ok_or(ERRNO_FAULT)
    }

    pub fn put(&mut self, at: u32, bytes: &[u8]) -> Result<(), Errno> {
        self.bytes_mut(at, bytes.len() as u32).map(|place| place.copy_from_slice(bytes))
    }

    /// Writes a structure in which every field, with its padding, takes eight bytes.
    pub fn put_words(&mut self, at: u32, words: &[u64]) -> Result<(), Errno> {
        self.put(at, &Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())))
    }

    /// Reads `count` structures of `N` words each.
    pub fn words<const N: usize>(&self, at: u32, count: u32) -> Result<Vec<[u64; N]>, Errno> {
        if count > MAX_VECTOR {
            return Err(ERRNO_INVAL);
        }
        let (words, _) = self.bytes(at, count * N as u32 * 8)?.as_chunks::<8>();
        Ok(words.as_chunks::<N>().0.iter().map(|fields| fields.map(u64::from_le_bytes)).collect())
    }

    /// Returns the non-empty buffers of a read or a write, as address and length. All lie in this
    /// memory.
    pub fn buffers(&self, at: u32, count: u32) -> Result<Vec<(u32, u32)>, Errno> {
        let pairs =
            self.words(at, count)?.into_iter().map(|[pair]| (pair as u32, (pair >> 32) as u32));
        let buffers: Vec<_> = pairs.filter(|(_, length)| *length > 0).collect();
        buffers.iter().try_fold(0u32, |total, &(at, length)| {
            self.bytes(at, length).and(total.checked_add(length).ok_or(ERRNO_INVAL))
        })?;
        Ok(buffers)
    }
}

fn range(at: u32, length: u32) -> Range<usize> {
    at as usize..at as usize + length as usize
}
