//! Takes out of a tree what the audit would refuse, and what could not work in a guest.

use ampoule_base::text::decode_utf8;
use anyhow::Result;

use super::tree::{Kind, Tree};
use crate::forbidden_programs::{Linkage, is_forbidden_name, shell_or_debugger};
use crate::image::initrd::MOUNT_POINTS;

pub const SHELLS: &str = "shells and debuggers";
pub const SHELL_SCRIPTS: &str = "shell scripts";
/// The paths that gVisor and its back end need for themselves.
const FOR_GVISOR: [&str; 2] = ["/sys", "/.init"];
/// Linux reads no more than this of a script's first line.
const MAX_FIRST_LINE: u64 = 256;

/// Returns the words of a script's `#!` line, from the interpreter on. If the line goes through
/// `env`, the interpreter is a bare name.
pub fn interpreter(tree: &Tree, path: &str) -> Option<Vec<String>> {
    let start = tree.read_start(path, MAX_FIRST_LINE)?;
    let line = decode_utf8(start.split(|&byte| byte == b'\n').next()?)?;
    let mut words: Vec<_> = line.strip_prefix("#!")?.split_whitespace().map(String::from).collect();
    if words.first()?.ends_with("/env") {
        let is_for_env = |word: &&String| word.starts_with('-') || word.contains('=');
        words.drain(..=words[1..].iter().take_while(is_for_env).count());
    }
    Some(words).filter(|words| !words.is_empty())
}

/// Empties the mount points, which a guest covers anyway.
pub fn clear_mount_points(tree: &mut Tree) -> Result<()> {
    for path in MOUNT_POINTS.into_iter().chain(FOR_GVISOR) {
        if tree.below(path).any(|(_, entry)| entry.kind != Kind::Folder) {
            tree.leave_out("the contents of mount points", path);
        }
        tree.remove(path)?;
    }
    MOUNT_POINTS
        .into_iter()
        .chain([FOR_GVISOR[0]])
        .try_for_each(|path| tree.add_folder(path).map(drop))
}

/// Removes each forbidden file with the links to it, and gives every other file its final mode.
pub fn prune(tree: &mut Tree) -> Result<()> {
    let mut removed = Vec::new();
    let mut modes = Vec::new();
    for (path, entry) in tree.entries() {
        let Kind::File { mode, .. } = entry.kind else { continue };
        match judge(tree, path, mode) {
            Ok(is_executable) => {
                modes.push((path.to_owned(), if is_executable { 0o555 } else { 0o444 }))
            }
            Err(reason) => removed.push((path.to_owned(), reason)),
        }
    }
    let link_to_removed = |path: &str| {
        let target = tree.resolve(path).filter(|target| target != path)?;
        let index = removed.binary_search_by(|(path, _)| path.cmp(&target)).ok()?;
        Some((path.to_owned(), removed[index].1))
    };
    let links: Vec<_> = tree.entries().filter_map(|(path, _)| link_to_removed(path)).collect();

    modes.iter().for_each(|(path, mode)| tree.set_mode(path, *mode));
    removed.iter().chain(&links).try_for_each(|(path, reason)| {
        tree.leave_out(reason, path);
        tree.remove(path)
    })
}

/// Returns whether a file stays executable, or else why it must go.
fn judge(tree: &Tree, path: &str, mode: u32) -> Result<bool, &'static str> {
    if mode & 0o6000 != 0 {
        return Err("set-uid and set-gid files");
    }
    if tree.is_loadable(path) {
        let contents = tree.read(path).ok_or("files that cannot be read")?;
        if shell_or_debugger(path, &contents).is_some() {
            return Err(SHELLS);
        }
        return match Linkage::of(&contents) {
            Ok(Linkage { executable_stack: false, .. }) => Ok(true),
            _ => Err("programs that want an executable stack"),
        };
    }
    match interpreter(tree, path).filter(|_| mode & 0o111 != 0) {
        Some(words) if words[0].rsplit('/').next().is_some_and(is_forbidden_name) => {
            Err(SHELL_SCRIPTS)
        }
        words => Ok(words.is_some()),
    }
}
