//! The files that a caller may name: those in the input root, and earlier calls' output.

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use ampoule_base::text::printable_path;
use ampoule_engine::Input;
use rustix::fs::{FileType, MemfdFlags, Mode, OFlags, ResolveFlags, fstat, memfd_create, openat2};
use rustix::io::Errno;

use crate::ServerError;
use crate::failure::{Failure, FileFault};

/// The most files that one call may name or upload. Each is a descriptor for as long as its call
/// waits and runs. A folder counts once.
pub const MAX_NAMED_FILES: usize = 64;

/// The folders that hold the files which callers may name, with every link resolved.
pub struct FileRoots {
    pub input: Option<PathBuf>,
    pub output: Option<PathBuf>,
}

/// Inputs that are held open, so that no rename can make their names mean something else.
#[derive(Default)]
pub struct OpenInputs(Vec<(PathBuf, OwnedFd)>);

impl FileRoots {
    pub fn new(input: Option<&Path>, output: Option<&Path>) -> Result<Self, ServerError> {
        let real = |path: &Path| {
            let real = fs::read_dir(path).and_then(|_| path.canonicalize());
            real.map_err(|error| ServerError::at_path("use the folder", path, error))
        };
        if let Some(folder) = output {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
            made.map_err(|error| ServerError::at_path("create", folder, error))?;
        }
        Ok(Self { input: input.map(real).transpose()?, output: output.map(real).transpose()? })
    }

    /// Fails if a caller could name `secret`, or something in it.
    pub fn require_outside(&self, secret: &Path) -> Result<(), ServerError> {
        let secret = resolve_links(secret)?;
        let Some(root) = &self.input else { return Ok(()) };
        if secret.starts_with(root) || root.starts_with(&secret) {
            return Err(ServerError::ExposedSecret { input_root: root.clone(), secret });
        }
        Ok(())
    }

    /// Fails if one caller could name the folder that holds every other's output.
    pub fn require_private_output(&self) -> Result<(), ServerError> {
        let output = resolve_links(&self.output.clone().unwrap_or_else(std::env::temp_dir))?;
        if self.input.as_ref().is_some_and(|root| output.starts_with(root)) {
            return Err(ServerError::ExposedOutput { output });
        }
        Ok(())
    }

    pub fn open(
        &self,
        names: &[String],
        uploads: Vec<(String, Vec<u8>)>,
    ) -> Result<OpenInputs, Failure> {
        if names.len() + uploads.len() > MAX_NAMED_FILES {
            return Err(Failure::TooManyFiles { limit: MAX_NAMED_FILES });
        }
        let mut opened = OpenInputs::default();
        for name in names {
            let file =
                relative_path(name).and_then(|path| Ok((path.clone(), self.open_one(&path)?)));
            opened.0.push(file.map_err(|source| Failure::File { name: name.clone(), source })?);
        }
        for (name, contents) in uploads {
            let path = relative_path(&name).map_err(|source| Failure::Upload { name, source })?;
            opened.0.push((path, in_memory(&contents)?));
        }
        Ok(opened)
    }

    fn open_one(&self, path: &Path) -> Result<OwnedFd, FileFault> {
        let root = match (&self.output, &self.input) {
            (Some(output), _) if is_an_output(path) => output,
            (_, Some(input)) => input,
            (Some(_), None) => return Err(FileFault::NoInputRoot),
            (None, None) => return Err(FileFault::NoRoots),
        };
        let root = File::open(root).map_err(FileFault::Server)?;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        // The kernel follows the links, and lets none lead out.
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
        let file = match openat2(root, path, flags, Mode::empty(), resolve) {
            Err(Errno::XDEV) => return Err(FileFault::LeavesRoot),
            Err(Errno::NOENT) => return Err(FileFault::Missing),
            Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => {
                return Err(FileFault::Server(errno.into()));
            }
            opened => opened?,
        };
        let kind = FileType::from_raw_mode(fstat(&file)?.st_mode);
        if kind.is_file() || kind.is_dir() { Ok(file) } else { Err(FileFault::Special) }
    }
}

impl OpenInputs {
    pub fn inputs(&self) -> Vec<Input> {
        let input = |(name, file): &(PathBuf, OwnedFd)| Input {
            name: name.clone(),
            path: path_of(file).into(),
        };
        self.0.iter().map(input).collect()
    }

    /// Puts the caller's names for files back into a message that has the paths of their
    /// descriptors.
    pub fn restore_file_names(&self, message: &str) -> String {
        let mut files: Vec<_> = self.0.iter().collect();
        // The highest goes first, or descriptor 1 would match the start of 12.
        files.sort_by_key(|(_, file)| -file.as_raw_fd());
        files.iter().fold(message.into(), |text, (name, file)| {
            text.replace(&path_of(file), &printable_path(name))
        })
    }
}

/// Returns `path` with every link resolved, even if its end does not exist yet.
fn resolve_links(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let real = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    Ok(path.ancestors().find_map(real).unwrap_or(path.clone()))
}

fn path_of(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn in_memory(contents: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create("upload", MemfdFlags::CLOEXEC)?);
    file.write_all(contents).map(|()| file.into())
}

fn relative_path(name: &str) -> Result<PathBuf, FileFault> {
    let path: PathBuf =
        Path::new(name).components().filter(|component| *component != Component::CurDir).collect();
    let leads_down = path.components().all(|component| matches!(component, Component::Normal(_)));
    let is_usable = leads_down && path.file_name().is_some() && !name.contains('\0');
    is_usable.then_some(path).ok_or(FileFault::BadName)
}

fn is_an_output(path: &Path) -> bool {
    let id = path.iter().next().and_then(|first| first.to_str()?.strip_prefix("call-"));
    id.is_some_and(|id| id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
