//! Packs images. The bytes decide the measurement, so a golden test pins them.

use std::io;
use std::io::Write;

use crate::limits;

const LEVEL: i32 = 19;
/// The version of zstd and the compression level. With the input, they decide what [`compress`]
/// returns.
pub const COMPRESSOR: (u32, u32, u32, i32) = (
    zstd::zstd_safe::VERSION_MAJOR,
    zstd::zstd_safe::VERSION_MINOR,
    zstd::zstd_safe::VERSION_RELEASE,
    LEVEL,
);

/// Makes a tar of `members` in the order given, with no owner and no time.
pub fn tar<'a>(members: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, contents) in members {
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(tar::EntryType::Regular);
        header.set_mode(0o444);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        header.set_size(contents.len() as u64);
        archive.append_data(&mut header, name, contents)?;
    }
    archive.into_inner()
}

/// Returns the [`tar`] of `members`, cut where each one's contents start and end. An image is these
/// pieces, each through [`compress`], so that a reader can walk the headers and leave the contents
/// packed.
pub fn pieces(members: &[(&str, &[u8])]) -> io::Result<Vec<Vec<u8>>> {
    const BLOCK: usize = 512;
    let whole = tar(members.iter().copied())?;
    let lengths =
        members.iter().flat_map(|(_, bytes)| [BLOCK, bytes.len().next_multiple_of(BLOCK)]);
    let mut rest = &whole[..];
    let mut pieces: Vec<_> = lengths.filter_map(|length| rest.split_off(..length)).collect();
    pieces.push(rest);
    Ok(pieces.into_iter().map(<[u8]>::to_vec).collect())
}

/// Compresses `tar` as one zstd frame, which states its own size.
pub fn compress(tar: &[u8]) -> io::Result<Vec<u8>> {
    frame(tar, LEVEL)
}

/// Does what [`compress`] does, quickly, for a member that is compressed already.
pub fn compress_lightly(tar: &[u8]) -> io::Result<Vec<u8>> {
    frame(tar, 1)
}

fn frame(tar: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), level)?;
    encoder.window_log(limits::ZSTD_WINDOW_LOG)?;
    encoder.set_pledged_src_size(Some(tar.len() as u64))?;
    encoder.write_all(tar)?;
    encoder.finish()
}
