//! The pins of wheels, of npm packages and of a container image.

use std::sync::LazyLock;

use ampoule_base::Digest;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{Location, Pin};

/// One version of an npm package, and every place where the project needs it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NpmPin {
    pub name: String,
    pub version: String,
    pub digest: Digest,
    /// Its folders, such as `node_modules/a/node_modules/b`.
    pub folders: Vec<String>,
}

/// A container image, by the digests of its parts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ContainerPin {
    /// The recipe's `oci`, when this was pinned.
    pub request: String,
    /// The digest of the image's manifest for this platform. An archive in Docker's older format has
    /// no manifest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<Digest>,
    pub config: Digest,
    pub layers: Vec<Digest>,
}

impl NpmPin {
    pub fn to_pin(&self) -> Pin {
        let Self { name, version, digest, .. } = self.clone();
        Pin { locations: vec![Location::Npm(format!("{name}@{version}"))], name, version, digest }
    }

    /// Returns whether npm would read its name and version as nothing but those, and its folders
    /// are among a project's packages.
    pub fn is_plain(&self) -> bool {
        static PACKAGE: LazyLock<Regex> = LazyLock::new(|| {
            let part = "[A-Za-z0-9_][A-Za-z0-9._~-]*";
            Regex::new(&format!(r"^(@{part}/)?{part}@\d+\.\d+\.\d+[A-Za-z0-9.+-]*$"))
                .expect("it is valid")
        });
        let is_among_packages = |folder: &String| {
            folder.starts_with("node_modules/") && folder.split('/').all(|part| part != "..")
        };
        PACKAGE.is_match(&format!("{}@{}", self.name, self.version))
            && self.folders.iter().all(is_among_packages)
    }
}

impl ContainerPin {
    /// Returns the digest by which the image is known.
    pub fn digest(&self) -> Digest {
        self.manifest.unwrap_or(self.config)
    }

    /// Returns the digests of the configuration, and then of the layers.
    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        [self.config].into_iter().chain(self.layers.iter().copied())
    }
}

/// Returns a Python package's name as indexes compare it.
pub fn python_name(name: &str) -> String {
    let words = name.split(['-', '_', '.']).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}

/// Returns whether `location` is a wheel whose file name has the pin's name and version.
pub(super) fn is_its_wheel(pin: &Pin, location: &Location) -> bool {
    let Location::Wheel(file) = location else { return false };
    let [name, version, ..] = file.split('-').collect::<Vec<_>>()[..] else { return false };
    let parse = |version: &str| version.parse::<pep440_rs::Version>().ok();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-+!".contains(c);
    [file, &pin.version].iter().all(|text| text.chars().all(is_plain))
        && python_name(name) == pin.name
        && parse(version).is_some_and(|version| Some(version) == parse(&pin.version))
}
