//! `[egress]`: what the gateway enforces on every call, beyond the image's and the call's lists.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::num::NonZero;
use std::path::PathBuf;

use ampoule_base::text::excerpt;
use ampoule_base::{InvalidValue, Size};
use ipnet::IpNet;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;
use url::Url;

use crate::ToolName;
use crate::egress::{EgressRule, Origin};

/// The policy's `[egress]` section, which bounds the HTTP requests of every call.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct EgressPolicy {
    /// The requests that any call may be allowed. `None` leaves the choice to each call, and an
    /// empty list allows nothing.
    pub allow: Option<Vec<EgressRule>>,
    /// The private and special ranges that may be reached all the same.
    pub allow_addresses: Vec<AddressRange>,
    /// The proxy through which the gateway sends requests, if any.
    pub proxy: Option<UpstreamProxy>,
    /// The files of root certificates that are trusted beside the host's own.
    pub roots: Vec<PathBuf>,
    /// The content types that the body of a request or a response may have. `None` allows any.
    pub content_types: Option<Vec<MediaRange>>,
    /// The most requests that one call may make.
    pub max_requests: NonZero<u32>,
    /// The most requests that one call may make in a second.
    pub max_requests_a_second: NonZero<u32>,
    /// The largest body of a request.
    pub max_request_size: Size,
    /// The largest body of a response.
    pub max_response_size: Size,
    /// The largest body that can be searched, both as sent and once decoded.
    pub max_inspected_size: Size,
    /// The patterns that stop a request or a response.
    pub deny: Vec<DenyRule>,
    /// The headers that the gateway adds to requests.
    #[serde(rename = "secret")]
    pub secrets: Vec<Secret>,
}

impl Default for EgressPolicy {
    fn default() -> Self {
        Self {
            allow: None,
            allow_addresses: Vec::new(),
            proxy: None,
            roots: Vec::new(),
            content_types: None,
            max_requests: const { NonZero::new(1000).unwrap() },
            max_requests_a_second: const { NonZero::new(100).unwrap() },
            max_request_size: Size::mib(16),
            max_response_size: Size::mib(256),
            max_inspected_size: Size::mib(16),
            deny: Vec::new(),
            secrets: Vec::new(),
        }
    }
}

/// One IP address, or a range such as `10.1.0.0/16`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct AddressRange(pub IpNet);

impl TryFrom<String> for AddressRange {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        let range = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(Into::into));
        range
            .map(Self)
            .map_err(|_| InvalidValue::new(&text, "an address or range, like 10.1.0.0/16"))
    }
}

/// The URL of an HTTP proxy. `Debug` shows only its origin, since the URL may hold a password.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct UpstreamProxy(pub Url);

impl TryFrom<String> for UpstreamProxy {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url =
            Url::parse(text.trim()).ok().filter(|url| url.scheme() == "http" && url.path() == "/");
        url.map(Self).ok_or("write a proxy as http://[USER:PASSWORD@]HOST:PORT")
    }
}

impl std::fmt::Debug for UpstreamProxy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

/// One content type such as `text/plain`, or a family of them such as `text/*`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct MediaRange(String);

impl TryFrom<String> for MediaRange {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        let range = text.trim().to_ascii_lowercase();
        let is_token = |text: &str| {
            !text.is_empty()
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
        };
        let parts = range.split_once('/');
        let is_valid =
            parts.is_some_and(|(kind, sub)| is_token(kind) && (sub == "*" || is_token(sub)));
        let invalid =
            || InvalidValue::new(&text, "a content type, like application/json or text/*");
        is_valid.then_some(Self(range)).ok_or_else(invalid)
    }
}

impl MediaRange {
    /// Returns whether the range covers `essence`, a content type in lower case with no parameters.
    pub fn contains(&self, essence: &str) -> bool {
        self.0.strip_suffix('*').map_or(essence == self.0, |kind| essence.starts_with(kind))
    }
}

/// A pattern that stops any request or response in which it is found.
#[derive(Debug, Deserialize)]
#[serde(try_from = "RawDenyRule")]
pub struct DenyRule {
    /// The regular expression to search for.
    pub pattern: Regex,
    /// Where to search. There is at least one place.
    pub places: BTreeSet<Place>,
}

/// A part of a request or a response that a [`DenyRule`] can search.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    /// The request's URL.
    Url,
    /// The request's headers.
    RequestHeaders,
    /// The request's body.
    RequestBody,
    /// The response's headers.
    ResponseHeaders,
    /// The response's body.
    ResponseBody,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawDenyRule {
    pattern: String,
    r#in: BTreeSet<Place>,
}

impl TryFrom<RawDenyRule> for DenyRule {
    type Error = String;

    fn try_from(RawDenyRule { pattern, r#in: places }: RawDenyRule) -> Result<Self, String> {
        if places.is_empty() {
            return Err("`in` is empty, so this pattern would deny nothing".into());
        }
        let compiled = RegexBuilder::new(&pattern).build().map_err(|error| {
            let cause = error.to_string();
            let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("`{}` is not a regular expression: {cause}", excerpt(&pattern))
        });
        Ok(Self { pattern: compiled?, places })
    }
}

/// A header that the gateway adds, so that the guest never holds its value.
#[derive(Debug, Deserialize)]
#[serde(try_from = "RawSecret")]
pub struct Secret {
    /// The only origin whose requests get the header.
    pub origin: Origin,
    /// The header's name, in lower case.
    pub header: String,
    /// The text that goes before the value and is no secret, such as `Bearer `.
    pub prefix: String,
    /// Where the value is read from.
    pub source: SecretSource,
    /// The tools whose requests get the header. `None` means every tool.
    pub tools: Option<BTreeSet<ToolName>>,
}

/// Where the gateway reads a secret's value.
#[derive(Debug)]
pub enum SecretSource {
    /// The value is in this file.
    File(PathBuf),
    /// The value is in this environment variable.
    Variable(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawSecret {
    origin: Origin,
    header: String,
    #[serde(default)]
    prefix: String,
    file: Option<PathBuf>,
    variable: Option<String>,
    tools: Option<BTreeSet<ToolName>>,
}

impl TryFrom<RawSecret> for Secret {
    type Error = &'static str;

    fn try_from(raw: RawSecret) -> Result<Self, Self::Error> {
        let source = secret_source(raw.file, raw.variable)?;
        let header = header_name(&raw.header)?;
        Ok(Self { origin: raw.origin, header, prefix: raw.prefix, source, tools: raw.tools })
    }
}

pub(super) fn secret_source(
    file: Option<PathBuf>,
    variable: Option<String>,
) -> Result<SecretSource, &'static str> {
    match (file, variable) {
        (Some(path), None) => Ok(SecretSource::File(path)),
        (None, Some(name)) => Ok(SecretSource::Variable(name.trim().into())),
        _ => Err("give a secret exactly one of `file` and `variable`"),
    }
}

/// Checks the name of a header that is to carry a secret, and returns it in lower case.
pub(super) fn header_name(text: &str) -> Result<String, &'static str> {
    let header = text.trim().to_ascii_lowercase();
    let is_name =
        !header.is_empty() && header.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !is_name || ["host", "content-length", "transfer-encoding", "connection"].contains(&&*header)
    {
        return Err(
            "`header` must be a header's name, like Authorization, that does not frame the request",
        );
    }
    Ok(header)
}
