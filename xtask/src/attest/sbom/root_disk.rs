//! Lists a root disk's packages that are not Debian's own, and says what it lacks or cannot name.

use ampoule_admission::statement::sbom::Component;
use ampoule_base::text::{excerpt, list};
use anyhow::Result;
use packageurl::PackageUrl;

use super::component::{hashes, with_property, with_purl};
use crate::root_disk::{Found, FoundPackage};

/// The most paths that the SBOM names for one reason. A statement must fit in a bundle.
const PATHS_NAMED: usize = 200;

/// Returns a component for each package, and one for each program that belongs to none.
pub fn components(found: &Found) -> Result<Vec<Component>> {
    let package = |FoundPackage { purl, digest, license, .. }: &FoundPackage| {
        let purl: PackageUrl<'_> = purl.parse()?;
        let mut component = with_purl(&purl, *digest, license.as_deref());
        // An npm package or a Go module is known by its whole name.
        if let ("npm" | "golang", Some(namespace)) = (purl.ty(), purl.namespace()) {
            component.name = format!("{namespace}/{}", purl.name());
        }
        Ok(with_property(component, "ampoule:origin", "prebuilt"))
    };
    let unidentified = |name: String, hashes| {
        let component = Component {
            kind: "file".into(),
            reference: name.clone(),
            name,
            hashes,
            ..Component::default()
        };
        with_property(component, "ampoule:origin", "unidentified")
    };
    let mut components = found.packages.iter().map(package).collect::<Result<Vec<_>>>()?;
    let named = found.unidentified.iter().take(PATHS_NAMED);
    components.extend(named.map(|(path, digest)| unidentified(excerpt(path), hashes(*digest))));
    if let more @ 1.. = found.unidentified.len().saturating_sub(PATHS_NAMED) {
        components.push(unidentified(format!("{more} more programs"), Vec::new()));
    }
    Ok(components)
}

/// Adds a property to the image's own component for each reason that files were left out.
pub fn with_left_out(image: Component, found: &Found) -> Component {
    found.left_out.iter().fold(image, |image, (reason, paths)| {
        let more = paths
            .len()
            .checked_sub(PATHS_NAMED)
            .filter(|more| *more > 0)
            .map(|more| format!("and {more} more"));
        let paths = list(paths.iter().take(PATHS_NAMED).chain(&more));
        with_property(image, "ampoule:left-out", &format!("{reason}: {paths}"))
    })
}
