//! Why an image's module could not be loaded.

use std::io;

use ampoule_base::error::Escaped;
use ampoule_base::text::excerpt;

/// Why an image's module could not be loaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WasmError {
    /// Wasmtime does not work on this host.
    #[error("Wasmtime cannot run here: {reason}")]
    Unsupported {
        /// Wasmtime's explanation.
        reason: String,
    },
    /// The image lacks the program that its manifest names.
    #[error("it has no {}", excerpt(path))]
    MissingProgram {
        /// The program's path in the image.
        path: String,
    },
    /// The program does not compile, or imports something that is not offered.
    #[error("{} is unusable: {source}", excerpt(path))]
    UnusableProgram {
        /// The program's path in the image.
        path: String,
        /// Wasmtime's error.
        source: Escaped,
    },
    /// The image holds a link, a device or another special file.
    #[error("{} is not a plain file or folder", excerpt(path))]
    SpecialFile {
        /// Its path in the image.
        path: String,
    },
    /// A file of the image comes before its folder, or comes twice.
    #[error("{}: {reason}", excerpt(path))]
    MisplacedFile {
        /// Its path in the image.
        path: String,
        /// The file system's reason for refusing it.
        reason: &'static str,
    },
    /// The image's root could not be unpacked.
    #[error(transparent)]
    Io(#[from] io::Error),
}
