//! The host files that a call is given, and no others.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use ampoule_admission::manifest::Limits;
use ampoule_base::Size;
use ampoule_protocol::{Bytes, FromHost, MAX_CHUNK};

use super::input_links::{InnerLink, InputFolder, metadata_without_links};
use crate::backend::share_tag;
use crate::error::RequestError;
use crate::limits;

/// A host file or folder, and where under `/input` it appears.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Input {
    /// Its relative path under `/input`.
    pub name: PathBuf,
    /// Its path on the host.
    pub path: PathBuf,
}

impl Input {
    /// Reads `[NAME=]PATH`. Text that names an existing file is a path, even with a `=` in it.
    /// With no `NAME`, the input takes its own last component.
    pub fn parse(text: OsString) -> Self {
        let bytes = text.as_bytes();
        let split =
            bytes.iter().position(|&byte| byte == b'=').filter(|_| !Path::new(&text).exists());
        if let Some(at) = split {
            let part = |bytes| PathBuf::from(OsStr::from_bytes(bytes));
            return Self { name: part(&bytes[..at]), path: part(&bytes[at + 1..]) };
        }
        let path = PathBuf::from(text);
        let name = path.file_name().map(PathBuf::from);
        let name = name.or_else(|| Some(path.canonicalize().ok()?.file_name()?.into()));
        Self { name: name.unwrap_or_default(), path }
    }

    /// Reads `[PATH=]DIR`, for [`crate::Request::folders`]. With no `PATH`, the folder has the same
    /// path in the guest as here.
    pub fn parse_folder(text: OsString) -> Self {
        let Self { name, path } = Self::parse(text.clone());
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        if path != text {
            return Self { name, path: real };
        }
        let is_plain = |path: &PathBuf| path.components().all(|part| part != Component::ParentDir);
        let absolute = std::path::absolute(&path).ok().filter(is_plain);
        Self { name: absolute.unwrap_or_else(|| real.clone()), path: real }
    }
}

enum Entry {
    Folder,
    /// A shared folder, by its position among the call's shares.
    Share(usize),
    /// A host file. Its device and inode guard against a link being swapped in between the walk and
    /// the read.
    File {
        path: PathBuf,
        identity: (u64, u64),
        is_executable: bool,
    },
    /// A symbolic link with this target.
    Link(PathBuf),
    /// A link that the guest does not get. It counts as an entry, since it took as long to examine.
    Omitted,
}

/// Every entry under `/input` and in an MCP server's folders, parents first.
pub(super) struct InputTree {
    entries: BTreeMap<PathBuf, Entry>,
    limit: Size,
    /// What the guest's tmpfs will spend on the entries so far.
    cost: u64,
    /// Whether the guest has links and file modes. Any other gets a copy of what a link leads to.
    has_links: bool,
    /// The frames that give the entries of an MCP server's folders their modes and times.
    statuses: Vec<FromHost>,
}

impl InputTree {
    /// Walks `inputs` and checks their names, number and size. It reads no file's contents.
    pub fn collect(
        inputs: &[Input],
        shares: &[Input],
        limits: &Limits,
        has_links: bool,
    ) -> Result<Self, RequestError> {
        // The files live in the guest's memory, and the tool needs some too.
        let limit = limits.input.min(Size::new(limits.memory.bytes() / 2));
        let mut tree =
            Self { entries: BTreeMap::new(), limit, cost: 0, has_links, statuses: Vec::new() };
        let shares = shares.iter().enumerate().map(|(index, share)| (share, Some(index)));
        for (Input { name, path }, share) in inputs.iter().map(|input| (input, None)).chain(shares)
        {
            let name: PathBuf =
                name.components().filter(|part| *part != Component::CurDir).collect();
            let is_plain = |component| matches!(component, Component::Normal(_));
            if name.as_os_str().is_empty() || !name.components().all(is_plain) {
                return Err(RequestError::BadInputName { name });
            }
            for parent in name.ancestors().skip(1).filter(|path| !path.as_os_str().is_empty()) {
                tree.insert(parent.to_owned(), Entry::Folder)?;
            }
            if let Some(index) = share {
                tree.insert(name, Entry::Share(index))?;
                continue;
            }
            // A link that the caller names is followed, and a pipe is read, as any program would.
            let metadata = fs::metadata(path).map_err(|error| unreadable(path, error))?;
            if metadata.is_dir() {
                let top = InputFolder::new(&name, path, &metadata)
                    .map_err(|error| unreadable(path, error))?;
                tree.add_folder(name, path, &metadata, &top)?;
            } else {
                tree.add_file(name, path, &metadata)?;
            }
        }
        Ok(tree)
    }

