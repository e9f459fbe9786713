//! The host's frames as the first release's API has them. That type can gain no variant.

use serde::{Deserialize, Serialize};

use crate::{Bytes, Confinement, Flow, Frame, FromHost, Start};

/// The messages of [`FromHost`] up to protocol 3, with the same meanings and the same encoding.
#[allow(missing_docs, reason = "`FromHost` describes each variant")]
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToGuest {
    Configure(Confinement),
    InputDirectory(Bytes),
    InputFile(Bytes),
    FileData(Bytes),
    Start(Start),
    Stdin(Bytes),
    StdinEnd,
    Wake,
    Rehearse,
    LimitOutput(u64),
    Gateway(String),
    Share { tag: String, path: Bytes },
    Tunnel(u32, Flow),
}

impl Frame for ToGuest {
    const MAX_LENGTH: usize = FromHost::MAX_LENGTH;
}
