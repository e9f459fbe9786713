//! `dist` makes a tarball of the host's programs, and a static program and a container image of the
//! runtime. It leaves an unsigned statement beside each, for `sign-dist`.

use std::fs;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ampoule_admission::manifest::Platform;
use ampoule_admission::statement::Provenance;
use ampoule_base::files::{failed_to, write_atomically};
use ampoule_base::text::printable_path;
use ampoule_base::{Architecture, Digest};
use anyhow::{Result, ensure};

use crate::cache::Cache;
use crate::dist::Artifact;
use crate::dist::provenance::{STATEMENT_SUFFIX, statement};
use crate::forbidden_programs::is_for;
use crate::steps::tree::read_output;
use crate::{checkout, dist, printer};

#[derive(clap::Args)]
pub struct Options {
    /// Write the files here
    #[arg(long, value_name = "DIR", default_value = "dist")]
    out: PathBuf,
    /// linux/amd64, linux/arm64, or both with a comma between
    #[arg(long = "platform", value_name = "PLATFORM", default_value = "linux/amd64")]
    #[arg(value_delimiter = ',', value_parser = Platform::parse_architecture)]
    architectures: Vec<Architecture>,
    /// Compile nothing, and make only the container image, around this `ampoule`
    #[arg(long, value_name = "FILE")]
    runtime: Option<PathBuf>,
    /// Run every step again; only downloads are reused
    #[arg(long)]
    no_cache: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let root = checkout::real()?;
    let cache = Cache::open(!options.no_cache)?;
    fs::create_dir_all(&options.out).map_err(|error| failed_to("create", &options.out, &error))?;
    let mut wanted = Architecture::ALL.iter().filter(|known| options.architectures.contains(known));
    wanted.try_for_each(|&architecture| pack(options, &root, &cache, architecture))
}

/// Writes the files for one architecture.
fn pack(options: &Options, root: &Path, cache: &Cache, architecture: Architecture) -> Result<()> {
    let save = |artifact: Artifact, bytes: &[u8], provenance: &Provenance| {
        let name = artifact.file_name(architecture);
        let path = options.out.join(&name);
        let digest = Digest::of(bytes);
        write_atomically(&path, bytes)?;
        write_atomically(
            &options.out.join(format!("{name}{STATEMENT_SUFFIX}")),
            &statement(&name, digest, provenance).to_json(),
        )?;
        printer::result(format_args!("{}  {}", digest.hex(), printable_path(&path)));
        anyhow::Ok(path)
    };
    let (runtime, compiled) = match &options.runtime {
        Some(path) => (fs::read(path).map_err(|error| failed_to("read", path, &error))?, None),
        None => {
            let programs = dist::compile(root, cache, architecture)?;
            let tarball = dist::tarball(root, &programs.folder, architecture)?;
            save(Artifact::Tarball, &tarball, &programs.provenance)?;
            let path =
                save(Artifact::StaticRuntime, &programs.static_runtime, &programs.provenance)?;
            fs::set_permissions(&path, Permissions::from_mode(0o755))
                .map_err(|error| failed_to("write", &path, &error))?;
            (read_output(&programs.folder, "bin/ampoule")?, Some(programs.provenance))
        }
    };
    ensure!(
        is_for(&runtime, architecture),
        "the runtime is not a program for {architecture}; name its own with --platform"
    );
    let provenance = dist::container::describe(root, &runtime, compiled, architecture)?;
    let (layout, digest) = dist::container::pack(root, cache, runtime, architecture)?;
    save(Artifact::Container, &layout, &provenance)?;
    printer::status("Packed", format_args!("the container image {digest}"));
    Ok(())
}
