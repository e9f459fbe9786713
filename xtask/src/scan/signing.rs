//! Signs a scan, unless it would lose what the signer's earlier scans of the image knew.

use std::borrow::Cow;
use std::collections::BTreeSet;

use ampoule_admission::bundle::{Bundle, Credential, SigstoreRoot};
use ampoule_admission::candidate::BundleFile;
use ampoule_admission::statement::{Kind, Predicate, Scan, Statement};
use ampoule_admission::{Candidate, limits};
use ampoule_base::text::{excerpt, short_list};
use ampoule_scanner::Report;
use ampoule_store::HostPolicy;
use anyhow::{Context, Result, bail, ensure};

use crate::signing::Signer;
use crate::{claimed, printer};

/// Signs the report's scan, and returns the bundle with its file name. A feed that has not changed
/// since the signer's last scan first gets its date from that scan.
pub fn sign(
    report: &mut Report<'_>,
    image: &Candidate,
    policy: &HostPolicy,
    signer: &Signer,
) -> Result<(String, Vec<u8>)> {
    ensure!(
        !report.scan.feeds.is_empty(),
        "no feed covers any of its components; add --advisories"
    );
    let sign = |scan: &Scan| {
        let statement = Statement::about_image(image.measurement(), &Predicate::Scan(scan.clone()));
        signer.sign_about_image(&statement, image.image())
    };
    // Only a certificate says who a keyless signer is, so the earlier scans are found afterwards.
    let mut bundle = sign(&report.scan)?;
    let earlier = own_scans(image, policy, signer, &bundle)?;
    let as_signed = report.scan.clone();
    earlier.iter().for_each(|scan| report.keep_dates_of(scan));
    for scan in earlier.iter().filter(|scan| !earlier.iter().any(|other| other.supersedes(scan))) {
        check_follows(&report.scan, scan)?;
    }
    if report.scan != as_signed {
        bundle = sign(&report.scan)?;
    }
    ensure!(
        bundle.len() as u64 <= limits::BUNDLE.bytes(),
        "its findings do not fit in a bundle of {}; update the image's components",
        limits::BUNDLE
    );
    Ok((signer.bundle_name(Kind::Scan), bundle))
}

/// Returns the scans of `image` that verify under the credential which signed `new_bundle`. Anyone
/// else's could give a feed so old a date that hosts would pass over the new scan.
fn own_scans(
    image: &Candidate,
    policy: &HostPolicy,
    signer: &Signer,
    new_bundle: &[u8],
) -> Result<Vec<Scan>> {
    let measurement = image.measurement();
    let identity: Option<Credential> =
        Bundle::parse(new_bundle).context("the new bundle is unusable")?.unverified_identity();
    let root = SigstoreRoot::default();
    let is_own = |bundle: Bundle| match signer.public_key() {
        Some(key) => bundle
            .verify(measurement, [key], &root)
            .is_ok_and(|signed| signed.credential == Credential::Key(key.fingerprint())),
        None => identity.is_some() && policy.trusted_credential(&bundle, measurement) == identity,
    };
    let own_scan = |file: &BundleFile| match claimed::in_bundle(file, measurement)? {
        Predicate::Scan(scan) if is_own(Bundle::parse(file.contents.as_ref().ok()?).ok()?) => {
            Some(scan)
        }
        _ => None,
    };
    let image = policy.with_kept_scans(image).unwrap_or(Cow::Borrowed(image));
    Ok(image.bundles().iter().filter_map(own_scan).collect())
}

/// Fails if hosts would pass over `new`, or if it lacks an open finding only because it lacks a
/// feed. It warns of what would otherwise surprise a host's operator.
fn check_follows(new: &Scan, earlier: &Scan) -> Result<()> {
    if let Some(feed) = earlier.feed_newer_than(new) {
        bail!(
            "your earlier scan used a newer feed, {feed}, and hosts do not go back; download the feeds again"
        );
    }
    let found: BTreeSet<_> = new.findings().map(|finding| finding.id).collect();
    let is_dropped = |name: &&String| new.feeds.iter().all(|feed| feed.name != **name);
    for finding in earlier.open_findings().filter(|finding| !found.contains(finding.id)) {
        if let Some(feed) = finding.component.feeds.iter().find(is_dropped) {
            bail!(
                "your earlier scan has {} open in {}, and this one lacks its feed {}; add that to --advisories",
                finding.id,
                finding.component,
                excerpt(feed)
            );
        }
    }
    let dropped = short_list(earlier.feeds.iter().filter(|feed| is_dropped(&&feed.name)));
    if !dropped.is_empty() {
        printer::note(format_args!("warning: your earlier scan also used {dropped}"));
    }

    let mut closed: BTreeSet<_> = earlier.findings().map(|finding| finding.id).collect();
    for finding in earlier.open_findings() {
        closed.remove(finding.id);
    }
    let reopened =
        short_list(new.open_findings().map(|finding| finding.id).filter(|id| closed.remove(id)));
    if !reopened.is_empty() {
        printer::note(format_args!(
            "warning: your earlier scan had closed {reopened}; if an answer did that, give --recipe"
        ));
    }
    Ok(())
}
