//! `sign` signs an image as a step of its own, which runs no recipe.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ampoule_admission::statement::{Audit, Kind, Predicate, Statement};
use ampoule_admission::{Candidate, Expected, limits};
use ampoule_base::text::printable_path;
use ampoule_base::{Digest, files};
use ampoule_store::{AdmitError, Home, ImageRef};
use anyhow::{Context, Result, ensure};

use crate::audit::Requirements;
use crate::signing::SignerOptions;
use crate::{audit, checkout, image_folder, printer};

#[derive(clap::Args)]
pub struct Options {
    /// An unsigned image's folder, or a signed image that the policy admits
    image: ImageRef,
    #[command(flatten)]
    signer: SignerOptions,
    /// Sign only if this is the image's measurement
    #[arg(long, value_name = "sha256:…")]
    expect: Option<Digest>,
    /// Check a signed image against this policy, not $AMPOULE_HOME/policy.toml
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

pub fn run(home: &Home, options: &Options) -> Result<()> {
    let (candidate, expected) = home.read(&options.image)?;
    let folder = image_folder::locate(home, &options.image)?;
    let measurement = candidate.measurement();
    if let Some(wanted) = options.expect {
        ensure!(
            wanted == measurement,
            "refusing to sign {}\n  expected  {wanted}\n  measured  {measurement}",
            options.image
        );
    }
    // A folder with any bundle has been out in the world, so loose statements in it prove nothing.
    let is_fresh = candidate.bundles().is_empty() && matches!(options.image, ImageRef::Folder(_));
    let statements = match is_fresh {
        true => unsigned_statements(&folder, &candidate),
        false => verified_statements(home, &candidate, &expected, options.policy.as_deref()),
    };
    let statements = statements.with_context(|| format!("refusing to sign {}", options.image))?;

    let signer = options.signer.open(home)?;
    image_folder::add_bundles(
        home,
        &options.image,
        candidate.image(),
        &signer.sign_all(&statements, candidate.image())?,
    )?;
    for kind in statements.iter().filter_map(Statement::kind).filter(|_| is_fresh) {
        std::fs::remove_file(folder.join(image_folder::statement_name(kind)))?;
    }
    let what = if is_fresh { "a fresh build" } else { "a verified image" };
    printer::status("Signed", format_args!("{}, {what}, with {signer}", options.image));
    printer::result(measurement);
    Ok(())
}

/// Reads and checks the statements that `build-image --unsigned` left in `folder`.
pub fn unsigned_statements(folder: &Path, image: &Candidate) -> Result<Vec<Statement>> {
    let measurement = image.measurement();
    let read = |kind| {
        let path = folder.join(image_folder::statement_name(kind));
        let json = files::read_regular(&path, limits::BUNDLE).context(
            "it has neither bundles nor the statements that `build-image --unsigned` leaves",
        )?;
        let statement =
            Statement::from_json(&json).filter(|statement| statement.kind() == Some(kind));
        let statement = statement
            .with_context(|| format!("{} is not a {kind} statement", printable_path(&path)))?;
        let is_about_it = statement.subject.len() == 1 && statement.subjects().eq([measurement]);
        ensure!(is_about_it, "{} is about another image; build it again", printable_path(&path));
        if let Predicate::Audit(audit) = Predicate::parse(kind, &statement.predicate)? {
            check_audit(&audit, image)?;
        }
        Ok(statement)
    };
    // A WebAssembly image has no kernel, and the first release did not list a kernel's files.
    let is_expected = |kind: &Kind| {
        *kind != Kind::KernelFiles || folder.join(image_folder::statement_name(*kind)).exists()
    };
    Kind::OF_A_BUILD.iter().copied().filter(is_expected).map(read).collect()
}

/// Repeats the audit before it is signed, since the job that ran the recipe wrote it.
fn check_audit(claimed: &Audit, image: &Candidate) -> Result<()> {
    let contents = super::open(image)?;
    let audit =
        Requirements::for_files_in(&checkout::root()?, claimed, &contents)?.audit(&contents)?;
    audit::require_pass(&audit)?;
    ensure!(
        audit == *claimed,
        "its audit statement is not what this checkout's audit finds; build it again"
    );
    Ok(())
}

/// Admits the image, and returns at most one statement of each kind from those that the policy
/// counted. It returns no scan, since only the party that made one can vouch for it.
fn verified_statements(
    home: &Home,
    candidate: &Candidate,
    expected: &Expected,
    policy: Option<&Path>,
) -> Result<Vec<Statement>> {
    let policy = home.policy(policy)?;
    let image = policy.admit(candidate, expected).map_err(AdmitError::Refused)?;
    let choose = |kind| {
        let all: Vec<_> = image
            .attestations()
            .iter()
            .filter(|attestation| attestation.predicate.kind() == kind)
            .collect();
        let first = *all.first()?;
        // Repeating one party's SBOM or audit would lend it the quorum that it lacks.
        let parties: BTreeSet<_> = all.iter().map(|attestation| &attestation.signer).collect();
        let is_agreed = parties.len() >= image.quorum()
            && all.iter().all(|attestation| attestation.predicate == first.predicate);
        if kind != Kind::Provenance && !is_agreed {
            printer::note(format_args!(
                "warning: leaving the {kind} unsigned, since no quorum agrees on it"
            ));
            return None;
        }
        // A statement may name other subjects too, and only this image has been checked.
        let predicate = first.statement.predicate.clone();
        Some(Statement {
            predicate,
            ..Statement::about_image(image.measurement(), &first.predicate)
        })
    };
    Ok(Kind::OF_A_BUILD.iter().copied().filter_map(choose).collect())
}
