//! Reads a stranger's tar archive, within bounds on time and memory.

use std::cell::Cell;
use std::io::{self, Read};

use ampoule_admission::limits;
use ampoule_base::Size;
use ampoule_base::text::excerpt;
use anyhow::{Result, ensure};

/// The longest path in an archive or a root.
pub const MAX_PATH_BYTES: usize = 2048;
/// The most bytes in the headers of one member, which the tar crate holds in memory.
const MAX_HEADERS: Size = Size::mib(1);
/// The most bytes in an archive: a whole root's files, and their headers.
const MAX_ARCHIVE: Size = Size::new(limits::ROOT_CONTENTS.bytes() + (1 << 30));

/// One member of an archive, whose contents can be read.
pub type Member<'a, 'r> = tar::Entry<'a, &'r mut dyn Read>;

/// A reader that fails past the size of an archive, or past the room that it is given.
struct Bounded<'a, R> {
    inner: R,
    total: u64,
    room: &'a Cell<u64>,
}

/// Calls `visit` with each member of the uncompressed `archive`, and with its absolute path.
pub fn for_each_member(
    archive: impl Read,
    mut visit: impl FnMut(&str, &mut Member<'_, '_>) -> Result<()>,
) -> Result<()> {
    find_in_members(archive, |path, member| visit(path, member).map(|()| None::<()>)).map(drop)
}

/// Visits members as [`for_each_member`] does, until `visit` returns something.
pub fn find_in_members<T>(
    archive: impl Read,
    mut visit: impl FnMut(&str, &mut Member<'_, '_>) -> Result<Option<T>>,
) -> Result<Option<T>> {
    let room = Cell::new(MAX_HEADERS.bytes());
    let mut bounded = Bounded { inner: archive, total: 0, room: &room };
    let mut declared = 0_u64;
    for member in tar::Archive::new(&mut bounded as &mut dyn Read).entries()? {
        let mut member = member?;
        // The holes of a sparse file are in its size, and not in the archive.
        declared = declared.saturating_add(member.size());
        let limit = limits::ROOT_CONTENTS;
        ensure!(declared <= limit.bytes(), "its files are over a root's limit of {limit}");
        room.set(u64::MAX);
        let path = absolute(&String::from_utf8_lossy(&member.path_bytes()))?;
        if !path.is_empty()
            && !member.header().entry_type().is_pax_global_extensions()
            && let Some(found) = visit(&path, &mut member)?
        {
            return Ok(Some(found));
        }
        io::copy(&mut member, &mut io::sink())?;
        room.set(MAX_HEADERS.bytes());
    }
    Ok(None)
}

/// Returns an archive's name as an absolute path, which is empty for the root itself.
pub fn absolute(name: &str) -> Result<String> {
    ensure!(
        name.len() <= MAX_PATH_BYTES,
        "it holds `{}`, which is longer than {MAX_PATH_BYTES} bytes",
        excerpt(name)
    );
    let parts = name.split('/').filter(|part| !matches!(*part, "" | "."));
    ensure!(
        parts.clone().all(|part| part != ".."),
        "it holds `{}`, whose `..` could lead out of the root",
        excerpt(name)
    );
    Ok(parts.flat_map(|part| ["/", part]).collect())
}

impl<R: Read> Read for Bounded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.total += length as u64;
        if self.total > MAX_ARCHIVE.bytes() {
            return Err(io::Error::other(format!("it is over the limit of {MAX_ARCHIVE}")));
        }
        let Some(room) = self.room.get().checked_sub(length as u64) else {
            return Err(io::Error::other(format!("a member's headers are over {MAX_HEADERS}")));
        };
        self.room.set(room);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_endless_headers_and_a_huge_file_are_each_refused() {
        let error = |name: String, size| {
            let mut header = tar::Header::new_gnu();
            header.set_size(size);
            let mut archive = tar::Builder::new(Vec::new());
            archive.append_data(&mut header, name, io::empty()).unwrap();
            let archive = archive.into_inner().unwrap();
            format!("{:#}", for_each_member(&archive[..], |_, _| Ok(())).unwrap_err())
        };
        assert!(error("a/".repeat(2000), 0).contains("longer than 2048 bytes"));
        assert!(error("a/".repeat(1 << 20), 0).contains("headers are over 1MiB"));
        assert!(error("a".into(), 1 << 40).contains("over a root's limit of 4GiB"));
    }
}
