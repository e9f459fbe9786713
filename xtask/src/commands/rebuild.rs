//! `rebuild` builds an image again from this checkout, and signs statements about it if the bytes
//! match.

use std::ffi::OsString;

use ampoule_admission::Candidate;
use ampoule_admission::archive::unpack_unverified;
use ampoule_admission::bundle::Bundle;
use ampoule_admission::statement::{Predicate, Provenance};
use ampoule_base::Digest;
use ampoule_store::{Home, ImageRef};
use anyhow::{Result, bail};

use crate::attest::Build;
use crate::cache::Cache;
use crate::signing::KeyOption;
use crate::{checkout, difference, image_folder, printer};

#[derive(clap::Args)]
pub struct Options {
    /// An image folder, or a name in the store
    image: ImageRef,
    #[command(flatten)]
    key: KeyOption,
    /// The image's recipe, if it is not in tool-recipes/
    #[arg(long)]
    recipe: Option<OsString>,
}

pub fn run(home: &Home, options: &Options) -> Result<()> {
    let root = checkout::root()?;
    let theirs = home.read(&options.image)?.0;
    let (their_contents, recipe) =
        super::open_with_recipe(&root, &theirs, options.recipe.as_deref())?;
    let build = Build::prepare(&root, recipe)?;
    let signer = options.key.open(home)?;
    report_inputs(&claimed_provenance(&theirs), &build.provenance);

    let cache = Cache::open(false)?;
    let ours = build.plan.build(&cache)?;
    if ours != theirs.image() {
        bail!(
            "the rebuild does not match {}, so nothing was signed\n  image    {}\n  rebuild  {}{}",
            options.image,
            theirs.measurement(),
            Digest::of(&ours),
            difference::bullet_list(&difference::of_contents(
                &their_contents,
                &unpack_unverified(&ours)?
            )?),
        );
    }
    let statements = build.attest(&cache, &ours)?;
    image_folder::add_bundles(home, &options.image, &ours, &signer.sign_all(&statements, &ours)?)?;
    printer::status(
        "Matched",
        format_args!(
            "{}, and added provenance, an SBOM and an audit, signed with {signer}",
            options.image
        ),
    );
    printer::result(theirs.measurement());
    Ok(())
}

/// Returns the provenance in the image's bundles. It is unverified, and so is only ever compared
/// and printed.
fn claimed_provenance(image: &Candidate) -> Vec<Provenance> {
    let parse = |bytes: &Vec<u8>| {
        let statement = Bundle::parse(bytes).ok()?.unverified_statement().ok()?;
        statement.subjects().find(|&subject| subject == image.measurement())?;
        match Predicate::parse(statement.kind()?, &statement.predicate).ok()? {
            Predicate::Provenance(provenance) => Some(*provenance),
            _ => None,
        }
    };
    image.bundles().iter().flat_map(|bundle| &bundle.contents).filter_map(parse).collect()
}

fn report_inputs(claimed: &[Provenance], ours: &Provenance) {
    match claimed.iter().map(|theirs| difference::of_inputs(theirs, ours)).min_by_key(Vec::len) {
        None => printer::note("warning: the image has no provenance to compare this checkout with"),
        Some(differences) if differences.is_empty() => {
            printer::status("Compared", "this checkout has the inputs that the provenance lists");
        }
        Some(differences) => printer::note(format_args!(
            "warning: this checkout's inputs differ from the provenance's{}",
            difference::bullet_list(&differences)
        )),
    }
}
