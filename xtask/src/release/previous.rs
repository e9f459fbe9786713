//! Decides what the next release may build on. The registry has no say in that: what it offers must
//! be the publisher's own, of this very catalogue, and no older than what this machine last published.

use ampoule_admission::catalogue::{CatalogueFault, CatalogueName, Release};
use ampoule_store::remote::{Place, Repository};
use anyhow::{Context, Result, anyhow, bail, ensure};

use super::last_release::LastRelease;
use super::publisher::Publisher;

/// Returns the release at `tag`, if there is one. It must not be signed by a credential that `last`
/// revokes.
pub fn read(
    repository: &Repository,
    tag: &str,
    publisher: &Publisher,
    last: Option<&LastRelease>,
) -> Result<Option<Release>> {
    let revoked = last.map(|last| last.release.list.revoked.clone()).unwrap_or_default();
    let verify = |bundles| publisher.read_release(&bundles, &revoked);
    repository.read_release(tag)?.map(verify).transpose().map_err(|fault| {
        anyhow!(
            "refusing to build on the release that is there: {}\n  \
             hint: if you signed it with an earlier key, give --other-credentials; to disregard it, give --start-over",
            cause_of(&fault)
        )
    })
}

/// Returns the catalogue's name, which `previous` must have. `known` is the name that was asked for,
/// or else that this machine last published there.
pub fn name(
    place: &Place,
    known: Option<CatalogueName>,
    previous: Option<&Release>,
) -> Result<CatalogueName> {
    let found = previous.map(|release| &release.catalogue.name);
    let name = match (known, place, found) {
        (Some(name), ..) => name,
        // A folder is the publisher's own, and may have been renamed.
        (None, Place::Path(_), Some(name)) => name.clone(),
        (None, Place::Path(folder), None) => {
            let name =
                folder.canonicalize()?.file_name().unwrap_or_default().to_string_lossy().parse();
            name.context("name the catalogue with --name")?
        }
        (None, registry, _) => registry.to_string().parse()?,
    };
    if let Some(found) = found {
        ensure!(
            *found == name,
            "the catalogue there is {found}, and not {name}\n  \
             hint: if that is the one that you mean, say so with --name; hosts follow it by that name"
        );
    }
    Ok(name)
}

/// Fails unless `previous` is `last` or follows from it.
pub fn check_is_not_older(
    previous: Option<&Release>,
    LastRelease { release: last, .. }: &LastRelease,
) -> Result<()> {
    let cause = match previous.map(|release| last.check_successor(release)) {
        Some(Ok(())) => return Ok(()),
        Some(Err(CatalogueFault::Rollback { found, .. })) => {
            format!("the newest there now is {found}")
        }
        Some(Err(_)) => "the one there now does not follow from it".into(),
        None => "now there is none".into(),
    };
    let found = previous.map_or(0, |release| release.catalogue.serial);
    bail!(
        "this machine published release {} there, and {cause}\n  \
         hint: find out why; then publish again the tools that were lost, with --serial {}",
        last.serial,
        last.serial.max(found).saturating_add(1)
    )
}

/// Returns the fault without its hint, which is meant for a host.
pub fn cause_of(fault: &CatalogueFault) -> String {
    fault.to_string().lines().next().unwrap_or_default().into()
}
