//! `ampoule list --component`: which stored images hold something, revoked ones included.

use std::collections::BTreeSet;

use ampoule_admission::ComponentRange;
use ampoule_admission::component::{Finding, Inventory};
use ampoule_base::error::FAILED;
use ampoule_base::text;
use ampoule_store::{StoredImage, StoredInventory};
use anyhow::Result;
use serde_json::{Value, json};

use crate::host::Host;
use crate::printer;

/// The version of the JSON that `list` prints, with or without `--component`.
pub const LIST_FORMAT: u32 = 1;

/// Prints the stored images that hold a component in `ranges`. The exit status is a failure if some
/// image could not be searched, since the answer is then incomplete.
pub fn list(host: &Host, ranges: &[ComponentRange], as_json: bool) -> Result<u8> {
    let mut images = Vec::new();
    let mut inventories = Vec::new();
    let mut unsearched = Vec::new();
    for StoredInventory { image, inventory, .. } in host.home.inventories(&host.policy()?)? {
        let problem = match inventory {
            Ok(inventory) => {
                let problem = (!inventory.has_sbom()).then(|| "it has no trusted SBOM".to_owned());
                images.push(image.clone());
                inventories.push(inventory);
                problem
            }
            Err(error) => Some(error.to_string()),
        };
        if let Some(reason) = problem {
            printer::warning(format_args!(
                "cannot tell what {} holds: {reason}",
                image.reference()
            ));
            unsearched.push(
                json!({ "name": image.name, "measurement": image.measurement, "reason": reason }),
            );
        }
    }
    ranges
        .iter()
        .filter_map(|range| range.warning_if_unmatched(&inventories))
        .for_each(printer::warning);

    let holders = images
        .iter()
        .zip(&inventories)
        .map(|(image, inventory)| (image, findings(inventory, ranges)));
    let holders: Vec<_> = holders.filter(|(_, findings)| !findings.is_empty()).collect();
    if as_json {
        let images: Value =
            holders.iter().map(|(image, findings)| to_json(image, findings)).collect();
        printer::json(
            &json!({ "format": LIST_FORMAT, "images": images, "unsearched": unsearched }),
        )?;
    } else if holders.is_empty() {
        printer::note(format_args!(
            "no stored image is known to hold that{}",
            other_versions(&inventories, ranges)
        ));
    } else {
        printer::result(to_text(&holders))?;
    }
    Ok(if unsearched.is_empty() { 0 } else { FAILED })
}

/// Returns the end of a message that lists the versions which are stored of the named packages. A
/// mistyped bound is often still a version, so this lets the reader check the answer.
fn other_versions(inventories: &[Inventory], ranges: &[ComponentRange]) -> String {
    let packages = inventories.iter().flat_map(Inventory::packages);
    let named = packages.filter(|package| ranges.iter().any(|range| range.names(package)));
    let named: BTreeSet<_> = named.map(ToString::to_string).collect();
    if named.is_empty() {
        String::new()
    } else {
        format!("; outside the range: {}", text::list(named))
    }
}

/// Returns the packages that any of `ranges` covers or may cover, each once.
fn findings<'a>(inventory: &'a Inventory, ranges: &[ComponentRange]) -> Vec<Finding<'a>> {
    let mut findings: Vec<_> = ranges.iter().flat_map(|range| inventory.findings(range)).collect();
    // The tool is usually listed twice: as the image, and as a package inside it.
    findings.sort_by_key(|finding| {
        (finding.package.to_string(), finding.doubt, finding.package.is_image())
    });
    findings.dedup_by_key(|finding| finding.package.to_string());
    findings
}

fn to_json(image: &StoredImage, findings: &[Finding<'_>]) -> Value {
    let component = |Finding { package, doubt, .. }: &Finding<'_>| json!({ "name": package.name(), "version": package.version(), "purl": package.purl(), "doubt": doubt });
    let mut record = json!(image);
    record["components"] = findings.iter().map(component).collect();
    record
}

fn to_text(holders: &[(&StoredImage, Vec<Finding<'_>>)]) -> String {
    let describe = |(image, findings): &(&StoredImage, Vec<Finding<'_>>)| {
        let place = if image.current { "  (current)" } else { "" };
        let lines = findings.iter().map(|finding| match finding.doubt {
            None => format!("\n  holds {}", finding.package),
            Some(reason) => {
                format!("\n  holds {}, which may be in the range: {reason}", finding.package)
            }
        });
        let reference = image.reference();
        let version = &image.version;
        let revision = image.revision;
        format!("{reference}  {version} (revision {revision}){place}{}", lines.collect::<String>())
    };
    holders.iter().map(describe).collect::<Vec<_>>().join("\n")
}
