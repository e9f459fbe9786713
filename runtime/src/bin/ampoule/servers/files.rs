//! The files that a caller may name: those in the input root, and earlier calls' output.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use ampoule::attestations::files::failed_to;
use ampoule::attestations::text::{excerpt, printable_path};
use ampoule::{Input, RunError};
use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FileType, MemfdFlags, Mode, OFlags, ResolveFlags, fstat, memfd_create, openat2};
use rustix::io::Errno;

/// Each is a descriptor for as long as its call waits and runs. A folder counts once.
pub const MAX_NAMED: usize = 64;

pub struct Roots {
    pub input: Option<PathBuf>,
    pub output: Option<PathBuf>,
}

/// Inputs that are held open, so that no rename can make their names mean something else.
#[derive(Default)]
pub struct Opened(Vec<(PathBuf, OwnedFd)>);

impl Roots {
    pub fn new(input: Option<&Path>, output: Option<&Path>) -> Result<Self> {
        let real = |path: &Path| {
            let real = fs::read_dir(path).and_then(|_| path.canonicalize());
            real.map_err(|error| failed_to("use the folder", path, &error))
        };
        if let Some(folder) = output {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
            made.map_err(|error| failed_to("create", folder, &error))?;
        }
        Ok(Self { input: input.map(real).transpose()?, output: output.map(real).transpose()? })
    }

    /// Fails if a caller could name `secret`, or something in it.
    pub fn require_outside(&self, secret: &Path) -> Result<()> {
        let (Some(root), secret) = (&self.input, real_once_made(secret)?) else { return Ok(()) };
        ensure!(
            !secret.starts_with(root) && !root.starts_with(&secret),
            "--input-root {} overlaps {}, which callers must not read; choose another folder",
            printable_path(root),
            printable_path(&secret)
        );
        Ok(())
    }

    /// Fails if one caller could name the folder that holds every other's output.
    pub fn require_private_output(&self) -> Result<()> {
        let output = real_once_made(&self.output.clone().unwrap_or_else(std::env::temp_dir))?;
        ensure!(
            self.input.as_ref().is_none_or(|root| !output.starts_with(root)),
            "--input-root holds every call's output, in {}, which callers must not read; put --output-dir elsewhere",
            printable_path(&output)
        );
        Ok(())
    }

    pub fn open(&self, names: &[String], uploads: Vec<(String, Vec<u8>)>) -> Result<Opened> {
        ensure!(
            names.len() + uploads.len() <= MAX_NAMED,
            "a call takes at most {MAX_NAMED} files; name their folder"
        );
        let mut opened = Opened::default();
        for name in names {
            let file = plain(name).and_then(|path| Ok((path.clone(), self.open_one(&path)?)));
            opened
                .0
                .push(file.with_context(|| format!("cannot use the file `{}`", excerpt(name)))?);
        }
        for (name, contents) in uploads {
            let path =
                plain(&name).with_context(|| format!("cannot upload `{}`", excerpt(&name)))?;
            opened.0.push((path, in_memory(&contents).map_err(RunError::Io)?));
        }
        Ok(opened)
    }

    fn open_one(&self, path: &Path) -> Result<OwnedFd> {
        let root = match (&self.output, &self.input) {
            (Some(output), _) if is_an_output(path) => output,
            (_, Some(input)) => input,
            (Some(_), None) => {
                bail!("it is no earlier call's output, and this server has no --input-root")
            }
            (None, None) => bail!("this server has neither --input-root nor --output-dir"),
        };
        let (root, flags) =
            (File::open(root).map_err(RunError::Io)?, OFlags::PATH | OFlags::CLOEXEC);
        // The kernel follows the links, and lets none lead out.
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
        let file = match openat2(root, path, flags, Mode::empty(), resolve) {
            Err(Errno::XDEV) => bail!("it is a link that leads out of the folder"),
            Err(Errno::NOENT) => bail!("there is no such file"),
            Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => {
                bail!(RunError::Io(errno.into()))
            }
            opened => opened?,
        };
        let kind = FileType::from_raw_mode(fstat(&file)?.st_mode);
        ensure!(kind.is_file() || kind.is_dir(), "it is neither a file nor a folder");
        Ok(file)
    }
}

impl Opened {
    pub fn inputs(&self) -> Vec<Input> {
        let input = |(name, file): &(PathBuf, OwnedFd)| Input {
            name: name.clone(),
            path: path_of(file).into(),
        };
        self.0.iter().map(input).collect()
    }

    /// Puts the caller's names back into a message that has our descriptors'.
    pub fn in_callers_terms(&self, message: &str) -> String {
        let mut files: Vec<_> = self.0.iter().collect();
        // Or 1 would match the start of 12.
        files.sort_by_key(|(_, file)| -file.as_raw_fd());
        files.iter().fold(message.into(), |text, (name, file)| {
            text.replace(&path_of(file), &printable_path(name))
        })
    }
}

/// With every link resolved, even if its end does not exist yet.
fn real_once_made(path: &Path) -> io::Result<PathBuf> {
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

fn plain(name: &str) -> Result<PathBuf> {
    let path: PathBuf =
        Path::new(name).components().filter(|it| *it != Component::CurDir).collect();
    let leads_down = path.components().all(|it| matches!(it, Component::Normal(_)));
    ensure!(
        leads_down && path.file_name().is_some() && !name.contains('\0'),
        "give a relative name with no `..`, such as docs/a.pdf"
    );
    Ok(path)
}

fn is_an_output(path: &Path) -> bool {
    let id = path.iter().next().and_then(|first| first.to_str()?.strip_prefix("call-"));
    id.is_some_and(|id| id.len() == 16 && id.bytes().all(|it| it.is_ascii_hexdigit()))
}
