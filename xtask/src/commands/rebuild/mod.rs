//! `rebuild` builds an image again from this checkout, and signs statements about it if the bytes
//! match. Those statements are this party's vote.

mod compare;
mod published;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ampoule_admission::ToolName;
use ampoule_admission::statement::Statement;
use ampoule_base::text::list;
use ampoule_store::remote::Place;
use ampoule_store::{Home, ImageRef};
use anyhow::{Result, ensure};

use crate::attest::Build;
use crate::cache::Cache;
use crate::signing::SignerOptions;
use crate::{checkout, image_folder, printer};

#[derive(clap::Args)]
#[command(mut_group("signer", |group| group.required(false)))]
pub struct Options {
    /// An image folder or a name in the store; or the address of a release or of one image, to
    /// which the votes are then pushed
    #[arg(value_name = "IMAGE|ADDRESS")]
    image: OsString,
    #[command(flatten)]
    signer: SignerOptions,
    /// An image's recipe, if it is not in tool-recipes/; for a release, may be repeated
    #[arg(long = "recipe", value_name = "RECIPE")]
    recipes: Vec<OsString>,
    /// Of a release, rebuild only this tool; may be repeated
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<ToolName>,
    /// Reuse the steps that this machine has built before, if nobody else can write its cache
    #[arg(long)]
    cached: bool,
    /// Sign nothing, and leave each matching image of an address in DIR/NAME/ for --built
    #[arg(long, value_name = "DIR", conflicts_with = "signer")]
    unsigned: Option<PathBuf>,
    /// With --unsigned: pass over the images that this keyless identity has voted for
    #[arg(long, value_name = "ID", requires = "unsigned")]
    voter: Option<String>,
    /// Run no recipe, and vote for the images that --unsigned left in DIR
    #[arg(long, value_name = "DIR", requires = "signer", conflicts_with_all = ["cached", "recipes"])]
    built: Option<PathBuf>,
    /// Do without TLS, as is the default for a registry on this machine
    #[arg(long)]
    plain_http: bool,
}

pub fn run(home: &Home, options: &Options) -> Result<()> {
    let path = Path::new(&options.image);
    match Place::from_os_str(&options.image) {
        _ if path.join("oci-layout").exists() => {
            published::run(home, &Place::Path(path.into()), options)
        }
        Ok(place @ Place::Registry(_)) if !path.exists() => published::run(home, &place, options),
        _ => rebuild_local(home, &ImageRef::from_os_str(&options.image)?, options),
    }
}

fn rebuild_local(home: &Home, image: &ImageRef, options: &Options) -> Result<()> {
    ensure!(
        options.unsigned.is_none()
            && options.built.is_none()
            && options.tools.is_empty()
            && options.recipes.len() < 2,
        "{image} is one image on this machine; --unsigned, --built, --tool and a second --recipe need an address"
    );
    let root = checkout::root()?;
    let theirs = home.read(image)?.0;
    let recipe = options.recipes.first().map(OsString::as_os_str);
    let (contents, recipe) = super::open_with_recipe(&root, &theirs, recipe)?;
    let build = Build::prepare(&root, recipe)?;
    let signer = options.signer.open(home)?;
    let statements =
        compare::rebuild(&Cache::open(options.cached)?, build, image, &theirs, &contents)?;
    image_folder::add_bundles(
        home,
        image,
        theirs.image(),
        &signer.sign_all(&statements, theirs.image())?,
    )?;
    printer::status(
        "Matched",
        format_args!(
            "{image}, and added statements ({}), signed with {signer}",
            list(statements.iter().filter_map(Statement::kind))
        ),
    );
    printer::result(theirs.measurement());
    Ok(())
}
