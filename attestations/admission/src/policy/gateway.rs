//! The settings of `[egress]` that [`EgressPolicy`] has no field for, since it was released as
//! exhaustive.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use ampoule_base::Size;
use serde::Deserialize;

use super::egress::{
    AddressRange, DenyRule, EgressPolicy, MediaRange, Secret, SecretSource, UpstreamProxy,
    header_name, secret_source,
};
use crate::ToolName;
use crate::egress::{EgressRule, Origin};
use crate::manifest::mcp::check_secret_name;

/// The rest of the policy's `[egress]` section.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct GatewayRules {
    /// The GET requests that may have a body.
    pub get_bodies: Vec<EgressRule>,
    /// The secrets that take the place of MCP servers' dummies.
    pub dummies: Vec<DummyRule>,
}

/// Where the gateway may replace the dummy in one of a server's variables with the real secret.
///
/// Only one header or parameter gets it. Elsewhere in a request, the origin might store it for the
/// server to read back.
#[derive(Debug, Deserialize)]
#[serde(try_from = "RawDummyRule")]
#[non_exhaustive]
pub struct DummyRule {
    /// The server's variable that holds the dummy.
    pub name: String,
    /// The only origin whose requests get the secret.
    pub origin: Origin,
    /// The only part of a request that gets it.
    pub place: SecretPlace,
    /// Where the secret is read from.
    pub source: SecretSource,
    /// The servers that a rule of the policy is for.
    pub tools: BTreeSet<ToolName>,
}

/// The part of a request that carries a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SecretPlace {
    /// The header of this name, which is in lower case.
    Header(String),
    /// The parameter of this name in the URL's query.
    Query(String),
    /// The user or the password of HTTP's Basic authentication.
    Basic,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawDummyRule {
    name: String,
    origin: Origin,
    header: Option<String>,
    query: Option<String>,
    #[serde(default)]
    basic: bool,
    file: Option<PathBuf>,
    variable: Option<String>,
    tools: BTreeSet<ToolName>,
}

/// The whole `[egress]` section, as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct RawEgress {
    allow: Option<Vec<EgressRule>>,
    allow_addresses: Vec<AddressRange>,
    proxy: Option<UpstreamProxy>,
    roots: Vec<PathBuf>,
    content_types: Option<Vec<MediaRange>>,
    max_requests: Option<NonZero<u32>>,
    max_requests_a_second: Option<NonZero<u32>>,
    max_request_size: Option<Size>,
    max_response_size: Option<Size>,
    max_inspected_size: Option<Size>,
    deny: Vec<DenyRule>,
    secret: Vec<Secret>,
    get_bodies: Vec<EgressRule>,
    dummy: Vec<DummyRule>,
}

impl RawEgress {
    /// Fills in the defaults, and resolves relative paths against `folder`, which holds the policy.
    pub fn resolve(mut self, folder: &Path) -> (EgressPolicy, GatewayRules) {
        let sources = self.secret.iter_mut().map(|secret| &mut secret.source);
        let sources = sources.chain(self.dummy.iter_mut().map(|rule| &mut rule.source));
        let files = sources.filter_map(|source| match source {
            SecretSource::File(path) => Some(path),
            SecretSource::Variable(_) => None,
        });
        self.roots.iter_mut().chain(files).for_each(|path| *path = folder.join(&path));

        let usual = EgressPolicy::default();
        let policy = EgressPolicy {
            allow: self.allow,
            allow_addresses: self.allow_addresses,
            proxy: self.proxy,
            roots: self.roots,
            content_types: self.content_types,
            max_requests: self.max_requests.unwrap_or(usual.max_requests),
            max_requests_a_second: self
                .max_requests_a_second
                .unwrap_or(usual.max_requests_a_second),
            max_request_size: self.max_request_size.unwrap_or(usual.max_request_size),
            max_response_size: self.max_response_size.unwrap_or(usual.max_response_size),
            max_inspected_size: self.max_inspected_size.unwrap_or(usual.max_inspected_size),
            deny: self.deny,
            secrets: self.secret,
        };
        (policy, GatewayRules { get_bodies: self.get_bodies, dummies: self.dummy })
    }
}

impl TryFrom<RawDummyRule> for DummyRule {
    type Error = String;

    fn try_from(raw: RawDummyRule) -> Result<Self, String> {
        let name = raw.name.trim().to_owned();
        check_secret_name(&name)?;
        let place = match (raw.header, raw.query, raw.basic) {
            (header, None, false) => {
                SecretPlace::Header(header_name(header.as_deref().unwrap_or("authorization"))?)
            }
            (None, None, true) => SecretPlace::Basic,
            (None, Some(parameter), false) => SecretPlace::Query(parameter.trim().into()),
            _ => return Err("give a dummy at most one of `header`, `query` and `basic`".into()),
        };
        let source = secret_source(raw.file, raw.variable)?;
        Ok(Self { name, origin: raw.origin, place, source, tools: raw.tools })
    }
}

impl FromStr for DummyRule {
    type Err = String;

    /// Reads `NAME=ORIGIN[,header=HEADER|,query=PARAMETER|,basic]`, where this process has the secret in its
    /// own variable `NAME`. An error never quotes the text, which may be a secret by mistake.
    fn from_str(text: &str) -> Result<Self, String> {
        let form = "write NAME=ORIGIN, like GITHUB_TOKEN=https://api.github.com, and then any \
                    `,header=HEADER`, `,query=PARAMETER` or `,basic`; the secret itself goes in the variable NAME";
        let (name, rest) = text.split_once('=').ok_or(form)?;
        let (origin, place) = rest.split_once(',').unwrap_or((rest, "header=authorization"));
        let basic = place.trim() == "basic";
        let (header, query) = match place.trim().split_once('=') {
            Some(("header", header)) => (Some(header.into()), None),
            Some(("query", parameter)) => (None, Some(parameter.into())),
            _ if basic => (None, None),
            _ => return Err(form.into()),
        };
        Self::try_from(RawDummyRule {
            name: name.into(),
            origin: origin.trim().parse().map_err(|_| form)?,
            header,
            query,
            basic,
            file: None,
            variable: Some(name.into()),
            tools: BTreeSet::new(),
        })
    }
}
