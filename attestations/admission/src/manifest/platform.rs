//! What an image is built for.

use std::fmt;
use std::str::FromStr;

use ampoule_base::{Architecture, InvalidValue};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// What an image is built for. A manifest writes it as `linux/amd64`, `linux/arm64` or `wasi/p1`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Platform {
    /// Linux on one processor architecture. The image has a kernel of its own.
    Linux(Architecture),
    /// WebAssembly with WASI preview 1, which runs on any processor.
    WasiP1,
}

impl Platform {
    /// Lists every platform that this release knows.
    pub fn all() -> impl Iterator<Item = Self> {
        Architecture::ALL.iter().copied().map(Self::Linux).chain([Self::WasiP1])
    }

    /// Reads the name of a Linux platform, such as `linux/arm64`, as its architecture.
    pub fn parse_architecture(text: &str) -> Result<Architecture, InvalidValue> {
        let architecture = text.trim().parse().ok().and_then(Self::architecture);
        architecture.ok_or_else(|| InvalidValue::new(text, "linux/amd64 or linux/arm64"))
    }

    /// Returns whether an image of this platform has a Linux kernel.
    pub fn is_linux(self) -> bool {
        matches!(self, Self::Linux(_))
    }

    /// Returns the processor that the image needs, or `None` if any will do.
    pub fn architecture(self) -> Option<Architecture> {
        match self {
            Self::Linux(architecture) => Some(architecture),
            Self::WasiP1 => None,
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Linux(architecture) => write!(f, "linux/{}", architecture.debian_name()),
            Self::WasiP1 => f.write_str("wasi/p1"),
        }
    }
}

impl FromStr for Platform {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let found = Self::all().find(|platform| platform.to_string() == text);
        found.ok_or_else(|| {
            InvalidValue::new(text, "a platform: linux/amd64, linux/arm64 or wasi/p1")
        })
    }
}

impl Serialize for Platform {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Platform {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let name = String::deserialize(source)?;
        name.parse().map_err(|_| {
            // These are serde's own words, from which `TomlFile` makes a suggestion.
            let known: Vec<_> = Self::all().map(|platform| format!("`{platform}`")).collect();
            de::Error::custom(format!("unknown variant `{name}`, expected {}", known.join(" or ")))
        })
    }
}
