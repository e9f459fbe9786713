//! The host files that a call is given, and no others.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use ampoule_attestations::Size;
use ampoule_attestations::files::failed_to;
use ampoule_attestations::manifest::Limits;
use ampoule_attestations::text::printable_path;
use ampoule_protocol::{Bytes, MAX_CHUNK, ToGuest};

use crate::jail::SharedFolder;
use crate::{RunError, limits};

/// A host file or folder, and where under `/input` it appears.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Input {
    pub name: PathBuf,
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
}

enum Entry {
    Folder,
    /// By its position among the call's shares.
    Share(usize),
    /// The identity guards against a link being swapped in between the walk and the read.
    File {
        path: PathBuf,
        identity: (u64, u64),
    },
}

/// Every entry under `/input`, parents first.
pub(super) struct InputTree {
    entries: BTreeMap<PathBuf, Entry>,
    limit: Size,
    /// What the guest's tmpfs will spend on the entries so far.
    cost: u64,
}

impl InputTree {
    pub fn collect(inputs: &[Input], shares: &[Input], limits: &Limits) -> Result<Self, RunError> {
        // The files live in the guest's memory, and the tool needs some too.
        let limit = limits.input.min(Size::new(limits.memory.bytes() / 2));
        let mut tree = Self { entries: BTreeMap::new(), limit, cost: 0 };
        let shares = shares.iter().enumerate().map(|(index, share)| (share, Some(index)));
        for (Input { name, path }, share) in inputs.iter().map(|input| (input, None)).chain(shares)
        {
            let name: PathBuf = name.components().filter(|it| *it != Component::CurDir).collect();
            let is_plain = |component| matches!(component, Component::Normal(_));
            if name.as_os_str().is_empty() || !name.components().all(is_plain) {
                return Err(RunError::Request(format!(
                    "`{}` cannot name an input; write NAME=PATH, with a relative NAME and no `..`",
                    printable_path(name)
                )));
            }
            for parent in name.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty()) {
                tree.insert(parent.to_owned(), Entry::Folder)?;
            }
            if let Some(index) = share {
                tree.insert(name, Entry::Share(index))?;
                continue;
            }
            // A link that the caller names is followed, and a pipe is read, as any program would.
            let metadata = fs::metadata(path).map_err(|error| unreadable(path, &error))?;
            tree.add(name, path, &metadata)?;
        }
        Ok(tree)
    }

    fn add(&mut self, name: PathBuf, path: &Path, metadata: &Metadata) -> Result<(), RunError> {
        if !metadata.is_dir() {
            self.cost = self.cost.saturating_add(metadata.len());
            if self.cost > self.limit.bytes() {
                return Err(self.too_large());
            }
            let identity = (metadata.dev(), metadata.ino());
            return self.insert(name, Entry::File { path: path.to_owned(), identity });
        }
        self.insert(name.clone(), Entry::Folder)?;
        // Listed through its descriptor, in case the path has become a link since it was examined.
        let folder = open_same(path, (metadata.dev(), metadata.ino()))
            .map_err(|error| unreadable(path, &error))?;
        let entries = fs::read_dir(format!("/proc/self/fd/{}", folder.as_raw_fd()));
        for entry in entries.map_err(|error| unreadable(path, &error))? {
            let entry = entry.map_err(|error| unreadable(path, &error))?;
            let child = path.join(entry.file_name());
            let metadata = entry.metadata().map_err(|error| unreadable(&child, &error))?;
            if !metadata.is_dir() && !metadata.is_file() {
                return Err(RunError::Request(format!(
                    "{} is a link or a special file, which could lead outside the folder\n  \
                     hint: remove it, or pass the files that you need one by one",
                    printable_path(child)
                )));
            }
            self.add(name.join(entry.file_name()), &child, &metadata)?;
        }
        Ok(())
    }

    fn insert(&mut self, name: PathBuf, entry: Entry) -> Result<(), RunError> {
        let problem = match (self.entries.get(&name), &entry) {
            (Some(Entry::Folder), Entry::Folder) => return Ok(()),
            (Some(_), _) => "is the name of two inputs; give one another with NAME=PATH".into(),
            _ if !super::outputs::is_within_path_limits(&name) => format!(
                "is over the limits on a path: {} folders deep, {} bytes",
                limits::PATH_DEPTH,
                limits::PATH_BYTES
            ),
            _ if self.entries.len() == limits::INPUT_ENTRIES => {
                format!("is over the limit of {} input files and folders", limits::INPUT_ENTRIES)
            }
            _ => {
                self.entries.insert(name, entry);
                return Ok(());
            }
        };
        Err(RunError::Request(format!("{} {problem}", printable_path(name))))
    }

    /// Turns the tree into frames. Bytes are counted again, since files grow and pipes have no size.
    pub fn send<E: From<RunError>>(
        &self,
        mut send: impl FnMut(ToGuest) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut room = self.limit.bytes();
        let mut buffer = vec![0; MAX_CHUNK];
        for (name, entry) in &self.entries {
            let name = Bytes::from(name.as_os_str().as_bytes());
            let Entry::File { path, identity } = entry else {
                send(match entry {
                    Entry::Share(index) => {
                        ToGuest::Share { tag: SharedFolder::tag(*index), path: name }
                    }
                    _ => ToGuest::InputDirectory(name),
                })?;
                continue;
            };
            let mut file = open_same(path, *identity).map_err(|error| unreadable(path, &error))?;
            send(ToGuest::InputFile(name))?;
            while let length @ 1.. =
                file.read(&mut buffer).map_err(|error| unreadable(path, &error))?
            {
                room = room.checked_sub(length as u64).ok_or_else(|| self.too_large())?;
                send(ToGuest::FileData(Bytes::from(&buffer[..length])))?;
            }
        }
        Ok(())
    }

    fn too_large(&self) -> RunError {
        RunError::Request(format!(
            "the input files are over this call's limit of {}\n  \
             hint: stdin is streamed, and has no such limit",
            self.limit
        ))
    }
}

fn open_same(path: &Path, identity: (u64, u64)) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    if (metadata.dev(), metadata.ino()) != identity {
        return Err(io::Error::other("it was replaced during the call"));
    }
    Ok(file)
}

fn unreadable(path: &Path, error: &io::Error) -> RunError {
    RunError::Request(failed_to("read the input", path, error).to_string())
}
