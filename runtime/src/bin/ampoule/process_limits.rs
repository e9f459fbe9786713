//! Tunes the process for a server, which runs for long and has many callers.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the limit on open files to its maximum. The usual 1,024 would not cover the connections,
/// the sandboxes and the queue's files.
pub fn allow_many_descriptors() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Makes glibc give large freed buffers back to the kernel, by fixing its mmap threshold. Left
/// alone, glibc raises the threshold to the largest buffer ever freed, such as a snapshot, and each
/// thread's arena then keeps twice that.
pub fn return_large_buffers() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    // SAFETY: it takes no pointer, and no other thread has started.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}
