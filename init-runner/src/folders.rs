//! Gives the tool read-only copies of the host's folders, at any path.
//!
//! The image's root has no place for them. So the guest moves to a new root in memory, in which all
//! that is not on the way to a folder is a bind mount of the image's own.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chroot, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timestamps, utimensat};
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, mount_remount, unmount};
use rustix::time::Timespec;

use crate::mounts::{self, DATA_ONLY};
use crate::work_areas::{USER_ID, WorkAreas};
use crate::{ErrorContext, gvisor};

/// The folder of the old root in which the new one is put together.
const NEW_ROOT: &str = "/tmp";

/// Makes an empty, writable folder at each of `paths`. No other process may exist, since it would
/// keep the old root.
pub fn create(paths: &[PathBuf], areas: &WorkAreas) -> io::Result<()> {
    areas.discard()?;
    mount_empty(Path::new(NEW_ROOT))?;
    mirror(Path::new("/"), Path::new(NEW_ROOT), paths)?;
    chroot(NEW_ROOT)?;
    std::env::set_current_dir("/")?;
    areas.mount()?;
    for path in paths {
        let made = fs::create_dir_all(path).and_then(|()| mount_empty(path));
        made.during(&path.to_string_lossy())?;
    }
    mounts::make_read_only("/", DATA_ONLY)
}

/// Gives the tool the entry at `path`, with the mode and the time that it has on the host.
pub fn set_status(path: &Path, mode: u32, (seconds, nanoseconds): (i64, u32)) -> io::Result<()> {
    lchown(path, Some(USER_ID), Some(USER_ID))?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    let time = Timespec { tv_sec: seconds, tv_nsec: nanoseconds.into() };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

pub fn make_read_only(path: &Path) -> io::Result<()> {
    let flags = DATA_ONLY | MountFlags::RDONLY;
    if !gvisor::is_in_use() {
        return Ok(mount_remount(path, flags | MountFlags::BIND, "")?);
    }
    // gVisor cannot remount, so the folder is covered with a read-only overlay of itself. That needs
    // two layers, with no `:` or `,` in their paths.
    let [files, none] = ["/tmp/.files", "/tmp/.none"];
    fs::create_dir(files)?;
    fs::create_dir(none)?;
    mount_bind(path, files)?;
    let layers = CString::new(format!("lowerdir={files}:{none}"))?;
    mount("overlay", path, "overlay", flags, layers.as_c_str())?;
    unmount(files, UnmountFlags::DETACH)?;
    [files, none].into_iter().try_for_each(fs::remove_dir)
}

/// Mounts a tmpfs with no limits, since the host bounds the input before it sends any.
fn mount_empty(path: &Path) -> io::Result<()> {
    let options = if gvisor::is_in_use() { c"mode=755" } else { c"mode=755,size=0,nr_inodes=0" };
    Ok(mount("tmpfs", path, "tmpfs", DATA_ONLY, options)?)
}

/// Makes `copy` show what `original` holds. A folder on the way to one of `paths` stays writable.
fn mirror(original: &Path, copy: &Path, paths: &[PathBuf]) -> io::Result<()> {
    for entry in fs::read_dir(original)? {
        let entry = entry?;
        let from = entry.path();
        let to = copy.join(entry.file_name());
        let kind = entry.file_type()?;
        if kind.is_symlink() {
            symlink(fs::read_link(&from)?, &to)?;
        } else if !kind.is_dir() {
            File::create(&to)?;
            mount_bind(&from, &to)?;
        } else {
            fs::create_dir(&to)?;
            if from == Path::new(NEW_ROOT) || paths.contains(&from) {
                continue;
            }
            match paths.iter().any(|path| path.starts_with(&from)) {
                true => mirror(&from, &to, paths)?,
                false => mount_bind(&from, &to)?,
            }
        }
    }
    Ok(())
}
