//! Which of a kernel's source files were compiled.

use std::collections::BTreeSet;
use std::io;

use ampoule_base::files;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::limits;

/// The C, header and assembly files of the tree that a kernel was built from.
///
/// The lists stay compressed until a scan reads them. They name some 60,000 files, and admission
/// has no use for them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct KernelFiles {
    /// The files that a compiler read.
    pub compiled: FileList,
    /// The tree's other files.
    pub not_compiled: FileList,
}

impl KernelFiles {
    /// Describes a build by the files that it compiled, and those that it did not.
    pub fn new(compiled: FileList, not_compiled: FileList) -> Self {
        Self { compiled, not_compiled }
    }
}

/// Paths in a source tree, one to a line, compressed with zstd and then written in Base64.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileList(String);

impl FileList {
    /// Wraps lines that have been compressed already.
    pub fn from_compressed(frame: &[u8]) -> Self {
        Self(BASE64_STANDARD.encode(frame))
    }

    /// Decompresses the list. It fails past [`limits::FILE_LIST`].
    pub fn paths(&self) -> io::Result<BTreeSet<String>> {
        let frame = BASE64_STANDARD.decode(&self.0).map_err(io::Error::other)?;
        let mut decoder = zstd::Decoder::new(&frame[..])?;
        decoder.window_log_max(limits::ZSTD_WINDOW_LOG)?;
        let bytes = files::read_to_limit(decoder, limits::FILE_LIST).map_err(io::Error::other)?;
        let text = String::from_utf8(bytes).map_err(io::Error::other)?;
        let mut paths = BTreeSet::new();
        paths.extend(text.lines().map(String::from));
        Ok(paths)
    }
}
