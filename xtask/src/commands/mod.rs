//! One module for each command.

pub mod audit;
pub mod bench;
pub mod build_image;
pub mod cache;
pub mod check;
pub mod demo;
pub mod dist;
pub mod learn;
pub mod lock;
pub mod new_recipe;
pub mod outdated;
pub mod publish;
pub mod rebuild;
pub mod revoke;
pub mod scan;
pub mod sign;
pub mod sign_dist;
pub mod test;
pub mod update;
pub mod vendor;

use std::ffi::OsStr;
use std::path::Path;

use ampoule_admission::Candidate;
use ampoule_admission::archive::{Contents, unpack_unverified};
use anyhow::{Context, Result, anyhow};

use crate::recipe::Recipe;

/// Opens an image that nobody has vouched for yet, and finds its recipe. The image only picks
/// among the checkout's own recipes: nothing that it names is ever fetched or run.
fn open_with_recipe(
    root: &Path,
    image: &Candidate,
    recipe: Option<&OsStr>,
) -> Result<(Contents, Recipe)> {
    let contents = open(image)?;
    let recipe = match recipe {
        Some(recipe) => Recipe::find(root, recipe)?,
        None => Recipe::find(root, contents.manifest.tool.name.as_str().as_ref())
            .context("name the image's recipe with --recipe")?,
    };
    let recipe = recipe.for_platform(root, contents.manifest.platform)?;
    Ok((contents, recipe))
}

fn open(image: &Candidate) -> Result<Contents> {
    unpack_unverified(image.image())
        .map_err(|fault| anyhow!("this is not an Ampoule image: {fault}"))
}
