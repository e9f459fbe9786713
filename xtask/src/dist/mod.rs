//! Packs the host's programs as a tarball and as a container image, and states their provenance.
//! All of it is reproducible.

mod artifact;
pub mod container;
mod layer;
mod programs;
pub mod provenance;

use std::io::Write;
use std::path::Path;

use ampoule_base::Architecture;
use anyhow::Result;

pub use self::artifact::Artifact;
use self::layer::Layer;
pub use self::programs::compile;
use crate::steps::tree::{Tree, list_output, read_output};

const DOCUMENTS: [&str; 5] = ["LICENSE-APACHE", "LICENSE-MIT", "README.md", "deploy", "docs"];

/// Returns a `.tar.xz` of the documents and of `programs`, the folder that [`compile`] made.
pub fn tarball(root: &Path, programs: &Path, architecture: Architecture) -> Result<Vec<u8>> {
    let name = artifact::release_name(architecture);
    let mut files = Layer::default();
    let mut add = |base: &Path, path: &str, mode| {
        read_output(base, path).map(|contents| files.add(&format!("{name}/{path}"), mode, contents))
    };
    for (folder, mode) in [("bin", 0o755), ("share", 0o644)] {
        list_output(programs, folder)?.iter().try_for_each(|path| add(programs, path, mode))?;
    }
    let documents =
        DOCUMENTS.iter().try_fold(Tree::default(), |tree, path| tree.with_path(root, path))?;
    documents.paths().try_for_each(|path| add(root, path, 0o644))?;
    let mut packed = liblzma::write::XzEncoder::new(Vec::new(), 6);
    packed.write_all(&files.to_tar()?)?;
    Ok(packed.finish()?)
}
