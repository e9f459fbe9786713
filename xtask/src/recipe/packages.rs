//! Reads the parts of `[build]` that name packages from PyPI and npm, or a container image.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use ampoule_base::InvalidValue;
use ampoule_base::text::list;
use oci_spec::distribution::Reference;
use regex::Regex;
use serde::Deserialize;

/// The packages that a recipe takes from one registry.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, bound = "R: Deserialize<'de> + Ord")]
pub struct PackageRequest<R> {
    #[serde(default)]
    pub packages: BTreeSet<R>,
    /// A project's own list of requirements or its lock, relative to the recipe. Only `lock` and
    /// `update` read it.
    pub file: Option<PathBuf>,
}

impl<R: ToString> PackageRequest<R> {
    /// Returns the request as one line, which a lock records.
    pub fn summary(&self) -> String {
        let file = self.file.iter().map(|path| path.display().to_string());
        list(self.packages.iter().map(R::to_string).chain(file))
    }

    pub fn is_empty(&self) -> bool {
        self.packages.is_empty() && self.file.is_none()
    }
}

/// Defines a requirement, whose first group is the package's name. The pattern leaves no room for
/// an address, a path or an option, which the resolver would obey.
macro_rules! requirement {
    ($(#[$doc:meta])* $type:ident, $pattern:literal, $expected:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $type {
            pub name: String,
            text: String,
        }

        impl TryFrom<String> for $type {
            type Error = InvalidValue;

            fn try_from(text: String) -> Result<Self, InvalidValue> {
                static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).expect("it is valid"));
                let parts = PATTERN.captures(text.trim()).ok_or_else(|| InvalidValue::new(&text, $expected))?;
                Ok(Self { name: parts[1].into(), text: parts[0].into() })
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.text)
            }
        }
    };
}

requirement!(
    /// A Python package, with any extras, versions and marker.
    PythonRequirement,
    r#"^([A-Za-z0-9][A-Za-z0-9._-]*)(?: *[\[(<>=!~;][A-Za-z0-9._*+,;<>=!~()\[\]'" -]*)?$"#,
    "a Python requirement without an address, such as pandas or 'pandas[excel]>=2'"
);

requirement!(
    /// An npm package, with any range or tag.
    NpmRequirement,
    r"^((?:@[A-Za-z0-9][A-Za-z0-9._-]*/)?[A-Za-z0-9][A-Za-z0-9._-]*)(?:@[A-Za-z0-9*<>=^~][A-Za-z0-9.*+<>=^~| -]*)?$",
    "an npm package without an address, such as prettier or @scope/name@^2"
);

impl NpmRequirement {
    /// Returns the range or the tag, as `package.json` has it.
    pub fn range(&self) -> &str {
        self.text[self.name.len()..].strip_prefix('@').unwrap_or("*")
    }
}

/// The place of a container image.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "RawContainer")]
pub enum ContainerSource {
    Registry(Reference),
    /// An OCI layout or a saved archive, relative to the recipe. A tag chooses among its images.
    Local {
        path: PathBuf,
        tag: Option<String>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawContainer {
    image: Option<String>,
    path: Option<PathBuf>,
    tag: Option<String>,
}

impl TryFrom<RawContainer> for ContainerSource {
    type Error = InvalidValue;

    fn try_from(raw: RawContainer) -> Result<Self, InvalidValue> {
        match raw {
            RawContainer { image: Some(image), path: None, tag: None } => Self::in_registry(&image),
            RawContainer { image: None, path: Some(path), tag } => Ok(Self::Local { path, tag }),
            _ => {
                Err(InvalidValue::new("oci", "given either an `image`, or a `path` with any `tag`"))
            }
        }
    }
}

impl ContainerSource {
    pub fn in_registry(text: &str) -> Result<Self, InvalidValue> {
        let expected =
            "an existing path, or an image such as registry.example.org/tools/pandoc:3.6";
        text.trim().parse().map(Self::Registry).map_err(|_| InvalidValue::new(text, expected))
    }

    /// Returns the source as one line, which a lock records.
    pub fn summary(&self) -> String {
        match self {
            Self::Registry(reference) => reference.whole(),
            Self::Local { path, tag: None } => path.display().to_string(),
            Self::Local { path, tag: Some(tag) } => format!("{} {tag}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_requirement_holds_no_address_path_or_option() {
        for good in ["pandas", " pandas[excel] >=2,<4 ", "a.b_c==1.*; python_version >= '3.9'"] {
            assert!(PythonRequirement::try_from(good.to_owned()).is_ok(), "{good}");
        }
        for bad in ["-e .", "a @ https://example.org/a.whl", "./a", "a\n--index-url x", "a==${KEY}"]
        {
            assert!(PythonRequirement::try_from(bad.to_owned()).is_err(), "{bad}");
        }
        let npm = |text: &str| {
            NpmRequirement::try_from(text.to_owned()).map(|one| (one.range().to_owned(), one.name))
        };
        assert_eq!(npm("@a/b@^1.2").unwrap(), ("^1.2".into(), "@a/b".into()));
        assert_eq!(npm("c").unwrap(), ("*".into(), "c".into()));
        for bad in
            ["user/repo", "a@git+https://example.org/a", "a@file:..", "a@..", "--global", "a@npm:b"]
        {
            assert!(npm(bad).is_err(), "{bad}");
        }
    }
}
