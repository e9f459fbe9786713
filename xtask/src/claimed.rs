//! Reads what an image's bundles claim, without verifying them. Nothing that is read here may be
//! repeated under a signature.

use ampoule_admission::Candidate;
use ampoule_admission::bundle::Bundle;
use ampoule_admission::candidate::BundleFile;
use ampoule_admission::statement::{Predicate, Statement};
use ampoule_base::Digest;

/// Returns what each of the image's bundles says about it.
pub fn in_bundles(image: &Candidate) -> Vec<Predicate> {
    image.bundles().iter().filter_map(|file| in_bundle(file, image.measurement())).collect()
}

/// Returns what a bundle says about the image with `measurement`.
pub fn in_bundle(file: &BundleFile, measurement: Digest) -> Option<Predicate> {
    let statement =
        Bundle::parse(file.contents.as_ref().ok()?).ok()?.unverified_statement().ok()?;
    in_statement(&statement, measurement)
}

/// Returns what a statement says about the image with `measurement`.
pub fn in_statement(statement: &Statement, measurement: Digest) -> Option<Predicate> {
    statement.subjects().find(|&subject| subject == measurement)?;
    Predicate::parse(statement.kind()?, &statement.predicate).ok()
}
