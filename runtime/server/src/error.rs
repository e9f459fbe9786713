//! Why a server did not start, or stopped.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use ampoule_base::error::Escaped;
use ampoule_base::files::ReadError;
use ampoule_base::text::printable_path;
use ampoule_base::toml_file::LineError;
use ampoule_base::{InvalidValue, Size};
use ampoule_engine::CallError;
use ampoule_store::PolicyError;

/// Why a server did not start, or stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServerError {
    /// The policy is missing or unusable.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// The pool or the call log could not be set up.
    #[error(transparent)]
    Pool(#[from] CallError),
    /// A folder, a file or a socket that the operator named cannot be used.
    #[error("cannot {action} {}: {source}", printable_path(path))]
    Path {
        /// What was being done, such as "listen on".
        action: &'static str,
        /// The path that was named.
        path: PathBuf,
        /// Why it cannot be used.
        source: io::Error,
    },
    /// The TCP port is taken or forbidden.
    #[error("cannot listen on {address}; `--listen` takes another: {source}")]
    Port {
        /// The address that was asked for.
        address: SocketAddr,
        /// The kernel's answer.
        source: io::Error,
    },
    /// Callers could read the server's own files through one of their folders.
    #[error(
        "the folder {} overlaps {}, which callers must not read; choose another folder",
        printable_path(folder),
        printable_path(secret)
    )]
    ExposedSecret {
        /// The folder whose files callers may name.
        folder: PathBuf,
        /// The home, the cache, the call log, or a file of tokens, callers or keys.
        secret: PathBuf,
    },
    /// Callers could read one another's output through one of their folders.
    #[error(
        "the folder {} holds every call's output, in {}, which callers must not read; \
         put --output-dir or TMPDIR elsewhere",
        printable_path(folder),
        printable_path(output)
    )]
    ExposedOutput {
        /// The folder whose files callers may name.
        folder: PathBuf,
        /// Where output is written.
        output: PathBuf,
    },
    /// A share has a name that cannot be a folder's.
    #[error("{0}; write `--share NAME=DIR`")]
    ShareName(InvalidValue),
    /// There is a callers file, and flags give rights too.
    #[error(
        "with --callers, only that file gives hosts, folders and shares; \
         move --allow-host, --input-root, --share and --folder into it"
    )]
    RightsInTwoPlaces,
    /// The callers file has a mistake.
    #[error(transparent)]
    Callers(#[from] LineError),
    /// The callers file, the certificate or its key cannot be read.
    #[error(transparent)]
    Unreadable(#[from] ReadError),
    /// The certificate or its key is unusable.
    #[error(
        "cannot use the certificate {} with the key {}: {source}",
        printable_path(certificate),
        printable_path(key)
    )]
    Tls {
        /// The certificate's file.
        certificate: PathBuf,
        /// The key's file.
        key: PathBuf,
        /// What is wrong with them.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// The token file is unusable.
    #[error(transparent)]
    Tokens(#[from] TokenFileError),
    /// The policy, the revocation list, the call log or the store is unusable.
    #[error(transparent)]
    CannotListTools(Box<dyn std::error::Error + Send + Sync>),
    /// The store has admitted tools, and no sandbox starts for any of them.
    #[error("no tool starts on this host; `ampoule doctor` says more")]
    NoToolStarts,
    /// What came on stdin was not the start of an MCP conversation.
    #[error("this command is for an MCP client to start: {source}")]
    NotAnMcpClient {
        /// The MCP library's error.
        source: Escaped,
    },
    /// An operation on the host failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why a file of bearer tokens is unusable. It never quotes a token.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TokenFileError {
    /// The file cannot be read.
    #[error(transparent)]
    Unreadable(#[from] ReadError),
    /// A line is in none of the known forms.
    #[error(
        "{}:{line}: write `TOKEN` or `CALLER TOKEN`, with no other space, or let `ampoule token create` write it",
        printable_path(path)
    )]
    MalformedLine {
        /// The token file.
        path: PathBuf,
        /// The line's number.
        line: usize,
    },
    /// A token is too short, or is not ASCII.
    #[error(
        "{}:{line}: a token needs {minimum} ASCII characters or more; `openssl rand -hex 32` makes one",
        printable_path(path)
    )]
    WeakToken {
        /// The token file.
        path: PathBuf,
        /// The line's number.
        line: usize,
        /// The length of the shortest token that is accepted.
        minimum: usize,
    },
    /// The file holds no token.
    #[error("{} holds no token; `ampoule token create` makes one", printable_path(path))]
    Empty {
        /// The token file.
        path: PathBuf,
    },
    /// The file has no room for another token.
    #[error(
        "{} would be over {limit}; delete the lines of tokens that have ended",
        printable_path(path)
    )]
    Full {
        /// The token file.
        path: PathBuf,
        /// The largest file that is read.
        limit: Size,
    },
    /// A token cannot be made for a caller of this name.
    #[error(transparent)]
    CallerName(#[from] InvalidValue),
    /// The file cannot be changed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ServerError {
    pub(crate) fn at_path(action: &'static str, path: &Path, source: io::Error) -> Self {
        Self::Path { action, path: path.into(), source }
    }
}
