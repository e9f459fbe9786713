//! Reads egress rules, and matches requests against them.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use ampoule_base::InvalidValue;
use url::Host;

use super::target::parse_host;
use super::{Origin, Target};

/// A set of HTTP requests to allow, written as `[METHOD,… ][SCHEME://]HOST[:PORT][/PATH]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EgressRule {
    /// The allowed methods. An empty set allows any.
    methods: BTreeSet<String>,
    /// Whether the scheme must be `https` or `http`. `None` allows both.
    is_tls: Option<bool>,
    hosts: Hosts,
    ports: Ports,
    /// The allowed prefix of the path, with no final `/`. An empty one allows any path.
    path: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Hosts {
    Any,
    /// The names below this one, at any depth, and not the name itself.
    Below(String),
    One(Host),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Ports {
    /// The scheme's own port, which is 443 with TLS and 80 without.
    Usual,
    Any,
    One(u16),
}

impl EgressRule {
    /// Returns whether the rule could allow some request to `origin`.
    pub fn reaches(&self, origin: &Origin) -> bool {
        let has_host = match (&self.hosts, &origin.host) {
            (Hosts::Any, _) => true,
            (Hosts::Below(parent), Host::Domain(name)) => {
                name.strip_suffix(parent).is_some_and(|front| front.ends_with('.'))
            }
            (Hosts::Below(_), _) => false,
            (Hosts::One(host), other) => host == other,
        };
        let has_port = match self.ports {
            Ports::Usual => origin.port == Origin::usual_port(origin.is_tls),
            Ports::Any => true,
            Ports::One(port) => origin.port == port,
        };
        has_host && has_port && self.is_tls.is_none_or(|is_tls| is_tls == origin.is_tls)
    }

    /// Returns whether the rule allows a request. A path matches in whole segments, and one that
    /// [`Target::may_climb`] matches only a rule that has no path.
    pub fn allows(&self, method: &str, target: &Target) -> bool {
        let rest = target.path.strip_prefix(&self.path);
        let is_below = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        self.reaches(&target.origin)
            && (self.methods.is_empty() || self.methods.contains(method))
            && (self.path.is_empty() || (is_below && !target.may_climb()))
    }

    fn parse(text: &str) -> Option<Self> {
        let (methods, address) = text.rsplit_once(char::is_whitespace).unwrap_or(("", text));
        let methods =
            methods.split_terminator(',').map(|method| method.trim().to_ascii_uppercase());
        let methods: BTreeSet<_> = methods.collect();
        let (is_tls, address) = match address.split_once("://") {
            Some(("https", rest)) => (Some(true), rest),
            Some(("http", rest)) => (Some(false), rest),
            Some(_) => return None,
            None => (None, address),
        };
        let (authority, path) = address.split_at(address.find('/').unwrap_or(address.len()));
        let (host, ports) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, "*")) => (host, Ports::Any),
            Some((host, port)) => (host, Ports::One(port.parse().ok().filter(|port| *port > 0)?)),
            None => (authority, Ports::Usual),
        };
        let hosts = match host.strip_prefix("*.").map(parse_host) {
            _ if host == "*" => Hosts::Any,
            Some(Some(Host::Domain(parent))) => Hosts::Below(parent),
            Some(_) => return None,
            None => Hosts::One(parse_host(host)?),
        };
        let target: Target = format!("http://host{path}").parse().ok()?;
        let is_word = |method: &String| {
            !method.is_empty() && method.bytes().all(|byte| byte.is_ascii_alphabetic())
        };
        let is_plain =
            methods.iter().all(is_word) && !path.contains(['?', '#', '*']) && !target.may_climb();
        let path = target.path.trim_end_matches('/').into();
        is_plain.then_some(Self { methods, is_tls, hosts, ports, path })
    }
}

impl FromStr for EgressRule {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let expected = "one rule, like api.example.org, *.example.org:8443 or `GET example.org/v1`";
        Self::parse(text.trim()).ok_or_else(|| InvalidValue::new(text, expected))
    }
}

impl fmt::Display for EgressRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.methods.is_empty() {
            write!(f, "{} ", Vec::from_iter(self.methods.iter().map(String::as_str)).join(","))?;
        }
        f.write_str(self.is_tls.map_or("", |is_tls| if is_tls { "https://" } else { "http://" }))?;
        match &self.hosts {
            Hosts::Any => f.write_str("*"),
            Hosts::Below(parent) => write!(f, "*.{parent}"),
            Hosts::One(host) => write!(f, "{host}"),
        }?;
        match self.ports {
            Ports::Usual => Ok(()),
            Ports::Any => f.write_str(":*"),
            Ports::One(port) => write!(f, ":{port}"),
        }?;
        f.write_str(&self.path)
    }
}

ampoule_base::serde_as_text!(EgressRule);
