//! Which bundles a stored image keeps.
//!
//! Anyone can make copies of a bundle that differ in their bytes, or bundles that nobody trusts.
//! Neither may push out another party's vote.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use ampoule_admission::bundle::Bundle;
use ampoule_admission::candidate::BUNDLE_SUFFIX;
use ampoule_admission::{Attestation, BundleFault, Candidate, Expected, limits};
use ampoule_base::{Digest, files};
use jiff::Timestamp;

use crate::{HostPolicy, folder};

/// The most bundles that are usually kept. It leaves room for `sign` and `rebuild` to add more.
const MAX_KEPT: usize = limits::BUNDLES_PER_IMAGE - 16;
/// The most untrusted bundles that are kept, in case a later policy trusts their signers.
const MAX_UNTRUSTED: usize = 12;

/// Adds `new`'s bundles to those in `folder`. Each file is named by its contents, so none
/// overwrites another.
pub(super) fn merge(folder: &Path, new: &Candidate, policy: &HostPolicy) -> io::Result<()> {
    let old = folder::read(folder).map_err(io::Error::other)?;
    let all = Candidate::new(new.image().to_vec(), [new.bundles(), old.bundles()].concat());
    let mut reports = policy.assess(&all, &Expected::default()).bundles;
    // The scans that the host keeps elsewhere come last, and replace none in this folder.
    reports.truncate(all.bundles().len());
    let attestations = reports.iter().flat_map(|report| &report.outcome);
    let now = Timestamp::now();

    let mut trusted = Vec::<(usize, &Attestation, _)>::new();
    let mut untrusted = Vec::new();
    let mut unread = Vec::new();
    for (bundle, report) in all.bundles().iter().zip(&reports) {
        match (&bundle.contents, &report.outcome) {
            (_, Ok(attestation)) if attestation.is_superseded(attestations.clone(), now) => {}
            (Ok(bytes), Ok(attestation)) => {
                let peers = trusted.iter().map(|(_, peer, _)| *peer);
                let peers: Vec<_> = peers
                    .filter(|peer| {
                        peer.credential == attestation.credential
                            && peer.predicate.kind() == attestation.predicate.kind()
                    })
                    .collect();
                let is_copy = |peer: &&Attestation| {
                    peer.statement == attestation.statement
                        && peer.timestamp >= attestation.timestamp
                };
                if !peers.iter().any(is_copy) {
                    trusted.push((peers.len(), attestation, bytes));
                }
            }
            (
                Ok(bytes),
                Err(
                    BundleFault::UntrustedKey(_)
                    | BundleFault::UntrustedIdentity(_)
                    | BundleFault::Sigstore(_),
                ),
            ) => {
                untrusted.retain(|copy| *copy != bytes);
                untrusted.push(bytes);
            }
            (
                Ok(bytes),
                Err(
                    BundleFault::PredicateType(_)
                    | BundleFault::MalformedPredicate { .. }
                    | BundleFault::PlainSignature,
                ),
            ) => unread.push(bytes),
            _ => {}
        }
    }
    // Each credential's first statement of each kind comes before anyone's second.
    trusted.sort_by_key(|(rank, ..)| *rank);
    // Of the untrusted, those already stored come first.
    let untrusted = untrusted.into_iter().rev().take(MAX_UNTRUSTED);
    let essential = trusted.iter().filter(|(rank, ..)| *rank == 0).count();
    let kept = trusted
        .iter()
        .map(|(.., bytes)| *bytes)
        .chain(of_other_kinds(unread, new.measurement(), policy))
        .chain(untrusted)
        .take(essential.clamp(MAX_KEPT, limits::BUNDLES_PER_IMAGE));

    let mut paths = Vec::new();
    for bytes in kept {
        let path = folder.join(Digest::of(bytes).hex() + BUNDLE_SUFFIX);
        files::write_atomically(&path, bytes)?;
        paths.push(path);
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if folder::is_bundle_name(&entry.file_name()) && !paths.contains(&entry.path()) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Returns those of `bundles` that a trusted party signed for this image. Admission has no use for
/// them, but another program or a later release may. Those already stored come first.
fn of_other_kinds<'a>(
    bundles: Vec<&'a Vec<u8>>,
    measurement: Digest,
    policy: &HostPolicy,
) -> impl Iterator<Item = &'a Vec<u8>> {
    let mut seen = BTreeSet::new();
    bundles.into_iter().rev().filter(move |bytes| {
        let Ok(bundle) = Bundle::parse(bytes) else { return false };
        let credential = policy.trusted_credential(&bundle, measurement);
        credential.is_some_and(|credential| {
            seen.insert((credential.to_string(), bundle.payload_digest()))
        })
    })
}
