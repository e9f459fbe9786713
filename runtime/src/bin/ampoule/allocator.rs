//! Tunes glibc's allocator for the way in which a command uses memory.

/// Makes glibc give large freed buffers back to the kernel, by fixing its mmap threshold. Left
/// alone, glibc raises the threshold to the largest buffer ever freed, such as a snapshot, and each
/// thread's arena then keeps twice that.
#[cfg(feature = "serve")]
pub fn return_large_buffers() {
    set_thresholds(256 << 10, 128 << 10);
}

/// Makes glibc use a freed buffer again, in a command that is soon over. Half of a verification's time
/// goes to faulting in fresh pages.
pub fn reuse_large_buffers() {
    set_thresholds(4 << 20, 16 << 20);
}

/// Sets the size from which a buffer is mapped by itself, and how much freed memory is kept.
#[cfg_attr(not(target_env = "gnu"), allow(unused_variables))]
fn set_thresholds(mapped: i32, kept: i32) {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    // SAFETY: neither call takes a pointer, and glibc locks its allocator for them.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, mapped);
        libc::mallopt(libc::M_TRIM_THRESHOLD, kept);
    }
}
