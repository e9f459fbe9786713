//! `vendor` saves the pinned inputs of builds, so that they can be repeated with no other network.

use std::ffi::OsString;

use ampoule_base::text::shell_word;
use ampoule_store::remote::{Place, Repository};
use anyhow::{Context, Result, ensure};

use crate::cache::Cache;
use crate::disk_usage::rounded;
use crate::pins::vendored;
use crate::recipe::{PlatformOptions, Recipe};
use crate::vendor::{Inputs, Saver};
use crate::{checkout, printer};

#[derive(clap::Args)]
pub struct Options {
    /// Tools in tool-recipes/, or paths of recipes [default: every stock tool]
    #[arg(value_name = "TOOL|RECIPE")]
    recipes: Vec<OsString>,
    #[command(flatten)]
    platforms: PlatformOptions,
    /// A folder, or a repository in an OCI registry such as registry.example.org/team/inputs
    #[arg(long, value_name = "FOLDER|ADDRESS")]
    to: Place,
    /// Also save what `dist` needs to compile the host's programs
    #[arg(long)]
    dist: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let place = &options.to;
    ensure!(
        place.to_string() == place.repository(),
        "inputs are saved under tags of their own; write `--to {}`",
        place.repository()
    );
    let root = checkout::root()?;
    let recipes = Recipe::find_all(&root, &options.recipes)?;
    let recipes = options.platforms.apply(&root, recipes)?.into_iter();
    let mut all =
        recipes.map(|recipe| Inputs::of_recipe(&root, recipe)).collect::<Result<Vec<_>>>()?;
    if options.dist {
        all.push(Inputs::of_dist(&checkout::real()?)?);
    }

    let cache = Cache::open(true)?;
    let repository = Repository::for_writing(place, false)?;
    let mut saver = Saver::new(&cache, &repository);
    for inputs in &all {
        let saved = saver.save(inputs);
        saved.with_context(|| format!("cannot save the inputs of {} in {place}", inputs.name))?;
    }
    let bytes = rounded(saver.sent().iter().map(|file| file.size).sum());
    printer::status(
        "Saved",
        format_args!(
            "{} files in {place}; {} were new ({bytes})",
            saver.saved(),
            saver.sent().len()
        ),
    );
    printer::note(format_args!(
        "\nTo build from them:\n  export {}={}",
        vendored::SETTING,
        match place {
            Place::Path(folder) => shell_word(std::path::absolute(folder)?),
            _ => place.to_string(),
        }
    ));
    Ok(())
}
