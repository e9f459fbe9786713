//! What an image is built for.

use std::fmt;

use ampoule_base::Architecture;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// What an image is built for. A manifest writes it as `linux/amd64` or `wasi/p1`.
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

impl Serialize for Platform {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Platform {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let name = String::deserialize(source)?;
        Self::all().find(|platform| platform.to_string() == name).ok_or_else(|| {
            // These are serde's own words, from which `TomlFile` makes a suggestion.
            let known: Vec<_> = Self::all().map(|platform| format!("`{platform}`")).collect();
            de::Error::custom(format!("unknown variant `{name}`, expected {}", known.join(" or ")))
        })
    }
}
