//! What a caller wants, and the checks on it that need no machine.

use std::ffi::OsString;
use std::fmt::Display;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use ampoule_attestations::egress::EgressRule;
use ampoule_attestations::manifest::Limits;
use ampoule_attestations::policy::egress::SecretSource;
use ampoule_attestations::text::printable_path;
use ampoule_attestations::{Size, Span, VerifiedImage};
use ampoule_protocol::{Bytes, MAX_ARGUMENT_BYTES};

use super::Input;
use crate::{Cancellation, Record, RunError};

/// Linux's own limit on one argument, with its terminator.
const MAX_ONE_ARGUMENT: usize = 128 << 10;

/// A limit left at `None` is the image's own.
#[derive(Debug, Clone, Default)]
pub struct Request {
    pub arguments: Vec<OsString>,
    pub inputs: Vec<Input>,
    /// Large folders that the guest reads in place, beside the inputs.
    pub shares: Vec<Input>,
    /// The requests that the gateway may let out, if the image and the policy do too.
    pub allow_hosts: Vec<EgressRule>,
    /// Where the files that the tool writes to `/output` go. Without it they are discarded.
    pub output_dir: Option<PathBuf>,
    pub timeout: Option<Span>,
    pub memory: Option<Size>,
    pub max_output: Option<Size>,
    pub cancellation: Cancellation,
    pub record: Record,
}

pub(super) fn narrow<T: Ord + Display>(
    what: &str,
    ceiling: T,
    wanted: Option<T>,
) -> Result<T, RunError> {
    match wanted {
        Some(wanted) if wanted > ceiling => Err(RunError::Request(format!(
            "the image allows {ceiling} of {what}, not {wanted}\n  \
             hint: a call can only lower a signed limit; raise it in the recipe and build again"
        ))),
        wanted => Ok(wanted.unwrap_or(ceiling)),
    }
}

/// Those of a call that lowers none.
pub(crate) fn usual_limits(image: &VerifiedImage) -> Limits {
    let ceiling = image.manifest().capabilities.limits;
    Limits { memory: whole_mebibytes(ceiling.memory), ..ceiling }
}

/// No VMM sizes a machine more finely.
pub(super) fn whole_mebibytes(memory: Size) -> Size {
    Size::mib(memory.bytes() >> 20)
}

/// The guest must never hold a secret that the gateway keeps for it.
pub(super) fn refuse_secrets<'a>(
    image: &VerifiedImage,
    mut given: impl Iterator<Item = &'a Input>,
) -> Result<(), RunError> {
    let files = image.egress_policy().secrets.iter().filter_map(|secret| match &secret.source {
        SecretSource::File(path) => path.canonicalize().ok(),
        SecretSource::Variable(_) => None,
    });
    let files: Vec<_> = files.collect();
    let holds_one = |path: PathBuf| files.iter().any(|file| file.starts_with(&path));
    match given.find(|input| !files.is_empty() && input.path.canonicalize().is_ok_and(holds_one)) {
        Some(input) => Err(RunError::Request(format!(
            "{} holds one of the policy's secrets; move the secret, or pass less",
            printable_path(&input.path)
        ))),
        None => Ok(()),
    }
}

pub(super) fn checked_arguments(arguments: Vec<OsString>) -> Result<Vec<Bytes>, RunError> {
    let arguments: Vec<_> =
        arguments.into_iter().map(|text| Bytes::from(text.into_vec())).collect();
    if arguments.iter().any(|text| text.contains(&0)) {
        return Err(RunError::Request(
            "an argument cannot hold a NUL byte; pass it on stdin".into(),
        ));
    }
    let total: usize = arguments.iter().map(|text| text.len() + 1 + size_of::<u64>()).sum();
    if total > MAX_ARGUMENT_BYTES || arguments.iter().any(|text| text.len() >= MAX_ONE_ARGUMENT) {
        let (one, all) = (Size::new(MAX_ONE_ARGUMENT as u64), Size::new(MAX_ARGUMENT_BYTES as u64));
        return Err(RunError::Request(format!(
            "arguments are limited to {one} each and {all} in all; pass the text as a file or on stdin"
        )));
    }
    Ok(arguments)
}
