//! The file system that the tool sees. No place in it is both writable and executable.

use std::ffi::CString;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use ampoule_protocol::{Confinement, GATEWAY_CERTIFICATE};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat, statvfs};
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_remount, unmount};
use rustix::process::umask;

use crate::gvisor;
use crate::tool::USER_ID;

pub const INPUT: &str = "/input";
pub const OUTPUT: &str = "/output";
pub const TMP: &str = "/tmp";

/// The flags of a mount on which no file works as a program, a setuid file or a device.
pub const DATA_ONLY: MountFlags =
    MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);
/// The flags of `/dev`, where devices work but programs do not.
const DEVICES: MountFlags = MountFlags::NOSUID.union(MountFlags::NOEXEC);
/// The most inodes in `/tmp` or in `/output`. Empty files cost kernel memory that a tmpfs's size
/// does not count.
const MAX_SCRATCH_INODES: u32 = 16_384;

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

/// Sets up `/dev` and `/proc`, and makes the root read-only.
pub fn prepare_root() -> io::Result<()> {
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
    // The tool sees its own processes: not this one, and nothing of the kernel.
    mount(
        "proc",
        "/proc",
        "proc",
        DATA_ONLY | MountFlags::RDONLY,
        c"hidepid=invisible,subset=pid",
    )?;
    make_read_only("/", MountFlags::NOSUID | MountFlags::NODEV)
}

/// Mounts an empty `/input`, `/tmp` and `/output`.
pub fn mount_work_areas(confinement: &Confinement) -> io::Result<()> {
    // The host bounds the input before it sends any.
    if gvisor::is_in_use() {
        mount("tmpfs", INPUT, "tmpfs", DATA_ONLY, c"mode=755")?;
        gvisor::make_input_read_only()?;
    } else {
        mount("tmpfs", INPUT, "tmpfs", DATA_ONLY, c"mode=755,size=0,nr_inodes=0")?;
        make_read_only(INPUT, DATA_ONLY)?;
    }
    mount_scratch(TMP, confinement.tmp_bytes)?;
    mount_scratch(OUTPUT, confinement.output_bytes)
}

fn mount_scratch(path: &str, bytes: u64) -> io::Result<()> {
    // To tmpfs, a size of zero means no limit.
    let mut options = format!("mode=700,uid={USER_ID},size={}", bytes.max(1));
    if !gvisor::is_in_use() {
        options += &format!(",nr_inodes={MAX_SCRATCH_INODES}");
    }
    Ok(mount("tmpfs", path, "tmpfs", DATA_ONLY, CString::new(options)?.as_c_str())?)
}

pub fn discard_work_areas() -> io::Result<()> {
    Ok([INPUT, TMP, OUTPUT].into_iter().try_for_each(|path| unmount(path, UnmountFlags::DETACH))?)
}

/// Replaces `/output` with an empty one of this size.
pub fn resize_output(bytes: u64) -> io::Result<()> {
    unmount(OUTPUT, UnmountFlags::DETACH)?;
    mount_scratch(OUTPUT, bytes)
}

/// Calls `fill` with a writable folder whose contents the tool sees, read-only, in `/input`.
pub fn with_writable_input<T>(fill: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    if gvisor::is_in_use() {
        return fill(Path::new("."));
    }
    remount(INPUT, DATA_ONLY)?;
    let filled = fill(Path::new(INPUT))?;
    make_read_only(INPUT, DATA_ONLY).map(|()| filled)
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
    remount("/dev", DEVICES)?;
    std::fs::write(GATEWAY_CERTIFICATE, pem)?;
    make_read_only("/dev", DEVICES)
}

/// Returns whether the file system at `path` has run out of space or of inodes.
pub fn is_full(path: &str) -> io::Result<bool> {
    let space = statvfs(path)?;
    Ok(space.f_bavail == 0 || (space.f_files > 0 && space.f_favail == 0))
}

fn make_read_only(path: &str, flags: MountFlags) -> io::Result<()> {
    remount(path, flags | MountFlags::RDONLY)
}

/// Changes a mount's flags, except under gVisor, which cannot remount. There `/dev` is kept from
/// the tool only by being root's.
fn remount(path: &str, flags: MountFlags) -> io::Result<()> {
    if gvisor::is_in_use() {
        Ok(())
    } else {
        Ok(mount_remount(path, flags | MountFlags::BIND, "")?)
    }
}
