//! A VMM's executable, held open so that what was examined is what runs.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use ampoule_base::files::failed_to;
use ampoule_base::text::excerpt;
use ampoule_base::{Digest, Hasher};
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache};

use crate::JailError;

/// The folder in the jail that holds a program's sidecars.
pub const SIDECAR_FOLDER: &str = "/sidecars";
const LOADER_CACHE: &str = "/etc/ld.so.cache";

/// An executable to start in a jail. It is held open, so that the file that was examined is the one
/// that runs.
#[derive(Debug)]
pub struct Program {
    path: PathBuf,
    file: File,
    /// The files that it needs to start. Another thread finds them while the caller loads a
    /// snapshot.
    libraries: Arc<OnceLock<io::Result<Vec<PathBuf>>>>,
    pins: Option<BTreeSet<Digest>>,
    /// The programs that it starts in turn, by their names in the jail.
    sidecars: BTreeMap<OsString, Program>,
}

impl Program {
    /// Opens the executable at `path`. With `pins`, it is used only while its digest is one of
    /// them.
    pub fn open(path: &Path, pins: Option<BTreeSet<Digest>>) -> Result<Self, JailError> {
        let unusable = |source| JailError::Program { path: path.into(), source };
        let file = File::open(path).map_err(unusable)?;
        let program = Self {
            path: path.to_owned(),
            file,
            libraries: Arc::default(),
            pins,
            sidecars: BTreeMap::new(),
        };
        let Some(loader) = loader_of(&program.file).map_err(unusable)? else {
            program.libraries.get_or_init(|| Ok(Vec::new()));
            return Ok(program);
        };
        // The program names its loader, which is about to run outside the jail.
        program.check_pin()?;
        let found = program.libraries.clone();
        let path = program.path.clone();
        std::thread::Builder::new()
            .name("vmm-libraries".into())
            .spawn(move || _ = found.set(libraries(&loader, &path)))?;
        Ok(program)
    }

    /// Adds a program that this one starts. It is mounted in [`SIDECAR_FOLDER`] under its file name,
    /// and held to the same pins.
    pub fn with_sidecar(mut self, path: &Path) -> Result<Self, JailError> {
        let sidecar = Self::open(path, self.pins.clone())?;
        self.sidecars.insert(path.file_name().unwrap_or_default().into(), sidecar);
        Ok(self)
    }

    /// Lists the program's sidecars, each with its name in the jail, in the order of those names.
    pub fn sidecars(&self) -> impl Iterator<Item = (&OsStr, &Self)> {
        self.sidecars.iter().map(|(name, sidecar)| (name.as_os_str(), sidecar))
    }

    /// Returns the device and the inode of the open file.
    pub(crate) fn file_id(&self) -> io::Result<(u64, u64)> {
        self.file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
    }

    /// Returns the path at which the program was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads the open file afresh, and returns its digest.
    pub fn digest(&self) -> io::Result<Digest> {
        let mut hasher = Hasher::default();
        let mut buffer = vec![0; 256 << 10];
        let mut offset = 0;
        while let length @ 1.. = self.file.read_at(&mut buffer, offset)? {
            hasher.update(&buffer[..length]);
            offset += length as u64;
        }
        Ok(hasher.finish())
    }

    /// Returns whether this can still be used. It cannot once an upgrade has put another file at
    /// its path, or if its libraries were not found.
    pub fn is_current(&self) -> bool {
        let at_path = self.path.metadata().map(|metadata| (metadata.dev(), metadata.ino()));
        at_path.ok() == self.file_id().ok()
            && self.libraries.get().is_none_or(Result::is_ok)
            && self.sidecars.values().all(Self::is_current)
    }

    /// Returns text that changes whenever the file does, and is far cheaper than its digest. Only
    /// the kernel sets the change time that it includes.
    pub fn identity(&self) -> io::Result<String> {
        let metadata = self.file.metadata()?;
        Ok(format!(
            "{:?}",
            (
                metadata.dev(),
                metadata.ino(),
                metadata.len(),
                metadata.ctime(),
                metadata.ctime_nsec()
            )
        ))
    }

    /// Fails if the program was opened with pins, and its digest or a sidecar's is not one of them.
    pub fn check_pin(&self) -> Result<(), JailError> {
        let Some(pins) = &self.pins else { return Ok(()) };
        match self.digest()? {
            digest if pins.contains(&digest) => self.check_sidecar_pins(),
            digest => Err(JailError::Unpinned { path: self.path.clone(), digest }),
        }
    }

    /// Does as [`Self::check_pin`] for the sidecars alone. They start later than the program, so
    /// whoever knows that they are running should check them again.
    pub fn check_sidecar_pins(&self) -> Result<(), JailError> {
        self.sidecars.values().try_for_each(Self::check_pin)
    }

    /// Returns the files that the program needs in order to start. A static one needs none.
    pub fn libraries(&self) -> io::Result<&[PathBuf]> {
        self.libraries.wait().as_deref().map_err(|error| failed_to("use", &self.path, error))
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Returns the dynamic loader that an ELF program names, or `None` if it is static.
fn loader_of(file: &File) -> io::Result<Option<PathBuf>> {
    let elf = &ReadCache::new(file);
    let find = || {
        let segments = FileHeader64::parse(elf)?.program_headers(LittleEndian, elf)?;
        segments
            .iter()
            .find_map(|segment| segment.interpreter(LittleEndian, elf).transpose())
            .transpose()
    };
    let loader =
        find().map_err(|_: object::Error| io::Error::other("it is not a 64-bit ELF program"))?;
    Ok(loader.map(|path| OsStr::from_bytes(path).into()))
}

/// Lists the files that `program` needs to start. The dynamic loader resolves them without running
/// the program.
fn libraries(loader: &Path, program: &Path) -> io::Result<Vec<PathBuf>> {
    let listing = Command::new(loader).arg("--list").arg(program).env_clear().output()?;
    if !listing.status.success() {
        return Err(io::Error::other(excerpt(listing.stderr.trim_ascii())));
    }
    // Lines read `name => /path (0x…)`.
    let text = String::from_utf8_lossy(&listing.stdout);
    let paths = text.lines().filter_map(|line| line.split_once(" => ")?.1.rsplit_once(" (0x"));
    let mut files: Vec<_> = paths.map(|(path, _)| PathBuf::from(path)).collect();
    files.push(loader.to_owned());
    files.extend(Some(PathBuf::from(LOADER_CACHE)).filter(|cache| cache.exists()));
    files.sort();
    files.dedup();
    Ok(files)
}