    /// Adds a folder whose name is its absolute path in the guest.
    ///
    /// It is a place where people work, and not one that was put together for a call. So a link that
    /// leads out of it, or a socket, does not have the call refused.
    pub fn add_server_folder(&mut self, Input { name, path }: &Input) -> Result<(), RequestError> {
        let unusable = |error| RequestError::unusable_path("read the folder", path, error);
        // Whoever chose the folder has checked its real path, which a link must not now replace.
        let metadata =
            fs::read_dir(path).and_then(|_| metadata_without_links(path)).map_err(|error| {
                match error.raw_os_error() {
                    Some(libc::ELOOP) => unusable(io::Error::other(
                        "its path has a link in it; name the folder that the link leads to",
                    )),
                    _ => unusable(error),
                }
            })?;
        let name: PathBuf = name.components().collect();
        let top = InputFolder::new(&name, path, &metadata).map_err(unusable)?;
        self.add_folder(name, path, &metadata, &top).map_err(|error| match error {
            RequestError::InputsTooLarge { .. } | RequestError::TooManyInputs { .. } => {
                let excess = format!(
                    "a sandbox gets a copy of at most {} and {} files and folders\n  hint: give only the subfolders that the server needs",
                    self.limit,
                    limits::INPUT_ENTRIES
                );
                unusable(io::Error::other(excess))
            }
            other => other,
        })
    }

    fn note_status(&mut self, name: &Path, metadata: &Metadata) {
        self.statuses.extend(name.is_absolute().then(|| FromHost::FileStatus {
            path: Bytes::from(name.as_os_str().as_bytes()),
            mode: metadata.mode() & 0o777,
            modified: (metadata.mtime(), metadata.mtime_nsec() as u32),
        }));
    }

    fn add_file(
        &mut self,
        name: PathBuf,
        path: &Path,
        metadata: &Metadata,
    ) -> Result<(), RequestError> {
        self.cost = self.cost.saturating_add(metadata.len());
        if self.cost > self.limit.bytes() {
            return Err(RequestError::InputsTooLarge { limit: self.limit });
        }
        self.note_status(&name, metadata);
        let identity = (metadata.dev(), metadata.ino());
        // A file that is held only in memory has every permission, and nobody chose that.
        let is_executable = self.has_links && metadata.mode() & 0o100 != 0 && metadata.nlink() > 0;
        self.insert(name, Entry::File { path: path.to_owned(), identity, is_executable })
    }

    fn add_folder(
        &mut self,
        name: PathBuf,
        path: &Path,
        metadata: &Metadata,
        top: &InputFolder,
    ) -> Result<(), RequestError> {
        self.insert(name.clone(), Entry::Folder)?;
        self.note_status(&name, metadata);
        // The folder is listed through its descriptor, in case the path has become a link since it
        // was examined.
        let folder = open_same(path, (metadata.dev(), metadata.ino()))
            .map_err(|error| unreadable(path, error))?;
        let entries = fs::read_dir(format!("/proc/self/fd/{}", folder.as_raw_fd()));
        for entry in entries.map_err(|error| unreadable(path, error))? {
            let entry = entry.map_err(|error| unreadable(path, error))?;
            let child = path.join(entry.file_name());
            let metadata = entry.metadata().map_err(|error| unreadable(&child, error))?;
            self.add_found(name.join(entry.file_name()), &child, &metadata, top)?;
        }
        Ok(())
    }

