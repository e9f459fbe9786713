//! Starts the tool with no privileges, and ends whatever it leaves behind.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{OwnedFd, RawFd};

use ampoule_protocol::{Bytes, Confinement, Exit};
use rustix::fs::{Access, Gid, OFlags, Uid, access, fcntl_setfl};
use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit, WaitOptions, WaitStatus};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

use crate::arguments::SharedArguments;
use crate::filter::{self, Judge};
use crate::sys::{self, Trace};
use crate::{During, gvisor, mounts};

/// `nobody`, as user and as group.
pub const USER_ID: u32 = 65534;
/// The child keeps only stdio, so its seccomp listener gets the next number.
const LISTENER_IN_CHILD: RawFd = 3;

/// A tracer must wait for each thread.
const THREADS_TOO: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

pub struct Tool {
    pid: Pid,
    /// A tool names itself by `argv[0]` in its messages, as it would from a shell.
    name: String,
    arguments: SharedArguments,
    pub stdin: Option<File>,
    pub stdout: Option<File>,
    pub stderr: Option<File>,
    /// Readable when the filter holds a call. Under gVisor the caller stops instead, as a tracee.
    pub listener: Option<OwnedFd>,
    pub judge: Judge,
    /// Readable when a child has ended.
    pub child_signals: File,
}

/// The new process waits in `execve` until the relay answers its filter.
pub fn spawn(confinement: &Confinement) -> io::Result<Tool> {
    access(&confinement.program, Access::EXEC_OK).during(&confinement.program)?;
    let program = CString::new(confinement.program.as_str())?;
    let name = confinement.program.rsplit('/').next().unwrap_or_default().into();
    let arguments = SharedArguments::new()?;
    let environment = confinement.environment.iter().map(|text| CString::new(text.as_str()));
    let environment = environment.collect::<Result<Vec<_>, _>>()?;
    let is_traced = gvisor::is_in_use();
    let (hold, flags) = match is_traced {
        true => (libc::SECCOMP_RET_TRACE, 0),
        false => (libc::SECCOMP_RET_USER_NOTIF, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER),
    };
    let filter = filter::compile(&confinement.syscalls, hold);

    let child_signals = sys::watch_children()?;
    let (child_stdin, stdin) = pipe()?;
    let (stdout, child_stdout) = pipe()?;
    let (stderr, child_stderr) = pipe()?;
    let (mut setup_errors, mut child_setup_errors) = pipe()?;
    fcntl_setfl(&stdin, OFlags::NONBLOCK)?;

    let Some(pid) = sys::fork()? else {
        let stdio = [&child_stdin, &child_stdout, &child_stderr];
        if let Err(error) = drop_privileges(stdio, confinement.max_processes) {
            let _ = write!(child_setup_errors, "{error}");
            sys::exit_child();
        }
        let mut ready = Ok(());
        // Only here: in a VM, the parent takes this pipe's end to mean that descriptor 3 is free.
        if is_traced {
            drop(child_setup_errors);
            ready = sys::await_tracer();
        }
        let Err::<Infallible, _>(error) = ready.and_then(|()| {
            sys::filter_and_execute(&filter, flags, &program, &arguments, &environment)
        });
        let _ = writeln!(io::stderr(), "tool_runner: cannot execute the tool: {error}");
        sys::exit_child();
    };

    drop((child_stdin, child_stdout, child_stderr, child_setup_errors));
    let mut setup_error = String::new();
    if setup_errors.read_to_string(&mut setup_error)? > 0 {
        return Err(io::Error::other(setup_error));
    }
    Ok(Tool {
        pid,
        name,
        arguments,
        stdin: Some(stdin),
        stdout: Some(stdout),
        stderr: Some(stderr),
        listener: if is_traced {
            gvisor::start_tracing(pid).map(|()| None)
        } else {
            take_listener(pid).map(Some)
        }?,
        judge: Judge::new(&confinement.syscalls),
        child_signals,
    })
}

