//! What the host does to a tree, before the module runs and after.

use std::io;
use std::sync::Arc;

use ampoule_admission::initrd::Entry;
use ampoule_base::text::excerpt;
use wasip1::{ERRNO_EXIST, ERRNO_NOENT, Errno};

use super::contents::PAGE;
use super::{Area, Budget, Contents, Device, Id, Kind, Node, ROOT, Tree};
use crate::WasmError;

const AREAS: [(&str, Option<Area>); 4] =
    [("/dev", None), ("/input", None), ("/output", Some(Area::Output)), ("/tmp", Some(Area::Tmp))];
const DEVICES: [(&str, Device); 7] = [
    ("/dev/stdin", Device::Stdin),
    ("/dev/stdout", Device::Stdout),
    ("/dev/stderr", Device::Stderr),
    ("/dev/null", Device::Null),
    ("/dev/zero", Device::Zero),
    ("/dev/random", Device::Random),
    ("/dev/urandom", Device::Random),
];

impl Tree {
    /// Makes a tree of the image's files, read-only. It has no room for anything else until the
    /// limits are set.
    pub fn from_image(entries: Vec<Entry>) -> Result<Self, WasmError> {
        let root = Node {
            kind: Kind::folder(),
            modified: 0,
            parent: Some(ROOT),
            area: None,
            open: 0,
            is_incomplete: false,
        };
        let mut tree =
            Self { nodes: [(ROOT, root)].into(), next: ROOT + 1, budget: Budget::default() };
        let mut add = |path: &str, kind, area| {
            let misplaced = |error: Errno| WasmError::MisplacedFile {
                path: path.into(),
                reason: error.message(),
            };
            tree.add(path.as_bytes(), kind, area).map_err(misplaced)
        };
        for (path, area) in AREAS {
            add(path, Kind::folder(), area)?;
        }
        for (path, device) in DEVICES {
            add(path, Kind::Device(device), None)?;
        }
        for entry in entries {
            let is_covered =
                AREAS.iter().any(|(area, _)| std::path::Path::new(&entry.path).starts_with(area));
            match entry.kind() {
                _ if is_covered => continue,
                kind if kind.is_dir() => add(&entry.path, Kind::folder(), None)?,
                kind if kind.is_file() => {
                    add(&entry.path, Kind::File(Contents::from(&*entry.contents).into()), None)?
                }
                _ => return Err(WasmError::SpecialFile { path: entry.path }),
            };
        }
        Ok(tree)
    }

    pub fn limit_memory(&mut self, bytes: u64) {
        self.budget.memory_left = bytes;
    }

    pub fn limit(&mut self, area: Area, bytes: u64) {
        self.budget.areas[area as usize].limit = bytes;
    }

    pub fn is_full(&self, area: Area) -> bool {
        self.budget.areas[area as usize].is_full
    }

    pub fn add_input_folder(&mut self, path: &[u8]) -> io::Result<()> {
        self.add_input(path, Kind::folder()).map(drop)
    }

    pub fn add_input_file(&mut self, path: &[u8]) -> io::Result<Id> {
        // This pays for the unused part of the file's last page.
        self.budget.claim(PAGE as u64).map_err(io::Error::other)?;
        self.add_input(path, Kind::file())
    }

    pub fn append_input(&mut self, file: Id, data: &[u8]) -> io::Result<()> {
        self.budget.claim(data.len() as u64).map_err(io::Error::other)?;
        if let Ok(Node { kind: Kind::File(contents), .. }) = self.node_mut(file) {
            let end = contents.length() as usize;
            Arc::make_mut(contents).write(end, data);
        }
        Ok(())
    }

    /// Lists the files in `/output`. An incomplete file is listed with no contents, and so is a
    /// folder whose path is longer than `max_path_bytes`.
    pub fn outputs(&self, max_path_bytes: usize) -> Vec<(Vec<u8>, Option<&Contents>)> {
        let top =
            self.locate(ROOT, b"output").and_then(|location| location.found.ok_or(ERRNO_NOENT));
        let mut files = Vec::new();
        let mut folders = Vec::from_iter(top.map(|id| (Vec::new(), id)));
        while let Some((prefix, folder)) = folders.pop() {
            for (name, &id) in self.children(folder).into_iter().flatten() {
                let path = [&prefix[..], name].concat();
                match self.node(id) {
                    Ok(Node { kind: Kind::File(contents), is_incomplete, .. }) => {
                        files.push((path, (!is_incomplete).then_some(&**contents)))
                    }
                    _ if path.len() > max_path_bytes => files.push((path, None)),
                    _ => folders.push(([&path[..], b"/"].concat(), id)),
                }
            }
        }
        files
    }

    fn add_input(&mut self, path: &[u8], kind: Kind) -> io::Result<Id> {
        let added = self.add(&[b"/input/", path].concat(), kind, None);
        added.map_err(|error| io::Error::other(format!("{}: {}", excerpt(path), error.message())))
    }

    fn add(&mut self, path: &[u8], kind: Kind, area: Option<Area>) -> Result<Id, Errno> {
        match self.locate(ROOT, path)? {
            location if location.found.is_none() => self.insert(&location, kind, area),
            _ => Err(ERRNO_EXIST),
        }
    }
}
