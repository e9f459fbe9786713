//! What happens between `clone` and `execve`.
//!
//! The child is a copy of one thread of a threaded process, so it must not allocate or lock.
//! Everything that it needs is in the [`Plan`].
#![allow(unsafe_code)]

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char, c_int, c_long};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use rustix::fs::{CWD, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use rustix::net::SocketAddrUnix;
use rustix::process::{Pid, Resource, Rlimit, Signal};
use rustix::thread::CapabilitySet;
use rustix::{fs, mount, net, process, thread};
use seccompiler::BpfProgram;

const NAMESPACES: c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// Everything that the child needs to build its jail and start the program.
pub(crate) struct Plan {
    pub descriptors: Vec<OwnedFd>,
    /// The socket on which the parent tells the child to go on, and the child reports a failure.
    pub control: OwnedFd,
    pub program: OwnedFd,
    pub listener: Option<(OwnedFd, SocketAddrUnix)>,
    /// A mount that is not attached yet, and its place among the folders.
    pub sealed_folder: Option<(OwnedFd, CString)>,
    pub arguments: Vec<CString>,
    /// The environment, as `NAME=value`.
    pub environment: Vec<CString>,
    /// The folders to create, relative to the new root and with parents first.
    pub folders: Vec<CString>,
    pub binds: Vec<Bind>,
    pub resource_limits: Vec<(Resource, u64)>,
    pub has_huge_pages: bool,
    /// The files to write, each with its path, its mode and its bytes.
    pub contents: Vec<(CString, u32, Vec<u8>)>,
    /// The user inside the jail. Root keeps its capabilities, which hold only there, and gets a
    /// whole `/proc`.
    pub user: u32,
    pub filter: Option<BpfProgram>,
}

/// A host file or folder to mount in the jail.
pub(crate) struct Bind {
    pub source: CString,
    pub target: CString,
    /// Whether it is a shared folder, whose mount point is among the plan's folders.
    pub is_share: bool,
    /// The device and inode that `source` must have, if it was examined beforehand.
    pub identity: Option<(u64, u64)>,
    /// The detached mount of `source`, which the child fills in.
    pub tree: Option<OwnedFd>,
}

/// The child's own descriptors, which close at `execve`.
struct ChildDescriptors {
    control: BorrowedFd<'static>,
    program: BorrowedFd<'static>,
    listener: Option<BorrowedFd<'static>>,
    sealed_folder: Option<BorrowedFd<'static>>,
}

/// A step that failed, and its error. The step's name completes "could not …".
struct StepFailure(&'static str, Errno);

/// Runs `action`, and labels its error with the step's `name`.
fn step<T>(
    name: &'static str,
    action: impl FnOnce() -> rustix::io::Result<T>,
) -> Result<T, StepFailure> {
    action().map_err(|errno| StepFailure(name, errno))
}

/// Turns a libc result of -1 into the error in `errno`.
fn check(result: impl Into<c_long>) -> rustix::io::Result<c_long> {
    match result.into() {
        -1 => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        value => Ok(value),
    }
}

impl Plan {
    /// Clones a child that follows this plan, and returns its ID and a pidfd for it.
    pub fn spawn(mut self) -> io::Result<(Pid, OwnedFd)> {
        let [arguments, environment] = [&self.arguments, &self.environment].map(|texts| {
            texts.iter().map(|text| text.as_ptr()).chain([null()]).collect::<Vec<_>>()
        });
        let flags = c_long::from(NAMESPACES | libc::CLONE_PIDFD | libc::SIGCHLD);
        let mut pidfd: c_int = -1;
        // SAFETY: without CLONE_VM this is a fork. The child only makes system calls, on memory
        // that was prepared beforehand, and never returns from this function.
        let pid = check(unsafe {
            libc::syscall(libc::SYS_clone, flags, 0usize, &mut pidfd, 0usize, 0usize)
        })?;
        if let Some(pid) = Pid::from_raw(pid as c_int) {
            // SAFETY: the kernel just made this descriptor, and nothing else owns it.
            return Ok((pid, unsafe { OwnedFd::from_raw_fd(pidfd) }));
        }

        if let Ok(kept) = self.keep_only_own_descriptors() {
            let Err(StepFailure(name, errno)) = self.enter(&kept, &arguments, &environment);
            let _ = rustix::io::write(kept.control, &errno.raw_os_error().to_ne_bytes());
            let _ = rustix::io::write(kept.control, name.as_bytes());
        }
        // SAFETY: `_exit` has no preconditions, and runs none of the parent's destructors.
        unsafe { libc::_exit(125) }
    }

    /// Renumbers the plan's descriptors from 0, and closes all others. This comes first, so that
    /// the child never holds another call's channel open.
    fn keep_only_own_descriptors(&self) -> rustix::io::Result<ChildDescriptors> {
        let mut next = 0;
        let mut keep = |source: &OwnedFd, flags| {
            // SAFETY: every source is numbered above every target, so none is overwritten.
            // The copy stays open until `execve`.
            let kept = unsafe {
                BorrowedFd::borrow_raw(check(libc::dup3(source.as_raw_fd(), next, flags))? as c_int)
            };
            next += 1;
            Ok::<_, Errno>(kept)
        };
        for source in &self.descriptors {
            keep(source, 0)?;
        }
        let kept = ChildDescriptors {
            control: keep(&self.control, libc::O_CLOEXEC)?,
            program: keep(&self.program, libc::O_CLOEXEC)?,
            listener: self
                .listener
                .as_ref()
                .map(|(socket, _)| keep(socket, libc::O_CLOEXEC))
                .transpose()?,
            sealed_folder: (self.sealed_folder.as_ref())
                .map(|(mount, _)| keep(mount, libc::O_CLOEXEC))
                .transpose()?,
        };
        // SAFETY: the child never uses or drops the descriptors that this closes.
        check(unsafe { libc::syscall(libc::SYS_close_range, next, u32::MAX, 0) })?;
        Ok(kept)
    }

    /// Builds the jail and executes the program. It returns only if a step fails.
    fn enter(
        &mut self,
        kept: &ChildDescriptors,
        arguments: &[*const c_char],
        environment: &[*const c_char],
    ) -> Result<Infallible, StepFailure> {
        let ChildDescriptors { control, program, listener, sealed_folder } = *kept;
        step("wait for its user", || await_parent(control))?;
        step("open the VMM's files", || self.open_binds())?;
        step("change user", || become_user(self.user))?;
        step("build its root", || self.build_root())?;
        if let (Some(tree), Some((_, target))) = (sealed_folder, &self.sealed_folder) {
            let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
            step("mount the image's root", || {
                mount::move_mount(tree, c"", CWD, target.as_c_str(), flags)
            })?;
        }
        step("mount /proc", || {
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            match self.user {
                0 => mount::mount(c"proc", c"proc", c"proc", flags, c""),
                _ => mount::mount(
                    c"proc",
                    c"proc",
                    c"proc",
                    flags | MountFlags::RDONLY,
                    c"subset=pid",
                ),
            }
        })?;
        step("enter its root", enter_root)?;
        if self.user == 0 {
            step("give runsc a place for its state", open_state_and_proc)?;
        }
        if let (Some(socket), Some((_, address))) = (listener, &self.listener) {
            step("listen for the guest", || listen_in_run(socket, address))?;
        }
        step("drop privileges", || self.drop_privileges())?;
        step("tie the VMM's life to ours", || die_with_parent(control))?;
        step("install its filter", || {
            self.filter
                .iter()
                .try_for_each(|filter| seccompiler::apply_filter(filter).map_err(|_| Errno::INVAL))
        })?;
        step("start the VMM", || {
            let flags = libc::AT_EMPTY_PATH;
            let fd = program.as_raw_fd();
            let path = c"".as_ptr();
            // SAFETY: both arrays end in a null pointer, and their strings outlive the call.
            check(unsafe {
                libc::syscall(
                    libc::SYS_execveat,
                    fd,
                    path,
                    arguments.as_ptr(),
                    environment.as_ptr(),
                    flags,
                )
            })?;
            Err(Errno::NOEXEC)
        })
    }

    /// Opens the source of each bind mount. This comes before the change of user, while the
    /// caller's own permissions still apply.
    fn open_binds(&mut self) -> rustix::io::Result<()> {
        mount::mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE;
        for bind in &mut self.binds {
            let tree = mount::open_tree(CWD, bind.source.as_c_str(), flags)?;
            let found = fs::fstat(&tree)?;
            if bind.identity.is_some_and(|identity| identity != (found.st_dev, found.st_ino)) {
                return Err(Errno::STALE);
            }
            bind.tree = Some(tree);
        }
        Ok(())
    }

    fn build_root(&mut self) -> rustix::io::Result<()> {
        // Any folder serves as the mount point, and every host has this one.
        mount::mount(c"tmpfs", c"/dev", c"tmpfs", MountFlags::NODEV, c"mode=755")?;
        process::chdir(c"/dev")?;
        process::umask(Mode::from(0o022));
        for folder in &self.folders {
            fs::mkdir(folder.as_c_str(), Mode::from(0o755))?;
        }
        for (path, mode, contents) in &self.contents {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = fs::open(path.as_c_str(), flags, Mode::from(*mode))?;
            let mut rest = &contents[..];
            while !rest.is_empty() {
                rest = &rest[rustix::io::write(&file, rest)?..];
            }
        }
        for Bind { target, tree, is_share, .. } in &mut self.binds {
            let target = target.as_c_str();
            let tree = tree.take().ok_or(Errno::BADF)?;
            if !*is_share {
                fs::mknodat(CWD, target, FileType::RegularFile, Mode::empty(), 0)?;
            }
            mount::move_mount(tree, c"", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
            if *is_share {
                restrict_mounts(target, libc::MOUNT_ATTR_NODEV | libc::MOUNT_ATTR_NOEXEC)?;
            }
        }
        Ok(())
    }

    fn drop_privileges(&self) -> rustix::io::Result<()> {
        process::setsid()?;
        if !self.has_huge_pages {
            thread::disable_transparent_huge_pages(true)?;
        }
        rustix::system::sethostname(b"ampoule")?;
        // The other sets empty at `execve`, since the jail's user is not root.
        for bit in (0..u64::BITS).filter(|_| self.user != 0) {
            match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(
                1 << bit,
            )) {
                Err(Errno::INVAL) if bit > 0 => break,
                removed => removed?,
            }
        }
        for &(resource, wanted) in &self.resource_limits {
            let limit = Some(wanted.min(process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
            process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
        }
        let mut no_signals = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initialises the set before `sigprocmask` reads it, and no handler is
        // installed.
        unsafe {
            // A program that inherits this signal as ignored cannot wait for its own children.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::sigemptyset(no_signals.as_mut_ptr());
            check(libc::sigprocmask(libc::SIG_SETMASK, no_signals.as_ptr(), null_mut()))?;
        }
        thread::set_no_new_privs(true)
    }
}

fn become_user(id: u32) -> rustix::io::Result<()> {
    // Only root may shed its groups; anyone else's stay, and let them open /dev/kvm.
    match thread::set_thread_groups(&[]) {
        Ok(()) | Err(Errno::PERM) => {}
        Err(errno) => return Err(errno),
    }
    let user = Uid::from_raw(id);
    let group = Gid::from_raw(id);
    thread::set_thread_res_gid(group, group, group)?;
    thread::set_thread_res_uid(user, user, user)
}

/// Swaps the host's file system for the working directory, and makes all of that read-only.
fn enter_root() -> rustix::io::Result<()> {
    process::pivot_root(c".", c".")?;
    mount::unmount(c".", mount::UnmountFlags::DETACH)?;
    process::chdir(c"/")?;
    restrict_mounts(c"/", libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID)
}

/// Sets the attributes `attr_set` on the mount at `top`, and on every mount below it.
fn restrict_mounts(top: &CStr, attr_set: u64) -> rustix::io::Result<()> {
    let change = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let root = top.as_ptr();
    let flags = libc::AT_RECURSIVE;
    let size = size_of_val(&change);
    // SAFETY: the kernel only reads the path and `size` bytes of `change`.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, root, flags, &change, size)
    })
    .map(drop)
}

/// Makes `/proc` writable and mounts a small `/run`, for a program that builds its own jail. It
/// writes the user maps of its own namespaces, and keeps its state in `/run`.
fn open_state_and_proc() -> rustix::io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount::mount_remount(c"/proc", flags | MountFlags::BIND, c"")?;
    mount::mount(c"tmpfs", c"/run", c"tmpfs", flags, c"mode=700,size=1m,nr_inodes=64")
}

/// Mounts `/run`, and listens on `address` there. It is the one writable place, with room for a few
/// sockets and no data. Three are needed, but a tmpfs also charges SELinux's labels to `nr_inodes`.
fn listen_in_run(socket: BorrowedFd<'_>, address: &SocketAddrUnix) -> rustix::io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount::mount(c"tmpfs", c"/run", c"tmpfs", flags, c"mode=700,size=4k,nr_inodes=16")?;
    net::bind(socket, address)?;
    net::listen(socket, 1)
}

/// Asks the kernel to kill the child when its parent dies. A change of user clears this request, so
/// it comes last. A parent that is already dead would send no signal, so it must answer once more
/// afterwards.
fn die_with_parent(control: BorrowedFd<'_>) -> rustix::io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::io::write(control, &0i32.to_ne_bytes())?;
    await_parent(control)
}

fn await_parent(control: BorrowedFd<'_>) -> rustix::io::Result<()> {
    match rustix::io::retry_on_intr(|| rustix::io::read(control, &mut [0]))? {
        0 => Err(Errno::PIPE),
        _ => Ok(()),
    }
}
