//! Names what went wrong, for programs.

use ampoule::attestations::policy::PolicyError;
use ampoule::{AdmitError, PoolError, RunError, StoreError};

/// The runtime failed, or was called wrongly.
pub const FAILED: u8 = 125;
pub const REFUSED: u8 = 126;

/// A failure with a code of its own, and its message.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub struct Coded(pub &'static str, pub String);

/// The stable name of a refusal, if `error` is one.
pub fn refusal_code(error: &anyhow::Error) -> Option<&'static str> {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(AdmitError::Refused(refusal)), _) => Some(refusal.code()),
        (_, Some(PolicyError::Missing(_))) => Some("no-policy"),
        _ => error
            .downcast_ref()
            .filter(|it| matches!(it, RunError::BelowFloor(_)))
            .map(RunError::code),
    }
}

/// The `kind` and `code` of a call that has no outcome.
pub fn classify(error: &anyhow::Error) -> (&'static str, &'static str) {
    if let Some(code) = refusal_code(error) {
        return ("refused", code);
    }
    let code = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(AdmitError::Store(StoreError::NotFound { .. } | StoreError::NoCurrent(_))), _) => {
            "not-found"
        }
        (Some(AdmitError::Store(StoreError::Ambiguous { .. })), _) => "request",
        (Some(_), _) => "unreadable-image",
        (_, Some(PoolError::Busy { .. })) => "busy",
        _ if let Some(Coded(code, _)) = error.downcast_ref() => code,
        _ if error.is::<PolicyError>() => "policy",
        _ => error.downcast_ref().map_or("request", RunError::code),
    };
    ("failed", code)
}

pub fn status_of(error: &anyhow::Error) -> u8 {
    refusal_code(error).map_or(FAILED, |_| REFUSED)
}
