//! `audit` checks a packed image against the checkout's requirements.

use std::ffi::OsString;

use ampoule_base::text::list;
use ampoule_store::{Home, ImageRef};
use anyhow::{Context, Result, ensure};

use crate::audit::{Requirements, require_pass};
use crate::{checkout, printer};

#[derive(clap::Args)]
pub struct Options {
    /// Image folders, or names in the store [default: every image in dist/]
    #[arg(value_name = "IMAGE")]
    images: Vec<ImageRef>,
    /// The recipe that says which files belong, if it is not in tool-recipes/
    #[arg(long)]
    recipe: Option<OsString>,
}

pub fn run(home: &Home, Options { mut images, recipe }: Options) -> Result<()> {
    if images.is_empty() {
        let folders =
            std::fs::read_dir("dist").into_iter().flatten().flatten().map(|entry| entry.path());
        images = folders
            .filter(|folder| folder.join(ampoule_admission::candidate::IMAGE_FILE).exists())
            .map(ImageRef::Folder)
            .collect();
        images.sort_by_key(ImageRef::to_string);
        ensure!(
            !images.is_empty(),
            "dist/ holds no image; name one, or run `cargo xtask build-image jq`"
        );
    }
    let root = checkout::root()?;
    for image in images {
        let candidate = home.read(&image)?.0;
        let (contents, recipe) = super::open_with_recipe(&root, &candidate, recipe.as_deref())?;
        let audit = Requirements::new(&root, &recipe)?.audit(&contents)?;
        require_pass(&audit).context(image.to_string())?;
        let programs =
            list(audit.files.iter().filter(|file| file.executable).map(|file| &file.path));
        printer::result(format_args!(
            "{image} passed {} rules: {} kernel options; {} files; programs {programs}",
            audit.rules.len(),
            audit.kernel_options,
            audit.files.len()
        ));
    }
    Ok(())
}
