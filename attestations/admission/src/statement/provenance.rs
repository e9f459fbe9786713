//! SLSA v1 provenance: who built an image, from what, and with which flags.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use ampoule_base::InvalidValue;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Resource;

/// The SLSA build type of Ampoule's builder, which docs/formats.md defines.
pub const BUILD_TYPE: &str = "urn:ampoule:build:v1";

/// A SLSA v1 provenance predicate, which says how an image was built.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Provenance {
    /// What went into the build.
    pub build_definition: BuildDefinition,
    /// Which builder ran it, and when.
    pub run_details: RunDetails,
}

/// What went into a build.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BuildDefinition {
    /// The URI that says how to read the parameters. Ampoule's builder writes [`BUILD_TYPE`].
    pub build_type: String,
    /// What the builder was asked to build.
    pub external_parameters: ExternalParameters,
    /// How the builder built it.
    #[serde(default)]
    pub internal_parameters: InternalParameters,
    /// The inputs of the build, such as sources, patches and the toolchain's packages.
    #[serde(default)]
    pub resolved_dependencies: Vec<Resource>,
}

/// What a builder was asked to build.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExternalParameters {
    /// The tool's name.
    pub tool: String,
    /// The builder's checkout.
    pub source: Checkout,
    /// The recipe's checkout, when it lives elsewhere.
    #[serde(rename = "recipeSource", skip_serializing_if = "Option::is_none")]
    pub recipe_source: Option<Checkout>,
}

/// The state of a git checkout. A field is absent where git could not tell.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkout {
    /// The address of the repository that it was cloned from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// The commit that was checked out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// Whether it had changes that were not committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dirty: Option<bool>,
}

/// How a builder built an image.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct InternalParameters {
    /// The compiler flags, by what they compile.
    pub flags: BTreeMap<String, String>,
    /// Each step's script and environment, by step.
    pub steps: BTreeMap<String, String>,
}

/// Which builder ran a build, and when.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunDetails {
    /// The program that built the image.
    pub builder: Builder,
    /// When the build ran.
    #[serde(default)]
    pub metadata: Metadata,
}

/// The program that built an image.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Builder {
    /// The URI that identifies the builder.
    pub id: String,
    /// Facts about the builder's own build. Admission reads `commit` and `repository`.
    #[serde(default)]
    pub version: BTreeMap<String, String>,
}

/// When a build ran, by the builder's own clock.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    /// When the build started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_on: Option<Timestamp>,
    /// When the build finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_on: Option<Timestamp>,
}

impl Provenance {
    /// Returns every checkout that the image was built from.
    pub fn checkouts(&self) -> impl Iterator<Item = &Checkout> {
        let parameters = &self.build_definition.external_parameters;
        [&parameters.source].into_iter().chain(&parameters.recipe_source)
    }

    /// Returns whether the builder says that it was compiled from a tree not known to be clean.
    pub fn has_dirty_builder(&self) -> bool {
        let commit = self.run_details.builder.version.get("commit");
        commit.is_some_and(|commit| commit.ends_with("-dirty"))
    }

    /// Returns the repository that an installed builder was compiled from, if it states one.
    pub fn builder_repository(&self) -> Option<&str> {
        self.run_details.builder.version.get("repository").map(String::as_str)
    }
}

/// A repository's address, the same whether it was cloned over HTTPS or SSH, without credentials.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repository(String);

impl FromStr for Repository {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let address = text.trim();
        let parts = match address.split_once("://") {
            Some((_scheme, rest)) => rest.split_once('/'),
            None => address.split_once(':').filter(|(host, _)| !host.contains('/')),
        };
        let (authority, path) = parts.unwrap_or_default();
        let host = authority.rsplit('@').next().unwrap_or_default().to_ascii_lowercase();
        let mut path = path.split(['?', '#']).next().unwrap_or_default().trim_start_matches('/');
        while let Some(shorter) = path.strip_suffix('/').or(path.strip_suffix(".git")) {
            path = shorter;
        }
        let is_plain = |part: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_graphic() && !"*@".contains(c))
        };
        if !is_plain(&host) || !is_plain(path) {
            return Err(InvalidValue::new(
                text,
                "a repository, like https://example.org/team/name",
            ));
        }
        Ok(Self(format!("https://{host}/{path}")))
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

ampoule_base::serde_as_text!(Repository);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_has_one_spelling_and_no_credentials() {
        for remote in [
            "https://user:token@Example.org/team/name.git",
            "git@example.org:team/name.git",
            "ssh://git@example.org/team/name/",
            "https://example.org/team/name/.git",
            "https://example.org/team/name?token=secret",
        ] {
            let repository: Repository = remote.parse().unwrap();
            assert_eq!(repository.to_string(), "https://example.org/team/name");
        }
        for remote in ["/srv/git/name", "file:///srv/git/name", "https://example.org/*", ""] {
            assert!(remote.parse::<Repository>().is_err(), "{remote}");
        }
    }
}
