//! Starts the tool with no privileges, and ends whatever it leaves behind.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{OwnedFd, RawFd};

use ampoule_protocol::{Bytes, Confinement, Exit, Provisions};
use rustix::fs::{Access, Gid, OFlags, Uid, access, fcntl_setfl};
use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit, WaitOptions, WaitStatus};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

use crate::arguments::SharedArguments;
use crate::filter::{self, SyscallPolicy};
use crate::handover::Handover;
use crate::sys::{self, Trace};
use crate::work_areas::{INPUT, USER_ID};
use crate::{ErrorContext, gvisor, mounts, pipe};

/// The descriptor of the child's seccomp listener. The child keeps only stdio, so the listener gets
/// the next number.
const LISTENER_IN_CHILD: RawFd = 3;

/// The option that makes `wait` report threads too, as a tracer needs.
const INCLUDE_THREADS: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

/// The tool's process, and the descriptors through which the relay talks to it.
pub struct Tool {
    pid: Pid,
    /// The tool's `argv[0]`.
    name: String,
    arguments: SharedArguments,
    /// The manifest's variables, as `NAME=value`.
    fixed_variables: Vec<String>,
    environment: SharedArguments,
    /// The file that replaces the stdin of a process that is waiting in its first `execve`.
    next_stdin: Option<File>,
    pub stdin: Option<File>,
    pub stdout: Option<File>,
    pub stderr: Option<File>,
    pub handover: Option<Handover>,
    /// The seccomp listener, which is readable when the filter has paused a call. Under gVisor
    /// there is none, and the calling thread stops as a tracee instead.
    pub listener: Option<OwnedFd>,
    syscall_policy: SyscallPolicy,
    /// A descriptor that is readable when a child has ended or stopped.
    pub child_signals: File,
}

/// Forks and confines the tool's process, which then waits in `execve` until the relay lets that
/// call proceed.
pub fn spawn(
    confinement: &Confinement,
    provisions: &Provisions,
    has_handover: bool,
) -> io::Result<Tool> {
    access(&confinement.program, Access::EXEC_OK).during(&confinement.program)?;
    let program = CString::new(confinement.program.as_str())?;
    let arguments = SharedArguments::new()?;
    let environment = SharedArguments::new()?;
    let workdir = provisions.workdir.as_deref().unwrap_or(INPUT);
    let is_traced = gvisor::is_in_use();
    let (pause_action, flags) = match is_traced {
        true => (libc::SECCOMP_RET_TRACE, 0),
        false => (libc::SECCOMP_RET_USER_NOTIF, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER),
    };
    let filter = filter::compile(&confinement.syscalls, provisions, pause_action);

    let child_signals = sys::open_child_signals()?;
    let (child_stdin, stdin) = pipe::for_tool()?;
    let (stdout, child_stdout) = pipe::for_tool()?;
    let (stderr, child_stderr) = pipe::for_tool()?;
    let (mut setup_errors, mut child_setup_errors) = pipe::for_tool()?;
    let (handover, child_handover) = has_handover.then(Handover::new).transpose()?.unzip();
    fcntl_setfl(&stdin, OFlags::NONBLOCK)?;

    let Some(pid) = sys::fork()? else {
        let stdio = [&child_stdin, &child_stdout, &child_stderr];
        if let Err(error) = drop_privileges(stdio, workdir, confinement.max_processes) {
            let _ = write!(child_setup_errors, "{error}");
            sys::exit_child();
        }
        let mut ready = Ok(());
        // The pipe is closed early only under gVisor. In a VM, the parent takes its closing to mean
        // that descriptor 3 is free.
        if is_traced {
            drop(child_setup_errors);
            ready = sys::await_tracer().and_then(|()| choose_stdin());
        }
        let Err::<Infallible, _>(error) = ready.and_then(|()| {
            sys::filter_and_execute(
                child_handover.as_ref(),
                &filter,
                flags,
                &program,
                &arguments,
                &environment,
            )
        });
        let _ = writeln!(io::stderr(), "tool_runner: cannot execute the tool: {error}");
        sys::exit_child();
    };

    drop((child_stdin, child_stdout, child_stderr, child_setup_errors, child_handover));
    let mut setup_error = String::new();
    if setup_errors.read_to_string(&mut setup_error)? > 0 {
        return Err(io::Error::other(setup_error));
    }
    Ok(Tool {
        pid,
        name: provisions.program_name.clone(),
        arguments,
        fixed_variables: confinement.environment.clone(),
        environment,
        next_stdin: None,
        stdin: Some(stdin),
        stdout: Some(stdout),
        stderr: Some(stderr),
        handover,
        listener: if is_traced {
            gvisor::start_tracing(pid).map(|()| None)
        } else {
            take_listener(pid).map(Some)
        }?,
        syscall_policy: SyscallPolicy::new(&confinement.syscalls),
        child_signals,
    })
}

