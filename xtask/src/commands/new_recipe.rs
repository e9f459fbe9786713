//! `new-recipe` writes a recipe, a lock and a first case for a package, a script or a container
//! image.

use std::path::PathBuf;

use ampoule_admission::ToolName;
use ampoule_base::text::shell_word;
use anyhow::Result;
use clap::ArgGroup;

use crate::cache::Cache;
use crate::debian::STABLE;
use crate::new_recipe::{self, ServerOptions, Wanted};
use crate::recipe::DebianName;
use crate::{checkout, printer};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("source").required(true).multiple(true))]
pub struct Options {
    /// The tool's name
    name: ToolName,
    /// A Debian package; repeat it for more
    #[arg(long, value_name = "PACKAGE", group = "source", value_parser = debian_name)]
    debian: Vec<DebianName>,
    /// A Python requirement, or a requirements.txt, pyproject.toml, uv.lock or pylock.toml; repeat it for more
    #[arg(long, value_name = "REQUIREMENT|FILE", group = "source")]
    pypi: Vec<String>,
    /// An npm package, or a package.json, package-lock.json or yarn.lock; repeat it for more
    #[arg(long, value_name = "PACKAGE|FILE", group = "source")]
    npm: Vec<String>,
    /// A container image: a registry's reference, or the PATH[:TAG] of an OCI layout or a saved archive
    #[arg(long, value_name = "REFERENCE", group = "source", conflicts_with_all = ["debian", "pypi", "npm", "suite"])]
    oci: Option<String>,
    /// Your own script, which becomes the tool; it is copied beside the recipe
    #[arg(long, value_name = "FILE", group = "source")]
    script: Option<PathBuf>,
    /// The command to run, by name or path, if it is not the package's own; with --script, its interpreter
    #[arg(long, value_name = "COMMAND")]
    program: Option<String>,
    /// The Debian release, which is taken with its security updates
    #[arg(long, value_parser = debian_name, default_value = STABLE)]
    suite: DebianName,
    /// Write the recipe to DIR/NAME/ [default: tool-recipes]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    server: ServerOptions,
}

fn debian_name(text: &str) -> Result<DebianName, ampoule_base::InvalidValue> {
    text.to_owned().try_into()
}

pub fn run(
    Options { name, debian, pypi, npm, oci, script, program, suite, out, server }: Options,
) -> Result<()> {
    let root = checkout::root()?;
    let folder = out.clone().unwrap_or(root.join("tool-recipes")).join(name.as_str());
    let argument = if out.is_some() { shell_word(folder.join("")) } else { name.to_string() };
    let debian = debian.into_iter().map(|name| name.0).collect();
    let wanted = Wanted { name, suite: suite.0, debian, pypi, npm, oci, script, program, server };
    new_recipe::write(&Cache::open(true)?, &root, &wanted, &folder)?;
    printer::note(format_args!(
        "\nTo build and sign its image:\n  cargo xtask build-image {argument}"
    ));
    Ok(())
}
