//! Why a policy could not be loaded or changed.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use ampoule_admission::catalogue::CatalogueName;
use ampoule_admission::{SignerName, ToolName};
use ampoule_base::Digest;
use ampoule_base::error::{Coded, Escaped};
use ampoule_base::files::ReadError;
use ampoule_base::text::{list, printable_path, suggestion};
use ampoule_base::toml_file::LineError;

/// Why a policy file could not be loaded or changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyError {
    /// There is no policy, so every image is refused.
    #[error(
        "there is no trust policy at {}, so nothing may run\n  \
         hint: trust a signer with `ampoule trust add FILE.pub`",
        printable_path(path)
    )]
    Missing {
        /// Where the policy was looked for.
        path: PathBuf,
    },
    /// The file exists but cannot be read as text.
    #[error(transparent)]
    Unreadable(ReadError),
    /// The file has a mistake.
    #[error(transparent)]
    Invalid(#[from] LineError),
    /// A change to the policy was refused, and the file is as it was.
    #[error(transparent)]
    Edit(#[from] EditError),
    /// The file could not be locked or written.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why a change to a policy's signers was refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EditError {
    /// The credential belongs to another signer, and one holder must not vote twice.
    #[error("\"{owner}\" has this credential already, and one holder gets one vote")]
    SharedCredential {
        /// The signer that has it.
        owner: SignerName,
    },
    /// The signer exists, and is trusted for other tools than those asked for.
    #[error(
        "\"{signer}\" is trusted for {}\n  hint: to change that, edit its `tools` in the policy",
        match tools {
            None => "every tool".into(),
            Some(tools) if tools.is_empty() => "no tool of its own".into(),
            Some(tools) => list(tools),
        }
    )]
    OtherScope {
        /// The signer's name.
        signer: SignerName,
        /// The tools that it is trusted for, or `None` for all.
        tools: Option<BTreeSet<ToolName>>,
    },
    /// No signer has this name.
    #[error(
        "no signer is named \"{name}\"{}",
        suggestion(name.as_str(), known.iter().map(SignerName::as_str))
    )]
    UnknownSigner {
        /// The name that was asked for.
        name: SignerName,
        /// The names that the policy has.
        known: Vec<SignerName>,
    },
    /// No signer has this key.
    #[error("no signer has key {fingerprint}")]
    UnknownKey {
        /// The key's fingerprint.
        fingerprint: Digest,
    },
    /// A party was given with neither a name nor a credential.
    #[error("a party needs a name or a credential")]
    NamelessParty,
    /// The signer publishes a followed catalogue, or that one's quorum cannot be met without it.
    #[error(
        "the catalogue {catalogue} cannot do without \"{signer}\"\n  \
         hint: `ampoule follow` it with other signers, or `ampoule unfollow` it"
    )]
    NeededByCatalogue {
        /// The signer's name.
        signer: SignerName,
        /// The catalogue's name.
        catalogue: CatalogueName,
    },
    /// A catalogue of this name is followed already, from another publisher.
    #[error(
        "this host follows a catalogue named {catalogue} from \"{publisher}\"\n  \
         hint: for a new key of that party, write --publisher '{publisher}=FILE.pub'; otherwise `ampoule unfollow` it first"
    )]
    OtherPublisher {
        /// The catalogue's name.
        catalogue: CatalogueName,
        /// Its present publisher.
        publisher: SignerName,
    },
    /// The changed policy would not load.
    #[error("the policy is unchanged, since after that {source}")]
    InvalidResult {
        /// The mistake that it would have.
        source: Escaped,
    },
    /// The policy loads, but its text cannot be edited in place.
    #[error("{source}")]
    Uneditable {
        /// The TOML editor's error.
        source: Escaped,
    },
}

impl Coded for PolicyError {
    fn code(&self) -> &'static str {
        if self.is_refusal() { "no-policy" } else { "policy" }
    }

    fn is_refusal(&self) -> bool {
        matches!(self, Self::Missing { .. })
    }
}
