//! Raw system calls. Each passes only integers, or pointers to locals that outlive the call.

use std::ffi::{CStr, c_int, c_long};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::null_mut;

fn check(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

pub fn bare_syscall(number: c_long) -> io::Result<c_long> {
    check(unsafe { libc::syscall(number, 0, 0, 0, 0, 0, 0) })
}

/// Returns the pipes from which a prepared program reads its call, and to which it replies.
pub fn handover() -> [File; 2] {
    [100, 101].map(|descriptor| unsafe { File::from_raw_fd(descriptor) })
}

pub fn fork() -> io::Result<c_long> {
    check(unsafe { libc::fork() })
}

pub fn fork_into_user_namespace() -> io::Result<c_long> {
    check(unsafe {
        libc::syscall(libc::SYS_clone, libc::CLONE_NEWUSER | libc::SIGCHLD, 0, 0, 0, 0)
    })
}

pub fn make_node(path: &CStr, kind: libc::mode_t, device: libc::dev_t) -> io::Result<()> {
    check(unsafe { libc::mknod(path.as_ptr(), kind | 0o600, device) }).map(drop)
}

pub fn map_executable(file: &File) -> io::Result<c_long> {
    let protection = libc::PROT_READ | libc::PROT_EXEC;
    check(unsafe {
        libc::mmap(null_mut(), 4096, protection, libc::MAP_PRIVATE, file.as_raw_fd(), 0)
    } as c_long)
}

pub fn lock(file: &File) -> io::Result<c_long> {
    let mut whole: libc::flock = unsafe { std::mem::zeroed() };
    whole.l_type = libc::F_WRLCK as _;
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLK, &whole) })
}

pub fn socket(family: c_int) -> io::Result<c_long> {
    check(unsafe { libc::socket(family, libc::SOCK_STREAM, 0) })
}

/// Connects to the address that `tool_runner` itself connects to under Firecracker.
pub fn connect_to_host() -> io::Result<c_long> {
    let mut address: libc::sockaddr_vm = unsafe { std::mem::zeroed() };
    (address.svm_family, address.svm_cid, address.svm_port) =
        (libc::AF_VSOCK as _, libc::VMADDR_CID_HOST, 1024);
    let socket = socket(libc::AF_VSOCK)? as c_int;
    let length = size_of_val(&address) as _;
    check(unsafe { libc::connect(socket, (&raw const address).cast(), length) })
}

pub fn crash() -> ! {
    // This write is unsound on purpose, so that it faults.
    unsafe { (std::hint::black_box(8) as *mut u8).write_volatile(1) };
    unreachable!("the write faults")
}

/// Writes to memory that has been freed, and then allocates as much again.
pub fn write_after_free() {
    // Blocks of this size come from pages of their own, which the allocator keeps when they are empty.
    let allocate = || [(); 12].map(|()| std::hint::black_box(unsafe { libc::malloc(1000) }));
    let blocks = allocate();
    blocks.iter().for_each(|&block| unsafe { libc::free(block) });
    // This write is unsound on purpose.
    unsafe { blocks[11].cast::<u8>().write_volatile(1) };
    allocate();
}

pub fn send_init_to_address_zero() -> io::Result<()> {
    unsafe {
        check(libc::ptrace(libc::PTRACE_ATTACH, 1, 0usize, 0usize))?;
        check(libc::waitpid(1, null_mut(), libc::__WALL))?;
        let mut registers: libc::user_regs_struct = std::mem::zeroed();
        let iov_len = size_of_val(&registers);
        let own = &raw mut registers;
        let mut buffer = libc::iovec { iov_base: own.cast(), iov_len };
        let set = libc::NT_PRSTATUS as usize;
        check(libc::ptrace(libc::PTRACE_GETREGSET, 1, set, &raw mut buffer))?;
        #[cfg(target_arch = "x86_64")]
        let next_instruction = &raw mut (*own).rip;
        #[cfg(target_arch = "aarch64")]
        let next_instruction = &raw mut (*own).pc;
        next_instruction.write(0x10);
        check(libc::ptrace(libc::PTRACE_SETREGSET, 1, set, &raw mut buffer))?;
        check(libc::ptrace(libc::PTRACE_DETACH, 1, 0usize, 0usize)).map(drop)
    }
}
