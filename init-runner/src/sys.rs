//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::convert::Infallible;
use std::ffi::{CStr, c_int, c_long};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::ptr::null_mut;

use ampoule_protocol::{CALL_DESCRIPTOR, REPLY_DESCRIPTOR};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::Pid;

use crate::architecture::{self, RNDADDENTROPY, RNDRESEEDCRNG};
use crate::arguments::SharedArguments;

/// Turns a result of -1 into the error in `errno`.
fn check(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Makes an `ioctl` request with a pointer to `argument`.
///
/// # Safety
/// `T` must be the structure that `request` reads or writes.
unsafe fn ioctl<T>(fd: impl AsFd, request: libc::Ioctl, argument: &mut T) -> io::Result<()> {
    // SAFETY: the descriptor is open, and the caller vouches for the argument's layout.
    check(unsafe { libc::ioctl(fd.as_fd().as_raw_fd(), request, &raw mut *argument) }).map(drop)
}

pub fn open_kernel_log() -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg")
}

pub fn connect_to_host(port: u32) -> io::Result<File> {
    let socket = socket_with(AddressFamily::VSOCK, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    let address = libc::sockaddr_vm {
        svm_family: libc::AF_VSOCK as _,
        svm_reserved1: 0,
        svm_port: port,
        svm_cid: libc::VMADDR_CID_HOST,
        svm_zero: [0; 4],
    };
    let length = size_of_val(&address) as _;
    // SAFETY: the kernel reads `length` bytes of `address`, which is an address of this family.
    check(unsafe { libc::connect(socket.as_raw_fd(), (&raw const address).cast(), length) })?;
    Ok(socket.into())
}

/// Brings the loopback interface up.
pub fn raise_loopback() -> io::Result<()> {
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ };
    // SAFETY: this request reads the name and the flags of an `ifreq`.
    unsafe { ioctl(socket, libc::SIOCSIFFLAGS as _, &mut libc::ifreq { ifr_name, ifr_ifru }) }
}

/// Mixes in `entropy` and rekeys the kernel's generator at once.
pub fn reseed(entropy: &[u8; 32]) -> io::Result<()> {
    #[repr(C)]
    struct RandPoolInfo {
        bits: c_int,
        length: c_int,
        bytes: [u8; 32],
    }
    let device = File::open("/dev/urandom")?;
    let mut sample = RandPoolInfo { bits: 256, length: 32, bytes: *entropy };
    // SAFETY: `sample` is a `rand_pool_info` whose length is that of its buffer,
    // and the second request ignores its argument.
    unsafe {
        ioctl(&device, RNDADDENTROPY, &mut sample)?;
        ioctl(&device, RNDRESEEDCRNG, &mut ())
    }
}

fn signal_set(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: a `sigset_t` is a plain bit mask, empty when zeroed; `sigaddset` sets a bit in it.
    unsafe {
        let mut set = std::mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Turns SIGCHLD into a readable descriptor.
pub fn open_child_signals() -> io::Result<File> {
    let set = signal_set(&[libc::SIGCHLD]);
    // SAFETY: `set` is initialised, and the new descriptor has no other owner.
    unsafe {
        check(libc::sigprocmask(libc::SIG_BLOCK, &set, null_mut()))?;
        Ok(File::from_raw_fd(check(libc::signalfd(-1, &set, libc::SFD_CLOEXEC))? as c_int))
    }
}

/// Undoes what would outlive `execve`: the blocked SIGCHLD, and the SIGPIPE that Rust ignores.
pub fn restore_signals() -> io::Result<()> {
    // SAFETY: neither call installs a handler, and the set is initialised.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        check(libc::sigprocmask(libc::SIG_SETMASK, &signal_set(&[]), null_mut())).map(drop)
    }
}

/// Forks, and returns the child's ID in the parent and `None` in the child.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: `tool_runner` has one thread whenever it forks, so the child inherits no held lock.
    Ok(Pid::from_raw(check(unsafe { libc::fork() })? as c_int))
}

pub fn exit_child() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(127) }
}

pub fn signal_all_others(signal: c_int) {
    // SAFETY: `kill` touches no memory. It fails only when there is nobody to signal.
    unsafe { libc::kill(-1, signal) };
}

pub fn stop_thread(thread: c_int) {
    // SAFETY: `tkill` touches no memory. It fails only if the thread has ended.
    unsafe { libc::syscall(libc::SYS_tkill, thread, libc::SIGSTOP) };
}

