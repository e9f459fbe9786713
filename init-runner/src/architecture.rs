//! The facts that differ between processor architectures, and that `libc` does not choose for us.
//!
//! A port adds one more `current` module, and names its architecture in the check below.

#[cfg(not(target_arch = "x86_64"))]
compile_error!("tool_runner supports only x86-64; add this architecture to architecture.rs");

pub use self::current::*;

#[cfg(target_arch = "x86_64")]
mod current {
    use std::ffi::c_int;

    /// The value of `seccomp_data.arch` for a native system call: `AUDIT_ARCH_X86_64`.
    pub const AUDIT_ARCH: u32 = 0xc000_003e;

    /// Returns the offset in `seccomp_data` of the low 32 bits of a call's argument. The low half
    /// comes first.
    pub const fn argument_offset(index: usize) -> usize {
        std::mem::offset_of!(libc::seccomp_data, args) + index * size_of::<u64>()
    }

    /// The offset at which `PTRACE_PEEKUSER` finds the number of a stopped thread's system call.
    pub const SYSCALL_NUMBER_OFFSET: c_int = libc::ORIG_RAX * 8;

    /// The `ioctl` request that adds entropy to the kernel's pool. Architectures differ in how they
    /// encode a request's direction and size.
    pub const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;

    /// The `ioctl` request that rekeys the kernel's random generator.
    pub const RNDRESEEDCRNG: libc::Ioctl = 0x5207;
}
