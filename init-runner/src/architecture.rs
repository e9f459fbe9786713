//! The facts that differ between processor architectures, and that `libc` does not choose for us.

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("tool_runner supports only x86-64 and arm64; add this one to architecture.rs");

pub use self::current::*;

#[cfg(target_arch = "x86_64")]
mod current {
    /// The value of `seccomp_data.arch` for a native system call: `AUDIT_ARCH_X86_64`.
    pub const AUDIT_ARCH: u32 = 0xc000_003e;

    /// Returns the number of the system call in which a thread with these registers has stopped.
    pub fn syscall_number(registers: &libc::user_regs_struct) -> u32 {
        registers.orig_rax as u32
    }
}

#[cfg(target_arch = "aarch64")]
mod current {
    /// The value of `seccomp_data.arch` for a native system call: `AUDIT_ARCH_AARCH64`.
    pub const AUDIT_ARCH: u32 = 0xc000_00b7;

    /// Returns the number of the system call in which a thread with these registers has stopped.
    pub fn syscall_number(registers: &libc::user_regs_struct) -> u32 {
        registers.regs[8] as u32
    }
}

/// Returns the offset in `seccomp_data` of the low 32 bits of a call's argument. On both
/// architectures the high half follows it.
pub const fn argument_offset(index: usize) -> usize {
    std::mem::offset_of!(libc::seccomp_data, args) + index * size_of::<u64>()
}

/// The `ioctl` request that adds entropy to the kernel's pool. Both architectures encode a request's
/// direction and size alike, and some others do not.
pub const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;

/// The `ioctl` request that rekeys the kernel's random generator.
pub const RNDRESEEDCRNG: libc::Ioctl = 0x5207;