impl Tool {
    /// Sets the tool's arguments, environment and stdin. The tool starts as soon as the relay
    /// answers its `execve`.
    pub fn start(
        &mut self,
        arguments: &[Bytes],
        variables: &[Bytes],
        has_stdin: bool,
    ) -> io::Result<()> {
        let all = [self.name.as_bytes()].into_iter().chain(arguments.iter().map(|text| &text[..]));
        self.arguments.set(&all.collect::<Vec<_>>())?;

        let given = || variables.iter().map(|entry| &entry[..]);
        let fixed = self.fixed_variables.iter().map(String::as_bytes);
        let kept = fixed.filter(|fixed| given().all(|entry| name_of(entry) != name_of(fixed)));
        self.environment.set(&kept.chain(given()).collect::<Vec<_>>())?;

        if self.listener.is_some() {
            self.next_stdin = (!has_stdin).then(|| File::open("/dev/null")).transpose()?;
            return Ok(());
        }
        self.stdin.iter_mut().try_for_each(|pipe| pipe.write_all(&[has_stdin.into()]))?;
        sys::trace(self.pid, Trace::Continue(0)).map(drop)
    }

    /// Lets a paused system call proceed, or returns the exit for one that is forbidden. The thread
    /// that made it then stays paused until it is killed.
    pub fn answer_paused_syscall(&mut self) -> io::Result<Option<Exit>> {
        let Some(listener) = &self.listener else { return Ok(None) };
        match sys::receive_paused_syscall(listener)? {
            Some(call) if self.syscall_policy.allows(call.number) => {
                if let Some(file) = self.next_stdin.take() {
                    call.replace_stdin(listener, &file)?;
                }
                call.proceed(listener).map(|()| None)
            }
            paused => Ok(paused.map(|call| Exit::ForbiddenSyscall(call.number))),
        }
    }

    /// Reaps every ended child, orphans included, and returns the tool's exit if it was among them.
    /// Under gVisor it also resumes stopped threads, or returns the forbidden call that one made.
    pub fn reap(&mut self) -> io::Result<Option<Exit>> {
        self.child_signals.read_exact(&mut [0; size_of::<libc::signalfd_siginfo>()])?;
        while let Some((pid, status)) = process::wait(WaitOptions::NOHANG | INCLUDE_THREADS)? {
            if status.stopped() {
                if let Some(number) = gvisor::resume(pid, status, &mut self.syscall_policy) {
                    return Ok(Some(Exit::ForbiddenSyscall(number)));
                }
            } else if pid == self.pid {
                return Ok(Some(exit_from(status)));
            }
        }
        Ok(None)
    }
}

/// Stops every other process until [`continue_everything`], so that a prepared tool does no work
/// while it waits.
pub fn stop_everything() -> io::Result<()> {
    if gvisor::is_in_use() {
        return gvisor::stop_every_thread();
    }
    sys::signal_all_others(libc::SIGSTOP);
    Ok(())
}

/// Undoes [`stop_everything`]. Under gVisor the relay does that, as it resumes any stopped thread.
pub fn continue_everything() {
    if !gvisor::is_in_use() {
        sys::signal_all_others(libc::SIGCONT);
    }
}

/// Kills every other process in the guest, and returns whether there was one.
pub fn kill_everything() -> io::Result<bool> {
    while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG | INCLUDE_THREADS) {}
    let mut killed = false;
    loop {
        sys::signal_all_others(libc::SIGKILL);
        match process::wait(INCLUDE_THREADS) {
            Err(Errno::CHILD) => return Ok(killed),
            reaped => killed |= reaped?.is_some(),
        }
    }
}

fn name_of(variable: &[u8]) -> Option<&[u8]> {
    variable.split(|&byte| byte == b'=').next()
}

/// Reads the byte with which [`Tool::start`] tells a traced child whether to keep its stdin.
fn choose_stdin() -> io::Result<()> {
    let mut has_stdin = [0];
    rustix::io::read(rustix::stdio::stdin(), &mut has_stdin)?;
    if has_stdin == [0] {
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    }
    Ok(())
}

/// Gives the child its stdio and its limits, and makes it `nobody` with no capabilities.
fn drop_privileges(
    [stdin, stdout, stderr]: [&File; 3],
    workdir: &str,
    max_processes: u32,
) -> io::Result<()> {
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    rustix::stdio::dup2_stderr(stderr)?;
    process::setsid()?;
    process::chdir(workdir).during(workdir)?;
    sys::restore_signals()?;
    for (resource, limit) in [(Resource::Nproc, max_processes.into()), (Resource::Core, 0)] {
        process::setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    }

    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        match thread::remove_capability_from_bounding_set(capability) {
            // This bit is past the last capability that the kernel knows.
            Err(Errno::INVAL) if bit > 0 => break,
            removed => removed.during("emptying the bounding set")?,
        }
    }
    match *gvisor::MEMORY_LIMIT {
        // Language runtimes reserve far more address space than they use. The host bounds these.
        Some(_) if mounts::has_root_disk() => {}
        // A thread enforces the real limit, and this bounds what can happen between its checks.
        Some(limit) => {
            let limit = Some(limit + (1 << 30));
            process::setrlimit(Resource::As, Rlimit { current: limit, maximum: limit })?;
        }
        // gVisor has no such bits. The empty bounding set already leaves root nothing to gain.
        None => thread::set_capabilities_secure_bits(
            CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED,
        )?,
    }
    let user = Uid::from_raw(USER_ID);
    let group = Gid::from_raw(USER_ID);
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

fn exit_from(status: WaitStatus) -> Exit {
    match status.exit_status() {
        Some(code) => Exit::Status(code as u8),
        None => Exit::Signal(status.terminating_signal().unwrap_or_default() as u8),
    }
}
