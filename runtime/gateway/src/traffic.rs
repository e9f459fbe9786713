//! What a call asked of the gateway, and what came of it. No secret is ever in here.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use ampoule_base::lock;
use serde::Serialize;

/// One request, or one refused attempt to open a tunnel. All of its text is safe to print.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Exchange {
    /// The request's method.
    pub method: String,
    /// The request's URL, or a tunnel's `HOST:PORT`. A long one is cut short.
    pub url: String,
    /// The server's address, which was checked and then connected to.
    pub address: Option<SocketAddr>,
    /// The status that the server answered with.
    pub status: Option<u16>,
    /// The length of the request's body.
    pub request_bytes: u64,
    /// The length of the response's body, as far as it was passed to the guest.
    pub response_bytes: u64,
    /// The headers, and as `?NAME` the parameters, in which the gateway put a secret.
    pub secrets: Vec<String>,
    /// How often a secret was cut out of the response.
    pub redactions: usize,
    /// Whether the whole response was passed on.
    pub complete: bool,
    /// Why the gateway denied the request or its response, if it did.
    pub denied: Option<Denial>,
    /// Why a request that was allowed got no whole answer.
    pub error: Option<String>,
}

/// Why the gateway denied a request or a response.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Denial {
    /// The name of the rule that denied it. The name is stable, so programs can match on it.
    pub rule: &'static str,
    /// What broke the rule, in words for a person.
    pub reason: String,
    /// The flag or policy line that would allow it, where one would.
    pub remedy: Option<String>,
}

impl Denial {
    pub(crate) fn new(rule: &'static str, reason: impl Into<String>) -> Self {
        Self { rule, reason: reason.into(), remedy: None }
    }

    pub(crate) fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub(crate) fn over_limit(rule: &'static str, what: &str, limit: impl fmt::Display) -> Self {
        Self::new(rule, format!("{what} over the limit of {limit}"))
            .with_remedy(format!("raise `{rule}` in the policy's [egress]"))
    }
}

/// Why a request went no further.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Fault {
    #[error("{}", .0.reason)]
    Denied(Denial),
    #[error("{0}")]
    Failed(String),
}

impl From<Denial> for Fault {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

impl Fault {
    /// Returns the failure of `activity`. Its text has every cause, since an outer error often says
    /// only that there was one.
    pub fn during(activity: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        let causes = std::iter::successors(Some(error), |error| error.source());
        let text =
            causes.fold(format!("cannot {activity}"), |text, cause| format!("{text}: {cause}"));
        Self::Failed(ampoule_base::text::excerpt(text))
    }
}

/// A call's exchanges, in order. It can be read while the call runs, and after it is lost.
#[derive(Debug, Clone, Default)]
pub struct Traffic(Arc<Mutex<Vec<Exchange>>>);

/// A handle on one exchange in the [`Traffic`]. It has no index if the request is past the limit
/// and so is not listed.
#[derive(Clone)]
pub(crate) struct Entry(Traffic, Option<usize>);

impl Traffic {
    /// Returns a copy of the exchanges so far.
    pub fn exchanges(&self) -> Vec<Exchange> {
        lock(&self.0).clone()
    }

    /// Lists a request, and says whether it is within `limit`. The first request that is not is
    /// listed, and no later one.
    pub(crate) fn begin(&self, method: String, url: String, limit: u32) -> (Entry, bool) {
        let mut exchanges = lock(&self.0);
        let index = Some(exchanges.len()).filter(|index| *index <= limit as usize);
        exchanges.extend(index.map(|_| Exchange { method, url, ..Exchange::default() }));
        (Entry(self.clone(), index), exchanges.len() <= limit as usize)
    }
}

impl Entry {
    pub fn unlisted() -> Self {
        Self(Traffic::default(), None)
    }

    pub fn update(&self, change: impl FnOnce(&mut Exchange)) {
        self.1.map(|index| change(&mut lock(&self.0.0)[index])).unwrap_or_default()
    }

    pub fn record(&self, fault: &Fault) {
        // A URL or a reason may quote the tool's data, so only the rule's name is traced.
        match fault {
            Fault::Denied(denial) => {
                tracing::info!(rule = denial.rule, "the gateway denied a request")
            }
            Fault::Failed(_) => tracing::info!("a request through the gateway failed"),
        }
        self.update(|exchange| match fault.clone() {
            Fault::Denied(denial) => exchange.denied = Some(denial),
            Fault::Failed(error) => exchange.error = Some(error),
        });
    }
}

impl Exchange {
    /// Returns what a person should be told, if the request did not go through.
    pub fn explanation(&self) -> Option<String> {
        let Self { method, url, .. } = self;
        let Some(Denial { rule, reason, remedy }) = &self.denied else {
            return self.error.as_ref().map(|error| format!("{method} {url} failed: {error}"));
        };
        let hint = remedy.as_ref().map(|remedy| format!("\n  hint: to allow it, {remedy}"));
        Some(format!("denied {method} {url} ({rule}): {reason}{}", hint.unwrap_or_default()))
    }
}
