//! The files of a release of the host's programs, and their names.

use ampoule_base::Architecture;

/// One of the files that `dist` writes.
#[derive(Clone, Copy)]
pub enum Artifact {
    /// The programs, with their documents.
    Tarball,
    /// `ampoule`, linked statically.
    StaticRuntime,
    /// The runtime's container image, as an OCI layout in a tar.
    Container,
}

impl Artifact {
    /// Returns the kind of file that has this name, in any version and for any architecture.
    pub fn named(name: &str) -> Option<Self> {
        let ending = name.strip_prefix("ampoule-")?.rsplit_once("-linux")?.1;
        let all = [Self::Tarball, Self::StaticRuntime, Self::Container];
        all.into_iter().find(|artifact| artifact.ending() == ending)
    }

    pub fn file_name(self, architecture: Architecture) -> String {
        release_name(architecture) + self.ending()
    }

    /// Returns whether `contents` begin as this kind of file does.
    pub fn could_be(self, contents: &[u8]) -> bool {
        contents.starts_with(match self {
            Self::Tarball => b"\xfd7zXZ\0",
            Self::StaticRuntime => b"\x7fELF",
            // A tar begins with the name of its first entry.
            Self::Container => b"blobs",
        })
    }

    fn ending(self) -> &'static str {
        match self {
            Self::Tarball => ".tar.xz",
            Self::StaticRuntime => "-static",
            Self::Container => ".oci.tar",
        }
    }
}

/// Returns how the names of a release's files begin, which also names the folder inside the tarball.
pub fn release_name(architecture: Architecture) -> String {
    format!("ampoule-{}-{}-linux", env!("CARGO_PKG_VERSION"), architecture.name())
}
