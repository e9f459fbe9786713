//! The warning for a range that names nothing. It has no part in admission.

use ampoule_base::text::{excerpt, suggestion};

use super::{ComponentRange, Inventory, Package, names};
use crate::Version;

impl ComponentRange {
    /// Returns a warning if the range names no package in `images`, at whatever version. It
    /// suggests a similar name, since the usual cause is a misspelling.
    pub fn warning_if_unmatched(&self, images: &[Inventory]) -> Option<String> {
        let packages = || images.iter().flat_map(Inventory::packages);
        if packages().any(|package| self.names(package)) {
            return None;
        }
        let name = self.selector.name();
        // The name itself is there, so the type, namespace, release or vendor beside it differs.
        let last_part = name.rsplit('/').next().unwrap_or(name);
        let namesakes = packages().filter(|package| package.names.contains(last_part));
        if let Some(purl) = namesakes.filter_map(Package::purl).next() {
            return Some(format!(
                "`{self}` matches nothing, although a stored image has {}; the name `{last_part}` alone would match it",
                excerpt(purl)
            ));
        }
        let mut known: Vec<_> = names::well_known().collect();
        for package in packages() {
            known.extend(package.names.iter().map(String::as_str));
        }
        let joined_version = name.match_indices('-').find_map(|(dash, _)| {
            let version = &name[dash + 1..];
            let name = &name[..dash];
            (known.contains(&name) && version.parse::<Version>().is_ok())
                .then(|| format!("; did you mean `{name} = {version}`?"))
        });
        let advice = match joined_version {
            _ if known.contains(&name) && self.text.eq_ignore_ascii_case(name) => String::new(),
            Some(advice) if !known.contains(&name) => advice,
            _ => suggestion(name, known),
        };
        Some(format!(
            "`{self}` matches nothing: no stored image has a component of that name{advice}"
        ))
    }
}
