//! Unpacks pinned packages. Nothing in them is run.

use std::fs;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use ampoule_base::{Architecture, Digest, Size, files};
use anyhow::{Context, Result, bail};
use rustix::fs::OFlags;

use crate::image::architecture::{host_rust_target, rust_target, rust_target_folder};
use crate::pins::Pin;
use crate::tar_members::{find_in_members, for_each_member};

/// The name of a file that has a line for each prebuilt file, with its digest and its package.
pub const OWNERS: &str = ".owners";

/// The links that the packages' scripts would have made.
const ALTERNATIVES: [(&str, &str); 2] = [("usr/bin/awk", "mawk"), ("usr/bin/cc", "gcc")];
/// The folders that are links into /usr since Debian 13. A package that few depend on would have
/// made those links.
pub const MERGED_FOLDERS: [&str; 4] = ["bin", "lib", "lib64", "sbin"];
const MAX_MEMBER: Size = Size::mib(16);
pub const UNUSED: [&str; 5] =
    ["usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man", "share"];

/// The format of a pinned package, which decides how it is unpacked.
#[derive(Debug, Clone, Copy)]
pub enum Packaging {
    Debian,
    /// Debian packages whose files go into an image, with a list of which brought what.
    Prebuilt,
    Conda,
    /// Crates, unpacked into a folder that cargo takes in place of a registry.
    Crates,
}

impl Packaging {
    /// Returns a number that is part of an unpacking step's key. Raise it when this file changes what
    /// is unpacked, and for conda when an architecture is added.
    pub fn revision(self) -> u32 {
        if matches!(self, Self::Conda) { 3 } else { 2 }
    }

    /// Unpacks the package in `file` into `out`. `reserve` is told the size of each member before it
    /// is written, and may refuse it.
    pub fn unpack(
        self,
        pin: &Pin,
        file: &Path,
        out: &Path,
        mut reserve: impl FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let mut owned = String::new();
        self.with_tar(file, |archive| {
            for_each_member(archive, |path, member| {
                let path = Path::new(&path[1..]);
                if UNUSED.iter().any(|unused| path.starts_with(unused)) {
                    return Ok(());
                }
                reserve(member.size())?;
                let path = out.join(member.path()?);
                let is_file = member.header().entry_type().is_file();
                if member.unpack_in(out)?
                    && is_file
                    && matches!(self, Self::Prebuilt)
                    && path.starts_with(out)
                {
                    owned += &format!("{} {}\n", Digest::of_reader(File::open(path)?)?, pin.name);
                }
                Ok(())
            })
        })?;
        if let Self::Prebuilt = self {
            // A package could have put a link here.
            let mut options = File::options();
            let options =
                options.append(true).create(true).custom_flags(OFlags::NOFOLLOW.bits() as i32);
            options.open(out.join(OWNERS))?.write_all(owned.as_bytes())?;
        }
        if let Self::Crates = self {
            let checksum = serde_json::json!({ "files": {}, "package": pin.digest.hex() });
            let folder = out.join(format!("{}-{}", pin.name, pin.version));
            anyhow::ensure!(folder.symlink_metadata()?.is_dir(), "it does not hold its own folder");
            let path = folder.join(".cargo-checksum.json");
            // The crate could have put a link here.
            let _ = fs::remove_file(&path);
            fs::write(path, checksum.to_string())?;
        }
        Ok(())
    }

    /// Adds the links and folders that are needed once every package is in `out`.
    pub fn finish(self, out: &Path) -> Result<()> {
        match self {
            Self::Debian if out.join("usr/bin/gcc").exists() => {
                ALTERNATIVES.iter().try_for_each(|(link, to)| symlink(to, out.join(link)))?
            }
            Self::Prebuilt => {
                for folder in MERGED_FOLDERS {
                    let link = out.join(folder);
                    let target = format!("usr/{folder}");
                    if link.symlink_metadata().is_err() && out.join(&target).is_dir() {
                        symlink(target, link)?;
                    }
                }
            }
            Self::Conda if out.join("bin/rustc").exists() => {
                // One toolchain serves every image, so it has a mount point for each target.
                for &architecture in Architecture::ALL {
                    for target in [rust_target(architecture), host_rust_target(architecture)] {
                        fs::create_dir_all(out.join(rust_target_folder(&target)))?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns the text of the first member whose path `is_wanted`.
    pub fn read_member(self, file: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<String> {
        Ok(String::from_utf8(self.read_member_bytes(file, is_wanted)?)?)
    }

    pub fn read_member_bytes(
        self,
        file: &Path,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Result<Vec<u8>> {
        self.with_tar(file, |archive| member(archive, is_wanted))
    }

    /// Calls `action` with the uncompressed tar archive that holds a package's files.
    pub fn with_tar<T>(
        self,
        file: &Path,
        action: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        let run = |tar: &mut dyn Read| action(&mut BufReader::with_capacity(1 << 20, tar));
        let file = BufReader::new(File::open(file)?);
        match self {
            Self::Crates => run(&mut flate2::bufread::GzDecoder::new(file)),
            Self::Conda => {
                let mut package = zip::ZipArchive::new(file)?;
                let is_payload = |index: &usize| {
                    package
                        .by_index_raw(*index)
                        .is_ok_and(|member| member.name_raw().starts_with(b"pkg-"))
                };
                let index = (0..8).find(is_payload).context("it has no pkg-*.tar.zst")?;
                run(&mut zstd::Decoder::new(package.by_index(index)?)?)
            }
            Self::Debian | Self::Prebuilt => with_part(file, "data.tar", run),
        }
    }
}

/// Returns a reader of a tar archive that may be compressed with gzip or zstd, as a container
/// image's layers and archives may. Not every format that holds one says which.
pub fn decompressed<'a>(mut archive: impl BufRead + 'a) -> Result<Box<dyn Read + 'a>> {
    Ok(match archive.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(archive)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(archive)?),
        _ => Box::new(archive),
    })
}

/// Returns one of the files that describe a Debian package, such as `control` or `postinst`.
pub fn control_file(package: &Path, name: &str) -> Result<String> {
    with_part(File::open(package)?, "control.tar", |tar| {
        Ok(String::from_utf8(member(tar, |path| path.ends_with(name))?)?)
    })
}

/// Decompresses one of the two tar archives in a Debian package.
fn with_part<T>(
    package: impl Read,
    name: &str,
    action: impl FnOnce(&mut dyn Read) -> Result<T>,
) -> Result<T> {
    let mut package = ar::Archive::new(package);
    while let Some(mut member) = package.next_entry().transpose()? {
        match member.header().identifier().strip_prefix(name.as_bytes()) {
            Some(b"") => return action(&mut member),
            Some(b".xz") => return action(&mut liblzma::read::XzDecoder::new(member)),
            Some(b".zst") => return action(&mut zstd::Decoder::new(member)?),
            Some(b".gz") => return action(&mut flate2::read::GzDecoder::new(member)),
            _ => {}
        }
    }
    bail!("it has no {name}.xz")
}

fn member(archive: impl Read, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<u8>> {
    let found = find_in_members(archive, |_, member| match is_wanted(&member.path()?) {
        true => Ok(Some(files::read_to_limit(member, MAX_MEMBER)?)),
        false => Ok(None),
    });
    found?.context("the package lacks a file that is needed")
}
