//! A cgroup for each VMM, where the operator has delegated a part of the cgroup v2 tree.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ampoule_base::{Size, files};
use rustix::process::Pid;

use crate::JailError;

const PREFIX: &str = "ampoule-vmm-";
/// The memory that a VMM may use beyond its guest's.
const VMM_MEMORY: Size = Size::mib(192);
/// The value of `cpu.max`. It allows two processors: the guest's, and one for devices.
const CPU_MAX: &str = "200000 100000";

/// One VMM's cgroup, which is removed when this is dropped. One that a killed runtime left is
/// empty, and the next call removes it.
pub(crate) struct Cgroup(PathBuf);

/// Returns the cgroup in which each VMM gets its own. That is `AMPOULE_CGROUP`, or else the cgroup
/// above this process's if systemd marked it as delegated.
pub fn delegated_cgroup() -> Option<PathBuf> {
    if let Some(folder) = std::env::var_os("AMPOULE_CGROUP").filter(|folder| !folder.is_empty()) {
        return Some(folder.into());
    }
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new(membership.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let parent = Path::new("/sys/fs/cgroup").join(own.parent()?);
    // A user's whole session manager carries the mark too, and is not ours to write in.
    let is_ours = !parent.file_name()?.as_encoded_bytes().starts_with(b"user@");
    let is_marked = |name| rustix::fs::getxattr(&parent, name, &mut [0; 1][..]) == Ok(1);
    (is_ours && ["user.delegate", "trusted.delegate"].into_iter().any(is_marked)).then_some(parent)
}

impl Cgroup {
    /// Moves `process` into a new cgroup with limits, if a cgroup is delegated. It is an error if
    /// the delegated cgroup cannot be used.
    pub fn confine(
        process: Pid,
        guest_memory: Size,
        threads: u64,
    ) -> Result<Option<Self>, JailError> {
        let Some(parent) = delegated_cgroup() else { return Ok(None) };
        Self::create(&parent, process, guest_memory, threads)
            .map(Some)
            .map_err(|source| JailError::Cgroup { parent, source })
    }

    fn create(parent: &Path, process: Pid, guest_memory: Size, threads: u64) -> io::Result<Self> {
        // This never creates a file, so that an ordinary folder cannot pass for a cgroup.
        let set = |folder: &Path, name: &str, value: &str| {
            io::Write::write_all(
                &mut fs::File::options().write(true).open(folder.join(name))?,
                value.as_bytes(),
            )
        };
        set(parent, "cgroup.subtree_control", "+memory +pids")?;
        let has_cpu = set(parent, "cgroup.subtree_control", "+cpu").is_ok();

        // Only an empty cgroup can be removed, and none of ours is empty outside this lock.
        let _lock = files::lock_folder(parent)?;
        for entry in fs::read_dir(parent)?.flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
                let _ = fs::remove_dir(entry.path());
            }
        }
        let path = parent.join(format!("{PREFIX}{}", process.as_raw_pid()));
        fs::create_dir(&path)?;
        let cgroup = Self(path);
        set(&cgroup.0, "memory.max", &(guest_memory.bytes() + VMM_MEMORY.bytes()).to_string())?;
        set(&cgroup.0, "pids.max", &threads.to_string())?;
        if cgroup.0.join("memory.swap.max").exists() {
            set(&cgroup.0, "memory.swap.max", "0")?;
        }
        if has_cpu {
            set(&cgroup.0, "cpu.max", CPU_MAX)?;
        }
        set(&cgroup.0, "cgroup.procs", &process.as_raw_pid().to_string())?;
        Ok(cgroup)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
