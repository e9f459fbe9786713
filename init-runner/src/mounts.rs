//! The parts of the tool's file system that it cannot change: the root, `/dev` and `/proc`.

use std::io;
use std::os::unix::fs::{chroot, symlink};
use std::path::Path;

use ampoule_protocol::{GATEWAY_CERTIFICATE, ROOT_DISK_SWITCH};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_move, mount_remount, unmount};
use rustix::process::{chdir, umask};

use crate::gvisor;

const ROOT_DISK: &str = "/dev/vda";
/// The folder of the initrd on which the root disk is mounted, until it becomes the root.
const NEXT_ROOT: &str = "/tmp";

/// The flags of a mount on which no file works as a program, a setuid file or a device.
pub const DATA_ONLY: MountFlags =
    MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);
/// The flags of `/dev`, where devices work but programs do not.
const DEVICES: MountFlags = MountFlags::NOSUID.union(MountFlags::NOEXEC);

/// The paths and minor numbers of the memory devices (major 1) that ordinary programs expect.
const HARMLESS_DEVICES: [(&str, u32); 4] =
    [("/dev/null", 3), ("/dev/zero", 5), ("/dev/random", 8), ("/dev/urandom", 9)];
const DESCRIPTOR_LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

/// Shows the kernel's devices only while `open` runs, so that no path leads to them afterwards.
pub fn with_all_devices<T>(open: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    mount("devtmpfs", "/dev", "devtmpfs", DEVICES, None)?;
    let opened = open()?;
    unmount("/dev", UnmountFlags::DETACH)?;
    Ok(opened)
}

pub fn has_root_disk() -> bool {
    std::env::var_os(ROOT_DISK_SWITCH).is_some()
}

/// Mounts the root disk, if there is one. The kernel's devices must be visible.
pub fn mount_root_disk() -> io::Result<()> {
    if has_root_disk() {
        mount(ROOT_DISK, NEXT_ROOT, "squashfs", MountFlags::RDONLY, None)?;
    }
    Ok(())
}

/// Moves to the root disk if there is one, sets up `/dev` and `/proc`, and makes the root read-only.
pub fn prepare_root() -> io::Result<()> {
    if has_root_disk() && !gvisor::is_in_use() {
        chdir(NEXT_ROOT)?;
        mount_move(".", "/")?;
        chroot(".")?;
    }
    mount("tmpfs", "/dev", "tmpfs", DEVICES, c"mode=755")?;
    let usual_mask = umask(Mode::empty());
    for (path, minor) in HARMLESS_DEVICES {
        mknodat(CWD, path, FileType::CharacterDevice, Mode::from(0o666), makedev(1, minor))?;
    }
    umask(usual_mask);
    for (link, target) in DESCRIPTOR_LINKS {
        symlink(target, link)?;
    }
    make_read_only("/dev", DEVICES)?;
    if gvisor::is_in_use() {
        // runsc has mounted /proc, and the root read-only. It adds /sys unasked.
        return Ok(unmount("/sys", UnmountFlags::DETACH)?);
    }
    // The tool sees its own processes, and not this one. Only the ordinary programs of a root disk
    // see the kernel's files too, since they size their heaps and thread pools by those.
    let options =
        if has_root_disk() { c"hidepid=invisible" } else { c"hidepid=invisible,subset=pid" };
    mount("proc", "/proc", "proc", DATA_ONLY | MountFlags::RDONLY, options)?;
    make_read_only("/", MountFlags::NOSUID | MountFlags::NODEV)
}

/// Mounts the 9p device `tag` read-only at `path`. The host's side is read-only too, so nothing
/// rests on these flags alone.
pub fn mount_share(tag: &str, path: &Path) -> io::Result<()> {
    std::fs::create_dir(path)?;
    // The kernel lists a folder into one piece of memory of `msize` bytes. Once files fill the
    // page cache, it gives up looking for a piece over 32 KiB, and the listing fails.
    let options = c"trans=virtio,version=9p2000.L,access=any,cache=loose,msize=32768";
    Ok(mount(tag, path, "9p", DATA_ONLY | MountFlags::RDONLY, options)?)
}

/// Writes the gateway's certificate into `/dev`, the one place that is neither the tool's, the
/// caller's nor the image's.
pub fn publish_certificate(pem: &str) -> io::Result<()> {
    with_writable_dev(|| std::fs::write(GATEWAY_CERTIFICATE, pem))
}

pub fn with_writable_dev(change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    remount("/dev", DEVICES)?;
    change()?;
    make_read_only("/dev", DEVICES)
}

pub fn make_read_only(path: &str, flags: MountFlags) -> io::Result<()> {
    remount(path, flags | MountFlags::RDONLY)
}

/// Changes a mount's flags, except under gVisor, which cannot remount. There `/dev` is kept from
/// the tool only by being root's.
pub fn remount(path: &str, flags: MountFlags) -> io::Result<()> {
    if gvisor::is_in_use() {
        Ok(())
    } else {
        Ok(mount_remount(path, flags | MountFlags::BIND, "")?)
    }
}
