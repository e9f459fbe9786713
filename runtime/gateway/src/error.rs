//! Why a call's gateway could not be set up. A request's own failure is in [`crate::Exchange`].

use std::path::PathBuf;

use ampoule_admission::ToolName;
use ampoule_admission::egress::Origin;
use ampoule_base::files::ReadError;
use ampoule_base::text::{printable, printable_path};

/// Why a call's gateway could not be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GatewayError {
    /// The call allows a host, but the image has no network.
    #[error(
        "{tool}'s image has no network, so no host can be allowed\n  \
         hint: a recipe asks for one with `egress`"
    )]
    NoNetwork {
        /// The image's tool.
        tool: ToolName,
    },
    /// The call has a secret for a variable in which the image has no dummy.
    #[error(
        "{tool} expects no secret in {}{advice}\n  hint: add the name to `secrets` under [mcp] in its recipe, and build it again",
        printable(name)
    )]
    NoDummy {
        /// The image's tool.
        tool: ToolName,
        /// The variable.
        name: String,
        /// A suggestion of a variable that has one, or nothing.
        advice: String,
    },
    /// A secret that this call could use cannot be loaded.
    #[error("the secret for {origin} is unusable: {source}")]
    Secret {
        /// The server that the secret is for.
        origin: Origin,
        /// What is wrong with it.
        source: SecretFault,
    },
    /// A file in the policy's `roots` cannot be read.
    #[error("the policy's `roots`: {source}")]
    UnreadableRoots {
        /// The file, and why it cannot be read.
        source: ReadError,
    },
    /// A file in the policy's `roots` holds no certificate, or a damaged one.
    #[error("{} must hold certificates, in PEM", printable_path(path))]
    NotCertificates {
        /// The file.
        path: PathBuf,
    },
    /// The call's certificate authority could not be made.
    #[error("{source}")]
    Authority {
        /// The certificate library's error.
        source: rcgen::Error,
    },
}

/// Why a secret cannot be loaded. It never holds any of the secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SecretFault {
    /// Its file cannot be read.
    #[error(transparent)]
    File(ReadError),
    /// Its environment variable is not set.
    #[error("set the variable {}", printable(name))]
    UnsetVariable {
        /// The variable's name.
        name: String,
    },
    /// It cannot be the value of a header.
    #[error("it must be one line of text, and not empty")]
    NotOneLine,
}
