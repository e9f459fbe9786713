//! Reads from `/proc` what a process and its descendants hold.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{FsWord, statfs};

use crate::disk_usage;

/// The file systems in memory that a sandbox can write to. `/dev` holds `/dev/shm`.
const TEMPORARY_FOLDERS: [&str; 2] = ["/tmp", "/dev"];
const TMPFS_MAGIC: FsWord = 0x0102_1994;
/// The fields of a process's status that count as its memory. Mapped programs and libraries do not,
/// since processes share them and the kernel can drop them.
const MEMORY_FIELDS: [&str; 4] = ["RssAnon:", "RssShmem:", "VmPTE:", "VmSwap:"];
/// The least that a process counts for, so that a fork bomb reaches the memory limit.
const SMALLEST_PROCESS: u64 = 1 << 20;

/// What a tree of processes holds at one moment, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// The processes' own memory, and that of their sandbox's temporary folders.
    pub memory: u64,
    /// The files in those folders, and those that are open and have no name.
    pub temporary_files: u64,
}

impl Usage {
    /// Measures `root` and its descendants. Under bubblewrap an orphan stays a descendant, since it
    /// passes to the sandbox's first process.
    pub fn of_process_tree(root: u32) -> Self {
        let mut children = children_by_parent();
        let first_children = children.get(&root).into_iter().flatten();
        let in_folders: u64 = first_children.map(|child| in_temporary_folders(*child)).sum();

        let mut memory = in_folders;
        let mut unnamed = BTreeMap::new();
        let mut pending = vec![root];
        while let Some(process) = pending.pop() {
            memory += memory_of(process);
            unnamed.extend(unnamed_files(process));
            pending.extend(children.remove(&process).unwrap_or_default());
        }
        Self { memory, temporary_files: in_folders + unnamed.values().sum::<u64>() }
    }
}

/// Lists every process of the host. Not every kernel has a list of one process's children.
fn children_by_parent() -> BTreeMap<u32, Vec<u32>> {
    let with_parent = |entry: fs::DirEntry| {
        let process: u32 = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // A process chooses its name, which is in brackets and may hold any byte.
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        Some((process, after_name.split_whitespace().nth(1)?.parse().ok()?))
    };
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for (process, parent) in
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(with_parent)
    {
        children.entry(parent).or_default().push(process);
    }
    children
}

fn memory_of(process: u32) -> u64 {
    let status = fs::read(format!("/proc/{process}/status")).unwrap_or_default();
    let kibibytes = |line: &str| {
        let value = MEMORY_FIELDS.iter().find_map(|field| line.strip_prefix(field))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    let total: u64 = String::from_utf8_lossy(&status).lines().filter_map(kibibytes).sum();
    (total << 10).max(SMALLEST_PROCESS)
}

/// Returns the bytes in those temporary folders of `process` that are not the host's own.
fn in_temporary_folders(process: u32) -> u64 {
    let device = |path: &Path| fs::metadata(path).map(|metadata| metadata.dev()).ok();
    let used = |folder: &str| {
        let inside = format!("/proc/{process}/root{folder}");
        // The device is read first, since a sandbox that is being set up still sees the host's.
        let is_its_own = device(inside.as_ref())? != device(folder.as_ref())?;
        let disk = statfs(inside).ok().filter(|disk| is_its_own && disk.f_type == TMPFS_MAGIC)?;
        let contents = disk.f_blocks.saturating_sub(disk.f_bfree) * disk.f_bsize as u64;
        Some(contents.max(disk.f_files.saturating_sub(disk.f_ffree) * disk_usage::SMALLEST_FILE))
    };
    TEMPORARY_FOLDERS.into_iter().filter_map(used).sum()
}

/// Returns the size of each file that `process` has open and no folder lists, by device and inode.
fn unnamed_files(process: u32) -> impl Iterator<Item = ((u64, u64), u64)> {
    let descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    descriptors
        .flat_map(|descriptor| fs::metadata(descriptor.path()))
        .filter(|file| file.is_file() && file.nlink() == 0)
        .map(|file| ((file.dev(), file.ino()), disk_usage::of_file(&file)))
}
