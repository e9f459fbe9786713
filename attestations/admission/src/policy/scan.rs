//! The policy's `[scan]` section: whose scans an image needs, and what they may leave open.

use std::collections::BTreeSet;

use ampoule_base::Span;
use ampoule_base::text::suggestion;
use ampoule_base::toml_file::{LineError, TomlFile};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::Deserialize;
use toml::Spanned;

use super::Signer;
use crate::{AdvisoryId, Severity, SignerName, ToolName};

/// The policy's `[scan]` section, once it has been checked.
#[derive(Debug, Clone)]
pub(crate) struct ScanRule {
    pub signers: BTreeSet<SignerName>,
    pub quorum: usize,
    pub max_age: Span,
    /// The highest severity that an open finding may have. With `None`, none may have any.
    pub max_severity: Option<Severity>,
    pub unrated: Allowed,
    pub unfixed: Allowed,
    pub unscanned: Allowed,
    pub exceptions: Vec<Exception>,
}

/// The components in which something may pass.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "write \"refuse\", \"allow\", or a list of components' names")]
pub(crate) enum Allowed {
    All(Choice),
    Only(BTreeSet<String>),
}

/// What happens to an image in a case that the policy must decide.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Choice {
    Allow,
    Refuse,
}

/// An open finding that the operator accepts for some tools, for a time.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exception {
    /// The advisory, under any of its names.
    pub cve: AdvisoryId,
    /// The tools that may run with it.
    pub tools: BTreeSet<ToolName>,
    /// Why it is accepted.
    pub reason: String,
    /// When the exception ends, which is the start of the policy's date in UTC.
    pub expires: Timestamp,
}

/// The section as it is written. Each default refuses, so that nothing passes unless the operator
/// chose it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct RawScanRule {
    signers: Spanned<Vec<Spanned<SignerName>>>,
    quorum: Option<Spanned<usize>>,
    max_age: Span,
    max_severity: MaxSeverity,
    #[serde(default)]
    unrated: Allowed,
    #[serde(default)]
    unfixed: Allowed,
    #[serde(default)]
    unscanned: Allowed,
    #[serde(default)]
    exception: Vec<RawException>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum MaxSeverity {
    None,
    Low,
    Medium,
    High,
    Critical,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawException {
    cve: AdvisoryId,
    tools: Spanned<BTreeSet<ToolName>>,
    reason: Spanned<String>,
    expires: Spanned<toml::Value>,
}

impl Default for Allowed {
    fn default() -> Self {
        Self::All(Choice::Refuse)
    }
}

impl Allowed {
    /// Returns the components that are listed by name.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let names = match self {
            Self::All(_) => None,
            Self::Only(names) => Some(names),
        };
        names.into_iter().flatten().map(|name| name.trim())
    }

    pub fn allows(&self, component: &str) -> bool {
        matches!(self, Self::All(Choice::Allow)) || self.names().any(|name| name == component)
    }
}

impl RawScanRule {
    /// Returns the parties that the section names.
    pub fn signers(&self) -> impl Iterator<Item = &SignerName> {
        self.signers.get_ref().iter().map(Spanned::get_ref)
    }

    /// Checks the section. It must name some of `known`, and a quorum that they can reach.
    pub fn check(self, file: &TomlFile, known: &[Signer]) -> Result<ScanRule, LineError> {
        for name in self.signers.get_ref() {
            require_signer(file, name, known)?;
        }
        let signers: BTreeSet<_> = self.signers().cloned().collect();
        let (span, quorum) = match self.quorum {
            Some(quorum) => (quorum.span(), quorum.into_inner()),
            None => (self.signers.span(), 1),
        };
        if quorum == 0 {
            return Err(file.error_at(span, "a quorum of 0 would require no scan; raise it"));
        }
        if quorum > signers.len() {
            let message = format!(
                "{quorum} scan(s) are needed, and `signers` names {}; add a signer",
                signers.len()
            );
            return Err(file.error_at(span, message));
        }
        let exceptions = self.exception.into_iter().map(|exception| exception.check(file));
        Ok(ScanRule {
            signers,
            quorum,
            max_age: self.max_age,
            max_severity: match self.max_severity {
                MaxSeverity::None => None,
                MaxSeverity::Low => Some(Severity::Low),
                MaxSeverity::Medium => Some(Severity::Medium),
                MaxSeverity::High => Some(Severity::High),
                MaxSeverity::Critical => Some(Severity::Critical),
            },
            unrated: self.unrated,
            unfixed: self.unfixed,
            unscanned: self.unscanned,
            exceptions: exceptions.collect::<Result<_, _>>()?,
        })
    }
}

impl RawException {
    fn check(self, file: &TomlFile) -> Result<Exception, LineError> {
        if self.tools.get_ref().is_empty() {
            return Err(file.error_at(self.tools.span(), "name the tools that may run with it"));
        }
        let reason = self.reason.get_ref().trim().to_owned();
        if reason.is_empty() {
            return Err(file.error_at(self.reason.span(), "say why the finding is accepted"));
        }
        let text = match self.expires.get_ref() {
            toml::Value::String(text) => text.trim().to_owned(),
            other => other.to_string(),
        };
        let start =
            Date::strptime("%F", text).and_then(|date| Offset::UTC.to_timestamp(date.into()));
        let not_a_date = |_| file.error_at(self.expires.span(), "write a date, as in 2027-01-31");
        let expires = start.map_err(not_a_date)?;
        Ok(Exception { cve: self.cve, tools: self.tools.into_inner(), reason, expires })
    }
}

/// Fails unless one of `known` is called `name`.
pub(super) fn require_signer(
    file: &TomlFile,
    name: &Spanned<SignerName>,
    known: &[Signer],
) -> Result<(), LineError> {
    let wanted = name.get_ref();
    if known.iter().any(|signer| signer.name == *wanted) {
        return Ok(());
    }
    let advice = suggestion(wanted.as_str(), known.iter().map(|signer| signer.name.as_str()));
    Err(file.error_at(name.span(), format!("no signer is named \"{wanted}\"{advice}")))
}
