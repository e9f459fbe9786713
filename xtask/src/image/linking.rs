//! Finds the shared libraries that programs need, as the guest's dynamic loader will find them.
//!
//! The builder packs exactly these, and the audit works them out again from the packed files.

use std::collections::{BTreeMap, BTreeSet};

use ampoule_base::Architecture;
use ampoule_base::text::excerpt;
use anyhow::{Context, Result, bail};
use object::elf::FileHeader64;
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, elf};

use crate::recipe::GuestPath;

/// Returns the folders that glibc's loader searches when it has no cache, in order.
fn default_folders(architecture: Architecture) -> [String; 4] {
    let triple = architecture.multiarch_triple();
    [format!("/lib/{triple}"), format!("/usr/lib/{triple}"), "/lib".into(), "/usr/lib".into()]
}

/// Returns the contents, by path, of the loader and the libraries that `programs` need, without the
/// programs themselves. `read` gives `None` for a missing file.
pub fn libraries_of(
    programs: &BTreeSet<String>,
    architecture: Architecture,
    read: impl Fn(&str) -> Option<Vec<u8>>,
) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut found = BTreeMap::<String, Vec<u8>>::new();
    let mut unexamined: Vec<_> =
        programs.iter().filter_map(|path| Some((path.clone(), read(path)?))).collect();
    while let Some((path, contents)) = unexamined.pop() {
        let shown = excerpt(&path);
        let needs = Dependencies::of(&contents)
            .with_context(|| format!("{shown} is not a 64-bit ELF program"))?;
        for name in &needs.names {
            // The loader is among its own libraries' needs, under its file name.
            let is_loaded =
                |known: &String| known == name || known.rsplit('/').next() == Some(name);
            if programs.iter().chain(found.keys()).any(is_loaded) {
                continue;
            }
            let candidates = needs.candidates(name, &path, architecture).into_iter();
            let Some(library) =
                candidates.filter_map(|path| Some((path.clone(), read(&path)?))).next()
            else {
                bail!(
                    "{shown} needs {}, which is not there\n  hint: add its package to `build.debian`",
                    excerpt(name)
                );
            };
            found.insert(library.0.clone(), library.1.clone());
            unexamined.push(library);
        }
    }
    Ok(found)
}

/// Returns the names of the libraries that `program` links.
pub fn library_names(program: &[u8]) -> Vec<String> {
    Dependencies::of(program).unwrap_or_default().names
}

/// What an ELF file asks of the dynamic loader.
#[derive(Default)]
struct Dependencies {
    /// The names of the files that it needs, with the loader's first.
    names: Vec<String>,
    /// The folders in its `RUNPATH` or `RPATH`.
    own_folders: Vec<String>,
}

impl Dependencies {
    fn of(program: &[u8]) -> object::Result<Self> {
        let header = FileHeader64::<LE>::parse(program)?;
        let mut needs = Self::default();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        for segment in header.program_headers(LE, program)? {
            needs.names.extend(segment.interpreter(LE, program)?.map(text));
        }
        let sections = header.sections(LE, program)?;
        let Some((entries, names)) = sections.dynamic(LE, program)? else { return Ok(needs) };
        let names = sections.strings(LE, program, names)?;
        for entry in entries {
            match entry.d_tag(LE) {
                elf::DT_NEEDED => needs.names.push(text(entry.string(LE, names)?)),
                elf::DT_RUNPATH | elf::DT_RPATH => {
                    needs
                        .own_folders
                        .extend(text(entry.string(LE, names)?).split(':').map(Into::into));
                }
                _ => {}
            }
        }
        Ok(needs)
    }

    /// Returns the paths where the file at `user` would look for `name`. Only those that a recipe
    /// could have written itself are included.
    fn candidates(&self, name: &str, user: &str, architecture: Architecture) -> Vec<String> {
        let origin = user.rsplit_once('/').unwrap_or_default().0;
        let own = self.own_folders.iter().map(|folder| folder.replace("$ORIGIN", origin));
        let folders = own.chain(default_folders(architecture));
        let paths = folders.map(|folder| format!("{}/{name}", folder.trim_end_matches('/')));
        let paths = if name.contains('/') { vec![name.into()] } else { paths.collect() };
        paths
            .into_iter()
            .filter_map(|path| Some(GuestPath::try_from(without_dots(&path)).ok()?.to_string()))
            .collect()
    }
}

/// Removes `.` and `..` from `path`. An image has no links, so the text alone decides.
fn without_dots(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| *part != ".") {
        if part == ".." { _ = parts.pop() } else { parts.push(part) }
    }
    parts.join("/")
}
