//! The file systems in memory that hold one call's files. Nothing in them can be executed.

use std::ffi::CString;
use std::path::Path;
use std::{fs, io};

use ampoule_protocol::{Confinement, Provisions};
use rustix::fs::{Gid, Uid, statvfs};
use rustix::mount::{UnmountFlags, mount, unmount};
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};

use crate::gvisor;
use crate::mounts::{self, DATA_ONLY};

/// The ID of `nobody`, which is the tool's user and its group.
pub const USER_ID: u32 = 65534;

pub const INPUT: &str = "/input";
pub const OUTPUT: &str = "/output";
const TMP: &str = "/tmp";
const SHARED_MEMORY: &str = "/dev/shm";

/// The most inodes in an area that the tool can write to. Empty files cost kernel memory that a
/// tmpfs's size does not count.
const MAX_INODES: u32 = 16_384;

/// The areas that a manifest gives its tool.
pub struct WorkAreas {
    /// The path and size of each area that the tool can write to, other than `/output`.
    scratch: Vec<(&'static str, u64)>,
    output_bytes: u64,
    pub is_input_writable: bool,
    /// Whether the tool has been started before its input arrives.
    pub has_running_tool: bool,
}

impl WorkAreas {
    pub fn new(confinement: &Confinement, provisions: &Provisions) -> Self {
        let mut scratch = vec![(TMP, confinement.tmp_bytes)];
        scratch.extend(provisions.shared_memory.then_some((SHARED_MEMORY, confinement.tmp_bytes)));
        scratch.extend(provisions.writable_input_bytes.map(|bytes| (INPUT, bytes)));
        Self {
            scratch,
            output_bytes: confinement.output_bytes,
            is_input_writable: provisions.writable_input_bytes.is_some(),
            has_running_tool: false,
        }
    }

    /// Mounts every area, empty.
    pub fn mount(&self) -> io::Result<()> {
        for &(path, bytes) in &self.scratch {
            if path == SHARED_MEMORY {
                mounts::with_writable_dev(|| fs::create_dir_all(path))?;
            }
            mount_writable(path, bytes)?;
        }
        if !self.is_input_writable {
            mount_read_only_input()?;
        }
        mount_writable(OUTPUT, self.output_bytes)
    }

    pub fn discard(&self) -> io::Result<()> {
        let scratch = self.scratch.iter().map(|(path, _)| *path).filter(|path| *path != INPUT);
        Ok(scratch
            .chain([INPUT, OUTPUT])
            .try_for_each(|path| unmount(path, UnmountFlags::DETACH))?)
    }

    /// Replaces every area but `/input` with an empty one.
    pub fn empty_all_but_input(&self) -> io::Result<()> {
        let scratch = self.scratch.iter().copied().filter(|(path, _)| *path != INPUT);
        scratch
            .chain([(OUTPUT, self.output_bytes)])
            .try_for_each(|(path, bytes)| replace(path, bytes))
    }

    /// Calls `fill` with a writable folder whose contents the tool sees in `/input`.
    pub fn fill_input<T>(&self, fill: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        // Such a tool could put a link in the way, which root must not follow.
        if self.is_input_writable && self.has_running_tool {
            return as_tools_user(|| fill(Path::new(INPUT)));
        }
        if self.is_input_writable {
            return fill(Path::new(INPUT));
        }
        if gvisor::is_in_use() {
            return fill(Path::new("."));
        }
        mounts::remount(INPUT, DATA_ONLY)?;
        let filled = fill(Path::new(INPUT))?;
        mounts::make_read_only(INPUT, DATA_ONLY).map(|()| filled)
    }

    /// Returns whether the tool has filled an area other than `/output`.
    pub fn is_scratch_full(&self) -> io::Result<bool> {
        self.scratch.iter().try_fold(false, |found, (path, _)| Ok(found || is_full(path)?))
    }
}

/// Does `work` with only the rights of the tool's user. The real and saved IDs stay root's, so the
/// tool can neither signal nor trace this process meanwhile.
pub fn as_tools_user<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    set_thread_res_gid(Gid::ROOT, Gid::from_raw(USER_ID), Gid::ROOT)?;
    set_thread_res_uid(Uid::ROOT, Uid::from_raw(USER_ID), Uid::ROOT)?;
    let done = work();
    set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)?;
    set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)?;
    done
}

/// Replaces the writable area at `path` with an empty one of this size.
pub fn replace(path: &str, bytes: u64) -> io::Result<()> {
    unmount(path, UnmountFlags::DETACH)?;
    mount_writable(path, bytes)
}

/// Returns whether the file system at `path` has run out of space or of inodes.
pub fn is_full(path: &str) -> io::Result<bool> {
    let space = statvfs(path)?;
    Ok(space.f_bavail == 0 || (space.f_files > 0 && space.f_favail == 0))
}

/// Mounts `/input` with no limits, since the host bounds the input before it sends any.
fn mount_read_only_input() -> io::Result<()> {
    if gvisor::is_in_use() {
        mount("tmpfs", INPUT, "tmpfs", DATA_ONLY, c"mode=755")?;
        return gvisor::cover_read_only(INPUT);
    }
    mount("tmpfs", INPUT, "tmpfs", DATA_ONLY, c"mode=755,size=0,nr_inodes=0")?;
    mounts::make_read_only(INPUT, DATA_ONLY)
}

fn mount_writable(path: &str, bytes: u64) -> io::Result<()> {
    // To tmpfs, a size of zero means no limit.
    let mut options = format!("mode=700,uid={USER_ID},size={}", bytes.max(1));
    if !gvisor::is_in_use() {
        // The caller's files may take as many again.
        options +=
            &format!(",nr_inodes={}", if path == INPUT { 2 * MAX_INODES } else { MAX_INODES });
    }
    Ok(mount("tmpfs", path, "tmpfs", DATA_ONLY, CString::new(options)?.as_c_str())?)
}
