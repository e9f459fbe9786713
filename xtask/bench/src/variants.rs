//! Makes the images that no recipe builds, by changing one that does and signing it again.

use std::fs::{self, File};
use std::io::{self, Cursor};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use ampoule_admission::archive::{Contents, MEMBERS, ROOT_MEMBER, unpack_unverified};
use ampoule_admission::bundle::Bundle;
use ampoule_admission::candidate::{BUNDLE_SUFFIX, IMAGE_FILE};
use ampoule_admission::sign::{SigningKey, compress_lightly, pieces};
use ampoule_admission::statement::{Resource, Statement};
use ampoule_admission::{initrd, root_disk};
use ampoule_base::Digest;
use anyhow::{Context, Result};
use backhand::{FilesystemReader, FilesystemWriter, NodeHeader};

use crate::jobs::{LARGE_IMAGE, noise};
use crate::setup::file_in;

pub fn contents_of(folder: &Path) -> Result<Contents> {
    Ok(unpack_unverified(&fs::read(folder.join(IMAGE_FILE))?)?)
}

/// Returns a file from the initrd of the image in `folder`.
pub fn file_from(folder: &Path, path: &str) -> Result<Vec<u8>> {
    let entries = initrd::entries(&contents_of(folder)?.initrd.to_vec()?)?;
    let found = entries.into_iter().find(|entry| entry.path == path);
    Ok(found.with_context(|| format!("the image has no {path}"))?.contents)
}

/// Writes the image in `small` to `out`, with a gigabyte more in its root.
pub fn with_large_root(small: &Path, out: &Path, key: &SigningKey) -> Result<()> {
    let mut contents = contents_of(small)?;
    contents.manifest.tool.name = LARGE_IMAGE.parse()?;
    let old = contents.root.as_ref().context("the image has no root disk")?.to_vec()?;
    let old = FilesystemReader::from_reader(Cursor::new(old))?;
    let mut files = FilesystemWriter::from_fs_reader(&old)?;
    files.set_emit_compression_options(false);
    files.push_file(
        Cursor::new(noise(1_000_000_000)),
        "/ballast",
        NodeHeader::new(0o444, 0, 0, 0),
    )?;
    let mut root = Cursor::new(Vec::new());
    files.write(&mut root)?;
    repack(small, &contents, &contents.initrd.to_vec()?, Some(root.get_ref()), out, key)
}

/// Writes the `released` jq image to `out`, with the `probe` in jq's place. The kernel and `tool_runner`
/// are then that release's, and the program that copies is the same as today's.
pub fn with_probe(released: &Path, probe: &Path, out: &Path, key: &SigningKey) -> Result<()> {
    let mut contents = contents_of(released)?;
    let needs = contents_of(probe)?.manifest.capabilities;
    let manifest = &mut contents.manifest;
    (manifest.capabilities.syscalls, manifest.capabilities.limits) = (needs.syscalls, needs.limits);
    let program = file_from(probe, "/bin/probe")?;
    let entries = initrd::entries(&contents.initrd.to_vec()?)?;
    let files = entries.iter().map(|entry| {
        let bytes = if entry.path == manifest.tool.program { &program } else { &entry.contents };
        (cpio::NewcBuilder::new(&entry.path[1..]).mode(entry.mode).nlink(1), Cursor::new(bytes))
    });
    let initrd = cpio::write_cpio(files, Vec::new())?;
    repack(released, &contents, &initrd, None, out, key)
}

/// Packs `contents` with another initrd and root, and signs the provenance of `original` for that.
fn repack(
    original: &Path,
    contents: &Contents,
    initrd: &[u8],
    root: Option<&[u8]>,
    out: &Path,
    key: &SigningKey,
) -> Result<()> {
    let manifest = contents.manifest.to_json();
    let kernel = contents.kernel.as_ref().context("the image has no kernel")?.to_vec()?;
    let config = contents.kernel_config.as_ref().context("the image has no kernel")?.to_vec()?;
    let members = MEMBERS.into_iter().zip([&manifest[..], &kernel, &config, initrd]);
    let members = Vec::from_iter(members.chain(root.map(|root| (ROOT_MEMBER, root))));
    let mut image = Vec::new();
    for piece in pieces(&members)? {
        image.extend(compress_lightly(&piece)?);
    }
    let provenance = Bundle::parse(&fs::read(file_in(original, "provenance.")?)?)?;
    let subject = vec![Resource::new(IMAGE_FILE, Digest::of(&image))];
    let bundle = key.sign(&Statement { subject, ..provenance.unverified_statement()? })?;
    fs::create_dir_all(out)?;
    fs::write(out.join(format!("provenance{BUNDLE_SUFFIX}")), bundle)?;
    Ok(fs::write(out.join(IMAGE_FILE), image)?)
}

/// Unpacks the root disk of the image in `folder` to `out`, so that its program can run with no sandbox.
pub fn unpack_root(folder: &Path, out: &Path) -> Result<()> {
    let disk = contents_of(folder)?.root.context("the image has no root disk")?.to_vec()?;
    Ok(root_disk::walk(&disk, |entry, modified, contents| {
        let path = out.join(&entry.path[1..]);
        if entry.kind().is_dir() {
            return fs::create_dir_all(path);
        }
        if entry.kind().is_symlink() {
            let target = io::read_to_string(contents)?;
            return symlink(
                target.strip_prefix('/').map_or(target.clone().into(), |rest| out.join(rest)),
                path,
            );
        }
        let mut file = File::create(path)?;
        io::copy(contents, &mut file)?;
        // Python's bytecode counts only while its source has the time that it had.
        file.set_modified(modified)?;
        file.set_permissions(PermissionsExt::from_mode(entry.mode))
    })?)
}