    /// Adds something that was found below `top`.
    fn add_found(
        &mut self,
        name: PathBuf,
        path: &Path,
        metadata: &Metadata,
        top: &InputFolder,
    ) -> Result<(), RequestError> {
        match metadata.file_type() {
            kind if kind.is_dir() => return self.add_folder(name, path, metadata, top),
            kind if kind.is_file() => return self.add_file(name, path, metadata),
            kind if kind.is_symlink() => {}
            _ if name.is_absolute() => return self.insert(name, Entry::Omitted),
            _ => return Err(RequestError::SpecialFile { path: path.into() }),
        }
        match top.examine(&name, path).map_err(|error| unreadable(path, error))? {
            // In the guest, it can lead only to what the guest has.
            None if name.is_absolute() => {
                let target = fs::read_link(path).map_err(|error| unreadable(path, error))?;
                self.insert(name, Entry::Link(target))
            }
            None => Err(RequestError::LinkLeavesInput { path: path.into() }),
            Some(InnerLink { target, .. }) if self.has_links => {
                self.insert(name, Entry::Link(target))
            }
            // A link to nothing has no contents to copy.
            Some(InnerLink { destination: None, .. }) => self.insert(name, Entry::Omitted),
            Some(InnerLink { destination: Some(destination), .. }) => {
                let found = metadata_without_links(&destination)
                    .map_err(|error| unreadable(path, error))?;
                self.add_found(name, &destination, &found, top)
            }
        }
    }

    fn insert(&mut self, name: PathBuf, entry: Entry) -> Result<(), RequestError> {
        match (self.entries.get(&name), &entry) {
            (Some(Entry::Folder), Entry::Folder) => Ok(()),
            (Some(_), _) => Err(RequestError::DuplicateInput { name }),
            _ if !super::outputs::is_within_path_limits(&name) => {
                Err(RequestError::InputPathTooLong { name })
            }
            _ if self.entries.len() == limits::INPUT_ENTRIES => {
                Err(RequestError::TooManyInputs { name })
            }
            _ => {
                self.entries.insert(name, entry);
                Ok(())
            }
        }
    }

    /// Sends the tree as frames. It counts bytes again, since files grow and pipes have no size.
    pub fn send<E: From<RequestError>>(
        &self,
        mut send: impl FnMut(FromHost) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut room = self.limit.bytes();
        let mut buffer = vec![0; MAX_CHUNK];
        for (name, entry) in
            self.entries.iter().filter(|(_, entry)| !matches!(entry, Entry::Omitted))
        {
            let name = Bytes::from(name.as_os_str().as_bytes());
            let Entry::File { path, identity, is_executable } = entry else {
                send(match entry {
                    Entry::Share(index) => FromHost::Share { tag: share_tag(*index), path: name },
                    Entry::Link(target) => FromHost::InputLink {
                        path: name,
                        target: Bytes::from(target.as_os_str().as_bytes()),
                    },
                    _ => FromHost::InputDirectory(name),
                })?;
                continue;
            };
            let mut file = open_same(path, *identity).map_err(|error| unreadable(path, error))?;
            send(if *is_executable {
                FromHost::InputProgram(name)
            } else {
                FromHost::InputFile(name)
            })?;
            while let length @ 1.. =
                file.read(&mut buffer).map_err(|error| unreadable(path, error))?
            {
                room = room
                    .checked_sub(length as u64)
                    .ok_or(RequestError::InputsTooLarge { limit: self.limit })?;
                send(FromHost::FileData(Bytes::from(&buffer[..length])))?;
            }
        }
        self.statuses.iter().cloned().try_for_each(send)
    }
}

/// Opens `path`, and fails unless it still has the device and inode in `identity`.
fn open_same(path: &Path, identity: (u64, u64)) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    if (metadata.dev(), metadata.ino()) != identity {
        return Err(io::Error::other("it was replaced during the call"));
    }
    Ok(file)
}

fn unreadable(path: &Path, error: io::Error) -> RequestError {
    RequestError::unusable_path("read the input", path, error)
}