impl Tool {
    /// The tool then starts, as soon as the relay answers its `execve`.
    pub fn start(&mut self, arguments: &[Bytes]) -> io::Result<()> {
        let all = [self.name.as_bytes()].into_iter().chain(arguments.iter().map(|text| &text[..]));
        self.arguments.set(&all.collect::<Vec<_>>())?;
        if self.listener.is_none() {
            sys::trace(self.pid, Trace::Continue(0))?;
        }
        Ok(())
    }

    /// Reaps every ended child, orphans included, and tells whether the tool was among them.
    pub fn reap(&mut self) -> io::Result<Option<Exit>> {
        self.child_signals.read_exact(&mut [0; size_of::<libc::signalfd_siginfo>()])?;
        while let Some((pid, status)) = process::wait(WaitOptions::NOHANG | THREADS_TOO)? {
            if status.stopped() {
                if let Some(number) = gvisor::resume(pid, status, &mut self.judge) {
                    return Ok(Some(Exit::ForbiddenSyscall(number)));
                }
            } else if pid == self.pid {
                return Ok(Some(exit_from(status)));
            }
        }
        Ok(None)
    }
}

/// Kills every other process in the guest, and tells whether there was one.
pub fn kill_everything() -> io::Result<bool> {
    while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG | THREADS_TOO) {}
    let mut killed = false;
    loop {
        sys::kill_all_others();
        match process::wait(THREADS_TOO) {
            Err(Errno::CHILD) => return Ok(killed),
            reaped => killed |= reaped?.is_some(),
        }
    }
}

fn drop_privileges([stdin, stdout, stderr]: [&File; 3], max_processes: u32) -> io::Result<()> {
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    rustix::stdio::dup2_stderr(stderr)?;
    process::setsid()?;
    process::chdir(mounts::INPUT)?;
    sys::restore_signals()?;
    for (resource, limit) in [(Resource::Nproc, max_processes.into()), (Resource::Core, 0)] {
        process::setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    }

    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        match thread::remove_capability_from_bounding_set(capability) {
            // Past the last capability that this kernel knows.
            Err(Errno::INVAL) if bit > 0 => break,
            removed => removed.during("emptying the bounding set")?,
        }
    }
    match *gvisor::MEMORY_LIMIT {
        // A thread watches the real limit, and this bounds what can happen between two looks.
        Some(limit) => {
            let limit = Some(limit + (1 << 30));
            process::setrlimit(Resource::As, Rlimit { current: limit, maximum: limit })?;
        }
        // gVisor has no such bits. The empty bounding set already leaves root nothing to gain.
        None => thread::set_capabilities_secure_bits(
            CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED,
        )?,
    }
    let (user, group) = (Uid::from_raw(USER_ID), Gid::from_raw(USER_ID));
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(group, group, group)?;
    thread::set_thread_res_uid(user, user, user)?;
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    thread::set_capabilities(None, sets)?;
    Ok(thread::set_no_new_privs(true)?)
}

/// Copies the listener out of the child, which cannot send it: its filter is already on.
fn take_listener(child: Pid) -> io::Result<OwnedFd> {
    let handle = process::pidfd_open(child, process::PidfdFlags::empty())?;
    loop {
        match process::pidfd_getfd(&handle, LISTENER_IN_CHILD, process::PidfdGetfdFlags::empty()) {
            Err(Errno::BADF) if process::waitpid(Some(child), WaitOptions::NOHANG)?.is_none() => {
                thread::sched_yield();
            }
            taken => return taken.during("installing the system-call filter"),
        }
    }
}

/// A pipe that the tool owns, so that it can reopen its end as `/dev/stdin` or `/dev/stdout`.
fn pipe() -> io::Result<(File, File)> {
    // gVisor cannot change a pipe's owner afterwards.
    let act_as = |user| thread::set_thread_res_uid(Uid::ROOT, user, Uid::ROOT);
    act_as(Uid::from_raw(USER_ID))?;
    let pipe = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC);
    act_as(Uid::ROOT)?;
    let (reader, writer) = pipe?;
    Ok((reader.into(), writer.into()))
}

fn exit_from(status: WaitStatus) -> Exit {
    match status.exit_status() {
        Some(code) => Exit::Status(code as u8),
        None => Exit::Signal(status.terminating_signal().unwrap_or_default() as u8),
    }
}
