//! The tool's argument vector or its environment, in memory that its process shares with this one.
//!
//! The process calls `execve` before any request exists, and the filter pauses the call before the
//! kernel has read a byte of it. So the vector can be written last, and vanishes with the `execve`.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_void};
use std::io;

use ampoule_protocol::MAX_ARGUMENT_BYTES;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// The size of the mapping, which has room for the program's own name too. Pages that are never
/// written cost nothing.
const CAPACITY: usize = MAX_ARGUMENT_BYTES + 8192;

/// A mapping that holds a vector of strings, and that a forked child shares.
pub struct SharedArguments(*mut c_void);

impl SharedArguments {
    pub fn new() -> io::Result<Self> {
        let anywhere = std::ptr::null_mut();
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so the mapping overlaps nothing.
        Ok(Self(unsafe { mmap_anonymous(anywhere, CAPACITY, access, MapFlags::SHARED) }?))
    }

    /// Returns the vector's address, which is the same in a forked child. The vector is empty until
    /// it is set.
    pub fn as_ptr(&self) -> *const *const c_char {
        self.0.cast()
    }

    pub fn set(&mut self, arguments: &[&[u8]]) -> io::Result<()> {
        let vector = lay_out(self.0.addr(), arguments);
        if vector.len() > CAPACITY {
            return Err(io::ErrorKind::ArgumentListTooLong.into());
        }
        // SAFETY: the mapping has room, and no reference to it exists.
        unsafe { self.0.cast::<u8>().copy_from_nonoverlapping(vector.as_ptr(), vector.len()) };
        Ok(())
    }
}

impl Drop for SharedArguments {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing in this process points into it.
        let _ = unsafe { munmap(self.0, CAPACITY) };
    }
}

/// Returns the pointers, a null pointer and then the strings, as they must be at address `base`.
fn lay_out(base: usize, arguments: &[&[u8]]) -> Vec<u8> {
    let first_string = base + (arguments.len() + 1) * size_of::<usize>();
    let mut pointers = Vec::new();
    let mut strings = Vec::new();
    for argument in arguments {
        pointers.extend((first_string + strings.len()).to_ne_bytes());
        strings.extend_from_slice(argument);
        strings.push(0);
    }
    [pointers, 0usize.to_ne_bytes().into(), strings].concat()
}
