//! Records which items of the cache each running builder uses, so that pruning leaves them alone.
//!
//! A builder appends each item to a list of its own before it looks for that item, and keeps the
//! list locked until it exits. Pruning holds the lock on the lists' folder, so none grows meanwhile.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ampoule_base::files::{failed_to, lock_folder};
use ampoule_base::lock;

const FOLDER: &str = "in-use";

/// This process's list. It is static, since a path from the cache may outlive the `Cache`.
static OWN_LIST: Mutex<Option<List>> = Mutex::new(None);

struct List {
    file: File,
    items: BTreeSet<PathBuf>,
}

/// The items that running builders use. None is added until this is dropped.
pub struct InUse {
    root: PathBuf,
    items: BTreeSet<PathBuf>,
    _lock: File,
}

/// Keeps `item`, a path in the cache at `root`, from being pruned until this process exits.
pub fn claim(root: &Path, item: &Path) -> io::Result<()> {
    let item = item.strip_prefix(root).unwrap_or(item);
    let folder = root.join(FOLDER);
    let mut own = lock(&OWN_LIST);
    if own.as_ref().is_some_and(|list| list.items.contains(item)) {
        return Ok(());
    }
    let _lock = lock_folder(&folder)?;
    let mut append = || {
        let list = match &mut *own {
            Some(list) => list,
            None => own.insert(List::create(&folder)?),
        };
        // The line starts with a break, in case a full disk cut the last one short.
        list.file.write_all(format!("\n{}", item.display()).as_bytes())?;
        list.items.insert(item.into());
        Ok(())
    };
    append().map_err(|error| failed_to("write in", &folder, &error))
}

impl List {
    fn create(folder: &Path) -> io::Result<Self> {
        read_lists(folder)?;
        let (file, _path) = tempfile::NamedTempFile::new_in(folder)?.keep()?;
        file.lock()?;
        Ok(Self { file, items: BTreeSet::new() })
    }
}

impl InUse {
    pub fn read(root: &Path) -> io::Result<Self> {
        let folder = root.join(FOLDER);
        let lock = lock_folder(&folder)?;
        let items = read_lists(&folder).map_err(|error| failed_to("read", &folder, &error))?;
        Ok(Self { root: root.into(), items, _lock: lock })
    }

    pub fn contains(&self, item: &Path) -> bool {
        item.strip_prefix(&self.root).is_ok_and(|item| self.items.contains(item))
    }
}

/// Returns the items in the lists of running builders, and removes the other lists.
fn read_lists(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let mut items = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let list = File::open(&path)?;
        match list.try_lock() {
            Ok(()) => fs::remove_file(path)?,
            Err(_) => items.extend(io::read_to_string(list)?.lines().map(PathBuf::from)),
        }
    }
    Ok(items)
}
