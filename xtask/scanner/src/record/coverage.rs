//! Which components a feed speaks for. Only of those does its silence mean anything.

use ampoule_admission::component::Package;

use crate::components::Component;

/// The name of each feed that a record is a part of, with what the record shows that feed to cover.
pub type FeedParts = Vec<(&'static str, Option<Coverage>)>;

/// Some components that a feed covers.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    Kernel,
    /// Every package in the registry that has this purl type.
    Registry(&'static str),
    /// Every package in the Debian release that has this number, or in all of them. That includes
    /// each upstream release which is known to correspond to a Debian package.
    Debian(Option<String>),
    /// One library or program, which a CVE record names.
    Package(Box<Package>),
}

impl Coverage {
    pub fn includes(&self, component: &Component<'_>) -> bool {
        let package = component.package;
        match self {
            Self::Kernel => component.is_kernel,
            Self::Registry(purl_type) => package.registry() == Some(purl_type),
            Self::Debian(release) => match package.debian_release().zip(release.as_deref()) {
                Some((own, covered)) => own == covered,
                None => package.is_debian() || package.debian_source().is_some(),
            },
            Self::Package(named) => **named == *package,
        }
    }
}
