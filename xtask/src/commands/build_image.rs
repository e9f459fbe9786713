//! `build-image` builds a recipe's image, audits it, tests it in a VM and signs it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use ampoule_base::Digest;
use ampoule_base::text::{printable_path, shell_word};
use ampoule_store::Home;
use anyhow::Result;

use crate::attest::Build;
use crate::cache::Cache;
use crate::image_folder::NamedFiles;
use crate::recipe::{PlatformOptions, Recipe};
use crate::signing::{KeyOption, Signer};
use crate::{checkout, image_folder, printer};

#[derive(clap::Args)]
pub struct Options {
    /// Tools in tool-recipes/, or paths of recipes
    #[arg(value_name = "TOOL|RECIPE", required_unless_present = "all")]
    pub recipes: Vec<OsString>,
    /// Build every stock tool
    #[arg(long, conflicts_with = "recipes")]
    pub all: bool,
    #[command(flatten)]
    pub platforms: PlatformOptions,
    #[command(flatten)]
    pub key: KeyOption,
    /// Leave the statements for `cargo xtask sign`
    #[arg(long, conflicts_with = "key")]
    pub unsigned: bool,
    /// Write the image to DIR/NAME/, or for arm64 to DIR/NAME.arm64/
    #[arg(long, value_name = "DIR", default_value = "dist")]
    pub out: PathBuf,
    /// Run every step again; only downloads are reused
    #[arg(long)]
    pub no_cache: bool,
}

pub fn run(home: &Home, options: &Options) -> Result<()> {
    let (folders, signer) = build(home, options)?;
    let [folder] = &folders[..] else { return Ok(()) };
    let folder = shell_word(folder);
    match signer {
        None => {
            printer::note(format_args!("\nTo sign it:\n  cargo xtask sign {folder} --key FILE"))
        }
        Some(Signer::Key { development: Some(public_key), .. }) => printer::note(format_args!(
            "\nNo host trusts the development key unasked. To run the image on this one:\n  \
             ampoule trust add {} --name development\n  ampoule add {folder}",
            shell_word(public_key)
        )),
        Some(_) => {}
    }
    Ok(())
}

/// Builds `tool` and signs it with the development key of `home`. Returns the image's folder, and
/// the public key's path.
pub fn for_development(home: &Home, tool: &OsStr, out: &Path) -> Result<(PathBuf, PathBuf)> {
    let recipes = vec![tool.into()];
    let key = KeyOption::default();
    let out = out.into();
    let platforms = PlatformOptions::default();
    let options =
        Options { recipes, all: false, platforms, key, unsigned: false, out, no_cache: false };
    match build(home, &options)? {
        (mut folders, Some(Signer::Key { development: Some(public_key), .. })) => {
            Ok((folders.remove(0), public_key))
        }
        _ => anyhow::bail!("the image was not signed with a development key"),
    }
}

/// Builds the images and prints their measurements. Returns their folders and who signed them.
fn build(home: &Home, options: &Options) -> Result<(Vec<PathBuf>, Option<Signer>)> {
    let root = checkout::root()?;
    let recipes = match &options.recipes[..] {
        [only] => vec![Recipe::find(&root, only)?],
        several => Recipe::find_all(&root, several)?,
    };
    let mut builds = Vec::new();
    for recipe in options.platforms.apply(&root, recipes)? {
        let folder = options.out.join(recipe.image_folder_name());
        let build = Build::prepare(&root, recipe)?;
        image_folder::check_destination(&folder)?;
        builds.push((folder, build));
    }
    let signer = (!options.unsigned).then(|| options.key.open(home)).transpose()?;
    let cache = Cache::open(!options.no_cache)?;
    let build_one = |(folder, build): (PathBuf, _)| {
        build_into(&folder, build, &cache, signer.as_ref()).map(|()| folder)
    };
    Ok((builds.into_iter().map(build_one).collect::<Result<_>>()?, signer))
}

fn build_into(folder: &Path, build: Build, cache: &Cache, signer: Option<&Signer>) -> Result<()> {
    let tool = build.plan.recipe.tool.clone();
    let image = build.plan.build(cache)?;
    let statements = build.attest(cache, &image)?;
    let files: NamedFiles = match signer {
        Some(signer) => signer.sign_all(&statements, &image)?,
        None => image_folder::statement_files(&statements),
    };
    image_folder::publish(folder, &image, &files, signer.is_some())?;

    printer::status(
        "Built",
        format_args!("{tool} in {}, {} bytes", printable_path(folder), image.len()),
    );
    if let Some(signer) = signer {
        printer::status("Signed", format_args!("with {signer}"));
    }
    printer::result(Digest::of(&image));
    Ok(())
}
