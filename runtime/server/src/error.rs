//! Why a server did not start, or stopped.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use ampoule_base::error::Escaped;
use ampoule_base::files::ReadError;
use ampoule_base::text::printable_path;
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
    /// Callers could read the server's own files through the input root.
    #[error(
        "--input-root {} overlaps {}, which callers must not read; choose another folder",
        printable_path(input_root),
        printable_path(secret)
    )]
    ExposedSecret {
        /// The folder whose files callers may name.
        input_root: PathBuf,
        /// The home, the cache, the token file or the call log.
        secret: PathBuf,
    },
    /// Callers could read one another's output through the input root.
    #[error(
        "--input-root holds every call's output, in {}, which callers must not read; \
         put --output-dir elsewhere",
        printable_path(output)
    )]
    ExposedOutput {
        /// Where output is written.
        output: PathBuf,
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
    /// A line has more than two words.
    #[error(
        "{}:{line}: write `TOKEN` or `CALLER TOKEN`, with no other space",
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
    #[error("{} holds no token; `openssl rand -hex 32` makes one", printable_path(path))]
    Empty {
        /// The token file.
        path: PathBuf,
    },
}

impl ServerError {
    pub(crate) fn at_path(action: &'static str, path: &Path, source: io::Error) -> Self {
        Self::Path { action, path: path.into(), source }
    }
}
