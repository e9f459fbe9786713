//! `rebuild` builds an image again from this checkout, and signs statements about it if the bytes
//! match.

use std::ffi::OsString;

use ampoule_admission::archive::unpack_unverified;
use ampoule_admission::statement::{KernelFiles, Predicate, Provenance, Statement};
use ampoule_base::Digest;
use ampoule_base::text::list;
use ampoule_store::{Home, ImageRef};
use anyhow::{Result, bail};

use crate::attest::Build;
use crate::cache::Cache;
use crate::signing::KeyOption;
use crate::{checkout, claimed, difference, image_folder, printer};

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
    let claims = claimed::in_bundles(&theirs);
    report_inputs(&claims, &build.provenance);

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
    report_kernel_files(&claims, &statements, theirs.measurement());
    image_folder::add_bundles(home, &options.image, &ours, &signer.sign_all(&statements, &ours)?)?;
    printer::status(
        "Matched",
        format_args!(
            "{}, and added statements ({}), signed with {signer}",
            options.image,
            list(statements.iter().filter_map(Statement::kind))
        ),
    );
    printer::result(theirs.measurement());
    Ok(())
}

/// Says whether the image's lists of the kernel's files are those of this build. They are
/// unverified, so a difference only warns; a scan believes only what every trusted list agrees on.
fn report_kernel_files(claims: &[Predicate], ours: &[Statement], measurement: Digest) {
    let lists = |predicate: &Predicate| match predicate {
        Predicate::KernelFiles(KernelFiles { compiled, not_compiled, .. }) => {
            Some((compiled.paths().ok(), not_compiled.paths().ok()))
        }
        _ => None,
    };
    let ours = ours.iter().filter_map(|statement| claimed::in_statement(statement, measurement));
    let ours = ours.filter_map(|predicate| lists(&predicate)).next();
    match claims.iter().filter_map(lists).map(|theirs| Some(theirs) == ours).min() {
        None => {}
        Some(true) => {
            printer::status("Compared", "this build compiled the kernel files that the image lists")
        }
        Some(false) => {
            printer::note("warning: the image lists other kernel files than this build compiled")
        }
    }
}

fn report_inputs(claims: &[Predicate], ours: &Provenance) {
    let differences = claims.iter().filter_map(|claim| match claim {
        Predicate::Provenance(theirs) => Some(difference::of_inputs(theirs, ours)),
        _ => None,
    });
    match differences.min_by_key(Vec::len) {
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
