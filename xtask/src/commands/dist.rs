//! `dist` makes a tarball of the host's programs, and a container image of the runtime.

use std::fs;
use std::path::PathBuf;

use ampoule_base::Digest;
use ampoule_base::files::{failed_to, write_atomically};
use ampoule_base::text::printable_path;
use anyhow::Result;

use crate::cache::Cache;
use crate::image::architecture::BUILD_MACHINE;
use crate::steps::tree::read_output;
use crate::{checkout, dist, printer};

#[derive(clap::Args)]
pub struct Options {
    /// Write the files here
    #[arg(long, value_name = "DIR", default_value = "dist")]
    out: PathBuf,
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
    let architecture = BUILD_MACHINE;
    let save = |extension: &str, bytes: &[u8]| {
        let path = options.out.join(format!("{}.{extension}", dist::name(architecture)));
        write_atomically(&path, bytes)?;
        printer::result(format_args!("{}  {}", Digest::of(bytes).hex(), printable_path(path)));
        anyhow::Ok(())
    };
    let runtime = match &options.runtime {
        Some(path) => fs::read(path).map_err(|error| failed_to("read", path, &error))?,
        None => {
            let programs = dist::compile(&root, &cache, architecture)?;
            save("tar.xz", &dist::tarball(&root, &programs, architecture)?)?;
            read_output(&programs, "bin/ampoule")?
        }
    };
    let (layout, digest) = dist::container::pack(&root, &cache, runtime, architecture)?;
    save("oci.tar", &layout)?;
    printer::status("Packed", format_args!("the container image {digest}"));
    Ok(())
}
