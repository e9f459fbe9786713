//! `scan` says which advisories apply to an image, and can sign the result.

use std::ffi::OsString;
use std::path::PathBuf;

use ampoule_admission::{Candidate, Expected};
use ampoule_store::{Home, HostPolicy, ImageRef};
use anyhow::{Context, Result};

use crate::recipe::Recipe;
use crate::scan::inputs::{ScanInputs, read_answers};
use crate::scan::signing;
use crate::signing::{Signer, SignerOptions};
use crate::{checkout, image_folder, printer};

#[derive(clap::Args)]
#[command(mut_group("signer", |group| group.required(false)))]
pub struct Options {
    /// An image folder, or a name in the store
    image: ImageRef,
    /// A folder of CVE JSON 5 or OSV records, at any depth; may be repeated
    #[arg(long, value_name = "DIR", required = true)]
    advisories: Vec<PathBuf>,
    /// Print an OpenVEX document
    #[arg(long)]
    json: bool,
    /// The recipe whose answers.toml applies, if it is not in tool-recipes/
    #[arg(long)]
    recipe: Option<OsString>,
    #[command(flatten)]
    signer: SignerOptions,
    /// Verify the image's statements with this policy, not $AMPOULE_HOME/policy.toml
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

pub fn run(home: &Home, options: &Options) -> Result<()> {
    let (candidate, expected) = home.read(&options.image)?;
    let signer = options.signer.is_given().then(|| options.signer.open(home)).transpose()?;
    let (inputs, policy) = read_inputs(home, options, &candidate, &expected, signer.as_ref())
        .with_context(|| format!("cannot scan {}", options.image))?;
    let recipe = options.recipe.as_ref().map(|recipe| Recipe::find(&checkout::root()?, recipe));
    let answers = read_answers(&inputs.tool, recipe.transpose()?.as_ref())?;
    let mut report = inputs.scan(&answers, &options.advisories)?;
    let bundle = signer
        .as_ref()
        .zip(policy.as_ref())
        .map(|(signer, policy)| signing::sign(&mut report, &candidate, policy, signer));

    let unscanned = report.unscanned_line().filter(|_| options.json);
    for warning in inputs.warnings.iter().chain(&report.warnings).chain(&unscanned) {
        printer::note(format_args!("warning: {warning}"));
    }
    if options.json {
        let document = report.to_openvex(&inputs.tool, candidate.measurement());
        printer::result(format_args!("{document:#}"));
    } else {
        printer::result(report.to_text());
    }

    let (Some(bundle), Some(signer), Some(policy)) = (bundle, signer, policy) else {
        return Ok(());
    };
    let image = &options.image;
    let bundle = bundle.with_context(|| format!("refusing to sign the scan of {image}"))?;
    image_folder::add_bundles(home, image, candidate.image(), &vec![bundle])?;
    // A host's callers may not write its home, so a scan in the store is kept for them now.
    if let ImageRef::Stored(..) = image {
        let _ = home.admit(image, &policy);
    }
    printer::status("Signed", format_args!("the scan of {image}, with {signer}"));
    Ok(())
}

/// Reads what the image says of itself, and returns that with the policy which verified it.
///
/// A scan that is signed rests only on verified statements. One that is only printed may rest on
/// any, so that an image can be looked at before it is trusted.
fn read_inputs(
    home: &Home,
    options: &Options,
    candidate: &Candidate,
    expected: &Expected,
    signer: Option<&Signer>,
) -> Result<(ScanInputs, Option<HostPolicy>)> {
    let own_key = signer.and_then(Signer::public_key);
    let policy = ScanInputs::policy(home, options.policy.as_deref(), own_key);
    let verified = policy
        .and_then(|policy| Ok((ScanInputs::verified(candidate, expected, &policy)?, Some(policy))));
    match verified {
        Err(cause) if signer.is_none() && options.policy.is_none() => {
            let folder = image_folder::locate(home, &options.image)?;
            Ok((ScanInputs::unverified(candidate, &folder, &cause)?, None))
        }
        verified => verified,
    }
}