/// Closes all but stdio and any `handover`, installs `filter` and executes `program`. After an
/// error, the caller must do nothing but report it and exit.
pub fn filter_and_execute(
    handover: Option<&[File; 2]>,
    filter: &[libc::sock_filter],
    flags: libc::c_ulong,
    program: &CStr,
    arguments: &SharedArguments,
    environment: &SharedArguments,
) -> io::Result<Infallible> {
    let filter = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // SAFETY: the caller exits on an error, so no `File` uses a closed descriptor. The kernel only
    // reads the filter and the two null-terminated arrays, which outlive these calls.
    unsafe {
        let mut last_to_close = c_int::MAX;
        if let Some([call, reply]) = handover {
            check(libc::syscall(libc::SYS_close_range, CALL_DESCRIPTOR, c_int::MAX, 0))?;
            check(libc::dup2(call.as_raw_fd(), CALL_DESCRIPTOR))?;
            check(libc::dup2(reply.as_raw_fd(), REPLY_DESCRIPTOR))?;
            last_to_close = CALL_DESCRIPTOR - 1;
        }
        check(libc::syscall(libc::SYS_close_range, 3, last_to_close, 0))?;
        check(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &filter))?;
        libc::execve(program.as_ptr(), arguments.as_ptr(), environment.as_ptr());
    }
    Err(io::Error::last_os_error())
}

/// A `ptrace` request.
pub enum Trace {
    /// Resumes the thread with this signal, or with none if it is 0.
    Continue(c_int),
    /// Traces the thread's seccomp stops and `execve`s, and every thread and process that it
    /// starts.
    FollowAll,
}

/// Asks to be traced by the parent, and stops until the parent lets this process go on.
pub fn await_tracer() -> io::Result<()> {
    // SAFETY: neither call touches memory.
    unsafe {
        check(libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize))?;
        check(libc::raise(libc::SIGSTOP)).map(drop)
    }
}

pub fn trace(thread: Pid, request: Trace) -> io::Result<()> {
    let every_event = libc::PTRACE_O_TRACESECCOMP
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACEEXEC;
    let (request, data) = match request {
        Trace::Continue(signal) => (libc::PTRACE_CONT, signal),
        Trace::FollowAll => (libc::PTRACE_SETOPTIONS, every_event),
    };
    // SAFETY: neither request takes a pointer into this process.
    check(unsafe { libc::ptrace(request, thread.as_raw_pid(), 0usize, data as usize) }).map(drop)
}

/// Returns the number of the system call in which a traced thread has stopped.
pub fn stopped_syscall(thread: Pid) -> io::Result<u32> {
    // SAFETY: the registers are plain integers, and the kernel writes no more than `iov_len` bytes.
    unsafe {
        let mut registers: libc::user_regs_struct = std::mem::zeroed();
        let iov_len = size_of_val(&registers);
        let mut buffer = libc::iovec { iov_base: (&raw mut registers).cast(), iov_len };
        let set = libc::NT_PRSTATUS as usize;
        check(libc::ptrace(libc::PTRACE_GETREGSET, thread.as_raw_pid(), set, &raw mut buffer))?;
        Ok(architecture::syscall_number(&registers))
    }
}

/// A system call that the filter has paused.
pub struct PausedSyscall {
    id: u64,
    pub number: u32,
}

/// Returns the next system call that the filter has paused, or `None` if a signal has interrupted
/// it.
pub fn receive_paused_syscall(listener: &OwnedFd) -> io::Result<Option<PausedSyscall>> {
    // SAFETY: `seccomp_notif` is plain integers, and the kernel wants it zeroed.
    let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request fills in a `seccomp_notif`.
    let received = unsafe { ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) };
    let call = PausedSyscall { id: notice.id, number: notice.data.nr as u32 };
    Ok(still_waiting(received)?.then_some(call))
}

impl PausedSyscall {
    /// Makes `file` the stdin of the process that is waiting in this call.
    pub fn replace_stdin(&self, listener: &OwnedFd, file: &File) -> io::Result<()> {
        let mut request = libc::seccomp_notif_addfd {
            id: self.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SETFD as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: 0,
        };
        // SAFETY: this request reads a `seccomp_notif_addfd`.
        unsafe { ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
    }

    pub fn proceed(&self, listener: &OwnedFd) -> io::Result<()> {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let mut answer = libc::seccomp_notif_resp { id: self.id, val: 0, error: 0, flags };
        // SAFETY: this request reads a `seccomp_notif_resp`.
        let sent = unsafe { ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) };
        still_waiting(sent).map(drop)
    }
}

/// Returns whether a paused call was still there for a request. ENOENT means that a signal
/// interrupted it, which is not an error.
fn still_waiting(result: io::Result<()>) -> io::Result<bool> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        other => other.map(|()| true),
    }
}
