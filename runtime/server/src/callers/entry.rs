//! The table of one caller or one group in the callers file, and whom it means.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::PathBuf;

use ampoule_admission::egress::EgressRule;
use ampoule_base::{Size, Span};
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::rate::Rate;

/// The name that stands for every tool.
pub const ALL_TOOLS: &str = "*";

/// Who a token has proved a caller to be.
pub enum Identity<'a> {
    /// The holder of a bearer token for this name, or a socket's user.
    Named(&'a str),
    /// The subject of a JWT from the issuer of this name.
    Issued { issuer: &'a str, subject: &'a str, claims: &'a Value },
}

/// The table of one caller or one group.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Entry {
    pub groups: Vec<Spanned<String>>,
    pub identities: Vec<Spanned<IdentityRule>>,
    pub tools: Vec<Spanned<String>>,
    pub hosts: Vec<EgressRule>,
    pub secrets: Vec<String>,
    pub folders: BTreeMap<String, Spanned<PathBuf>>,
    pub shares: BTreeMap<String, Spanned<PathBuf>>,
    pub server_folders: BTreeMap<String, Spanned<PathBuf>>,
    pub timeout: Option<Span>,
    pub memory: Option<Size>,
    pub max_output: Option<Size>,
    pub concurrency: Option<NonZero<usize>>,
    pub rate: Option<Rate>,
    pub storage: Option<Size>,
    pub keep_files: Option<Span>,
    pub metrics: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IdentityRule {
    pub issuer: String,
    /// The `sub` claim, or its start followed by `*`.
    pub subject: Option<String>,
    /// Claims that must have these values, or be lists that hold them.
    #[serde(default)]
    pub claims: BTreeMap<String, Value>,
}

impl IdentityRule {
    pub fn matches(&self, identity: &Identity<'_>) -> bool {
        let Identity::Issued { issuer, subject, claims } = identity else { return false };
        let is_subject = |pattern: &String| match pattern.strip_suffix('*') {
            Some(start) => subject.starts_with(start),
            None => pattern == subject,
        };
        let has_claim = |(name, wanted): (&String, &Value)| match &claims[name] {
            Value::Array(values) => values.contains(wanted),
            value => value == wanted,
        };
        self.issuer == *issuer
            && self.subject.as_ref().is_none_or(is_subject)
            && self.claims.iter().all(has_claim)
    }
}
