//! What an operator lets any one call have. No request can ask for more.

use std::num::NonZero;

use ampoule_admission::egress::EgressRule;
use ampoule_base::{Size, Span};
use ampoule_gateway::SecretNames;

/// The most that a [`crate::Pool`], or one of its callers, may have in a call. An image's own limit
/// applies where it is lower, and `None` leaves the matter to the image, the policy and the request.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Grants {
    /// The most time for one call. A request for more is refused.
    pub timeout: Option<Span>,
    /// The most stdout, stderr and files from one call.
    pub max_output: Option<Size>,
    /// The hosts that a tool with a network may reach. A request may name some of these very rules,
    /// and one that names none gets them all.
    pub hosts: Option<Vec<EgressRule>>,
    /// Whether `hosts` come from a callers file, which a denial then names in place of a flag.
    pub is_from_callers_file: bool,
    /// The most memory for one call.
    pub memory: Option<Size>,
    /// The policy's secrets that the gateway may add to requests. A pool's apply to a request that
    /// has none of its own.
    pub secrets: Option<SecretNames>,
    /// The most calls that one caller may have running. Further ones wait.
    pub concurrency: Option<NonZero<usize>>,
}
