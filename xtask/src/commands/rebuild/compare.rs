//! Builds an image again, and says how the result differs if it does.

use std::fmt::Display;

use ampoule_admission::Candidate;
use ampoule_admission::archive::{Contents, unpack_unverified};
use ampoule_admission::statement::{KernelFiles, Predicate, Provenance, Statement};
use ampoule_base::Digest;
use anyhow::{Result, bail};

use crate::attest::Build;
use crate::cache::Cache;
use crate::{claimed, difference, printer};

/// Runs `build`, and returns its statements if it gives the bytes of `theirs`.
pub fn rebuild(
    cache: &Cache,
    build: Build,
    label: impl Display,
    theirs: &Candidate,
    their_contents: &Contents,
) -> Result<Vec<Statement>> {
    let claims = claimed::in_bundles(theirs);
    report_inputs(&claims, &build.provenance);

    let ours = build.plan.build(cache)?;
    if ours != theirs.image() {
        bail!(
            "the rebuild does not match {label}, so nothing was signed\n  image    {}\n  rebuild  {}{}",
            theirs.measurement(),
            Digest::of(&ours),
            difference::bullet_list(&difference::of_contents(
                their_contents,
                &unpack_unverified(&ours)?
            )?),
        );
    }
    let statements = build.attest(cache, &ours)?;
    report_kernel_files(&claims, &statements, theirs.measurement());
    Ok(statements)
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
