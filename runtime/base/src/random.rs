//! Random bytes from the kernel.

use std::io;

use rustix::rand::{GetRandomFlags, getrandom};

/// Returns `N` random bytes that are fit for a key.
pub fn random_bytes<const N: usize>() -> io::Result<[u8; N]> {
    // The kernel fills a request of this size whole or not at all.
    const { assert!(N <= 256) };
    let mut bytes = [0; N];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(bytes)
}
