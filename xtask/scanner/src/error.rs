//! Why a scan could not be made. None of these may pass for a clean result.

use std::io;
use std::path::PathBuf;

use ampoule_base::files::ReadError;
use ampoule_base::text::{excerpt, printable_path};
use ampoule_base::toml_file::LineError;
use jiff::Timestamp;

/// Why a scan could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ScanError {
    /// A folder of advisories, or one below it, cannot be listed.
    #[error("cannot list the advisories in {}", printable_path(path))]
    Folder {
        /// The folder, or the entry in it that failed.
        path: PathBuf,
        /// Why it cannot be listed.
        source: io::Error,
    },
    /// A folder holds no record.
    #[error(
        "{} holds no advisories\n  hint: name a folder of CVE or OSV records, as *.json files; \
         unpack an archive first",
        printable_path(.0)
    )]
    Empty(PathBuf),
    /// A record or a file of answers cannot be read.
    #[error(transparent)]
    Unreadable(#[from] ReadError),
    /// A file is not a valid record.
    #[error(
        "{} is not a valid CVE JSON 5 or OSV record: {}\n  \
         hint: download it again, or move it out of the folder",
        printable_path(path),
        excerpt(cause)
    )]
    Malformed {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A record is dated in the future, and so would keep its feed from ever looking old.
    #[error(
        "{} is dated in the future, {date:.0}\n  hint: correct this machine's clock, or the record",
        printable_path(path)
    )]
    FutureDate {
        /// The record's file.
        path: PathBuf,
        /// Its date.
        date: Timestamp,
    },
    /// The file of answers has a mistake.
    #[error(transparent)]
    Answers(#[from] LineError),
    /// A statement of the kernel's files cannot be decoded.
    #[error("the image's list of kernel files is damaged; build it again")]
    KernelFiles(#[source] io::Error),
}
