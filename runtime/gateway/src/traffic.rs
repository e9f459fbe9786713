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
    pub method: String,
    pub url: String,
    /// The one that was checked, and then connected to.
    pub address: Option<SocketAddr>,
    /// The server's.
    pub status: Option<u16>,
    pub request_bytes: u64,
    pub response_bytes: u64,
    /// The names of the headers that the gateway added.
    pub secrets: Vec<String>,
    /// How often a secret was cut out of the response.
    pub redactions: usize,
    /// The whole response was passed on.
    pub complete: bool,
    pub denied: Option<Denial>,
    /// Why a request that was allowed got no whole answer.
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Denial {
    /// A stable name for programs.
    pub rule: &'static str,
    pub reason: String,
    /// The flag or policy line that would allow it, where one would.
    pub remedy: Option<String>,
}

impl Denial {
    pub(crate) fn new(rule: &'static str, reason: impl Into<String>) -> Self {
        Self { rule, reason: reason.into(), remedy: None }
    }

    pub(crate) fn unless(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub(crate) fn over(rule: &'static str, what: &str, limit: impl fmt::Display) -> Self {
        Self::new(rule, format!("{what} over the limit of {limit}"))
            .unless(format!("raise `{rule}` in the policy's [egress]"))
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
    /// With every cause, since an outer error often says only that there was one.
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

/// One line of the [`Traffic`], or with no index a request past its limit.
#[derive(Clone)]
pub(crate) struct Entry(Traffic, Option<usize>);

impl Traffic {
    pub fn exchanges(&self) -> Vec<Exchange> {
        lock(&self.0).clone()
    }

    /// Also says whether it is within `limit`. The first that is not is listed, and no later one.
    pub(crate) fn begin(&self, method: String, url: String, limit: u32) -> (Entry, bool) {
        let mut all = lock(&self.0);
        let index = Some(all.len()).filter(|index| *index <= limit as usize);
        all.extend(index.map(|_| Exchange { method, url, ..Exchange::default() }));
        (Entry(self.clone(), index), all.len() <= limit as usize)
    }
}

impl Entry {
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
    /// What a person should be told, if the request did not go through.
    pub fn explanation(&self) -> Option<String> {
        let Self { method, url, .. } = self;
        let Some(Denial { rule, reason, remedy }) = &self.denied else {
            return self.error.as_ref().map(|error| format!("{method} {url} failed: {error}"));
        };
        let hint = remedy.as_ref().map(|it| format!("\n  hint: to allow it, {it}"));
        Some(format!("denied {method} {url} ({rule}): {reason}{}", hint.unwrap_or_default()))
    }
}
