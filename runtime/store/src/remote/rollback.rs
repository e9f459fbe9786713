//! Decides whether a pulled image would take its tool backwards.

use std::cmp::Ordering;

use ampoule_admission::Attestation;
use ampoule_admission::component::Inventory;
use ampoule_admission::statement::Predicate;
use ampoule_admission::{SignedImage, VerifiedImage};
use jiff::Timestamp;

const KERNEL: &str = "linux";

/// Returns whether `new` may replace `old`, an image of the same tool.
///
/// Its kernel must never be older. With the same version and revision, no component may be older,
/// and either one is newer or the image was first built later.
pub(super) fn is_newer(new: &VerifiedImage, old: &SignedImage) -> bool {
    let tool = &new.manifest().tool;
    let old_tool = &old.contents.manifest.tool;
    let statements = new.attestations().iter().map(|attestation| &*attestation.predicate);
    let inventory = Inventory::new(tool, statements);
    let packages = inventory.compare_packages(&old.inventory);
    let has = |wanted| packages.iter().any(|(_, ordering)| *ordering == wanted);
    // Without its SBOM, an older kernel would go unnoticed.
    if (old.inventory.has_sbom() && !inventory.has_sbom())
        || packages.iter().any(|(package, ordering)| package.name() == KERNEL && ordering.is_lt())
    {
        return false;
    }
    match (&tool.version, tool.revision).cmp(&(&old_tool.version, old_tool.revision)) {
        Ordering::Less => false,
        Ordering::Greater => true,
        Ordering::Equal if has(Ordering::Less) => false,
        Ordering::Equal => {
            has(Ordering::Greater)
                || first_built(new.attestations()) > first_built(&old.attestations)
        }
    }
}

fn first_built(attestations: &[Attestation]) -> Option<Timestamp> {
    let finished = |attestation: &Attestation| match &*attestation.predicate {
        Predicate::Provenance(build) => build.run_details.metadata.finished_on,
        _ => None,
    };
    attestations.iter().filter_map(finished).min()
}
