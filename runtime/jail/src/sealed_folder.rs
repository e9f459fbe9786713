//! A folder in memory that any number of jails can mount, and that none of them can change.
//!
//! It is a read-only tmpfs, and the only mount in a pair of namespaces that no process lives in.
//! It has no path on the host, and its memory is freed when it and the last such jail are gone.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{
    AtFlags, CWD, Gid, Mode, OFlags, ResolveFlags, Uid, chmodat, chownat, fchmod, mkdirat, openat,
    openat2, symlinkat,
};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, MountPropagationFlags, OpenTreeFlags, UnmountFlags};
use rustix::process;

use crate::JailError;
use crate::namespaces::Namespaces;

const FLAGS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
const SEAL_ATTEMPTS: u32 = 1000;

/// A folder in memory that can no longer be written to. Only its creator's jails can see it.
#[derive(Debug)]
pub struct SealedFolder(Namespaces);

/// Adds entries to a [`SealedFolder`] that is being made. They belong to a jail's root user.
///
/// A path is taken below the folder, even if it starts with `/`, and no link in it is followed.
pub struct FolderWriter {
    top: OwnedFd,
    owner: (Uid, Gid),
}

impl SealedFolder {
    /// Seals what `write` puts in a new, empty folder.
    pub fn fill(write: impl FnOnce(&FolderWriter) -> io::Result<()>) -> Result<Self, JailError> {
        let (namespaces, owner) =
            Namespaces::create().map_err(|error| JailError::in_step("create namespaces", error))?;
        let top = namespaces.open_inside(mount_empty_folder);
        let top = top.map_err(|error| JailError::in_step("build its root", error))?;
        write(&FolderWriter { top, owner })?;

        // A process that another thread has just forked may hold a copy of an open file for a moment.
        let is_busy = |error: &io::Error| Errno::from_io_error(error) == Some(Errno::BUSY);
        let mut attempt = 1;
        while let Err(error) = namespaces.open_inside(make_read_only) {
            if !is_busy(&error) || attempt == SEAL_ATTEMPTS {
                return Err(JailError::in_step("seal its root", error));
            }
            attempt += 1;
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(Self(namespaces))
    }

    /// Returns a new mount of the folder, which is not attached anywhere yet.
    pub(crate) fn detached_mount(&self) -> io::Result<OwnedFd> {
        self.0.open_inside(|| {
            mount::open_tree(
                CWD,
                c"/",
                OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
            )
        })
    }
}

/// Replaces all of the namespace's mounts with an empty tmpfs, so that it keeps none of the host's
/// file systems busy.
fn mount_empty_folder() -> rustix::io::Result<OwnedFd> {
    mount::mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    // Any folder serves as the mount point, and every host has this one.
    mount::mount(c"tmpfs", c"/dev", c"tmpfs", FLAGS, c"mode=755,uid=0,gid=0,size=0,nr_inodes=0")?;
    process::chdir(c"/dev")?;
    process::pivot_root(c".", c".")?;
    mount::unmount(c".", UnmountFlags::DETACH)?;
    open_top()
}

/// Makes the file system itself read-only, and not just one mount of it. A jail has no rights over
/// the file system, and so cannot undo that.
fn make_read_only() -> rustix::io::Result<OwnedFd> {
    mount::mount_remount(c"/", FLAGS | MountFlags::RDONLY, c"")?;
    open_top()
}

fn open_top() -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

impl FolderWriter {
    /// Adds a folder that anyone may list.
    pub fn add_folder(&self, path: &Path) -> io::Result<()> {
        self.add(path, |parent, name| {
            mkdirat(parent, name, Mode::RWXU)?;
            Ok(chmodat(parent, name, Mode::from(0o755), AtFlags::empty())?)
        })
    }

    /// Adds a file. Of `mode`, only the permissions to read and to execute are kept.
    pub fn add_file(
        &self,
        path: &Path,
        mode: u32,
        modified: SystemTime,
        contents: &mut dyn Read,
    ) -> io::Result<()> {
        self.add(path, |parent, name| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = File::from(openat(parent, name, flags, Mode::empty())?);
            let mut writer = io::BufWriter::with_capacity(128 << 10, &file);
            io::copy(contents, &mut writer)?;
            io::Write::flush(&mut writer)?;
            file.set_modified(modified)?;
            Ok(fchmod(&file, Mode::from(mode & 0o555))?)
        })
    }

    /// Adds a symbolic link.
    pub fn add_link(&self, path: &Path, target: &str) -> io::Result<()> {
        self.add(path, |parent, name| Ok(symlinkat(target, parent, name)?))
    }

    fn add(
        &self,
        path: &Path,
        create: impl FnOnce(&OwnedFd, &Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let name = path.file_name().ok_or(io::ErrorKind::InvalidFilename)?;
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let parent = Path::new("/").join(path.parent().unwrap_or(path));
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        // The kernel asks for a retry when a mount elsewhere raced with the look-up.
        let parent = loop {
            match openat2(&self.top, &parent, flags, Mode::empty(), within) {
                Err(Errno::AGAIN) => {}
                opened => break opened?,
            }
        };
        create(&parent, name.as_ref())?;
        let (user, group) = self.owner;
        Ok(chownat(&parent, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(mount: &OwnedFd, path: &str, flags: OFlags) -> rustix::io::Result<File> {
        openat(mount, path, flags, Mode::empty()).map(File::from)
    }

    #[test]
    fn every_mount_shows_the_same_files_and_none_can_be_written() {
        let folder = SealedFolder::fill(|writer| {
            writer.add_folder("/etc".as_ref())?;
            writer.add_file("/etc/a".as_ref(), 0o4777, SystemTime::now(), &mut &b"text"[..])
        });
        let folder = folder.unwrap();
        let [one, other] = [(); 2].map(|()| folder.detached_mount().unwrap());
        let [first, second] =
            [&one, &other].map(|mount| open(mount, "etc/a", OFlags::RDONLY).unwrap());
        let identity =
            |file| rustix::fs::fstat(file).map(|found| (found.st_dev, found.st_ino, found.st_mode));
        assert_eq!(identity(&first), identity(&second));
        assert_eq!(identity(&first).unwrap().2, 0o100_555);
        assert_eq!(io::read_to_string(first).unwrap(), "text");
        assert_eq!(open(&one, "etc/a", OFlags::WRONLY).err(), Some(Errno::ROFS));
    }

    #[test]
    fn no_entry_is_written_through_a_link() {
        let outside = tempfile::tempdir().unwrap();
        let filled = SealedFolder::fill(|writer| {
            writer.add_link("/out".as_ref(), outside.path().to_str().unwrap())?;
            writer.add_file("/out/a".as_ref(), 0o444, SystemTime::now(), &mut io::empty())
        });
        assert!(filled.is_err() && outside.path().read_dir().unwrap().next().is_none());
    }
}
