//! Where a request goes, in one normal spelling. That spelling is both checked and sent.

use std::fmt;
use std::str::FromStr;

use ampoule_base::InvalidValue;
use percent_encoding::percent_decode;
use url::{Host, Url};

/// The scheme, host and port that a request goes to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    /// Whether the scheme is `https`, as opposed to `http`.
    pub is_tls: bool,
    /// The host's address, or its name in lower-case ASCII with no final dot.
    pub host: Host,
    /// The port, even if it is the scheme's usual one.
    pub port: u16,
}

/// The URL of a request, in normal form.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    /// The scheme, host and port.
    pub origin: Origin,
    /// The path, with no dot segments and no escape that changes nothing.
    pub path: String,
    /// The query, without its `?`.
    pub query: Option<String>,
}

/// Reads a host. A name comes back in lower-case ASCII with no final dot, and every spelling of an
/// IPv4 address becomes that address.
pub(super) fn parse_host(text: &str) -> Option<Host> {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    match Host::parse(text).ok()? {
        Host::Domain(name) => {
            let name = name.strip_suffix('.').unwrap_or(&name);
            (name.len() <= 253 && name.split('.').all(is_label)).then(|| Host::Domain(name.into()))
        }
        address => Some(address),
    }
}

/// Returns `path` with its percent escapes in RFC 3986's normal form.
fn normalise_escapes(path: &str) -> String {
    let mut pieces = path.split('%');
    let mut normal = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let escape = piece
            .split_at_checked(2)
            .filter(|(hex, _)| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
        normal +=
            &match escape.and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest))) {
                Some((byte, rest)) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                    format!("{}{rest}", byte as char)
                }
                Some((byte, rest)) => format!("%{byte:02X}{rest}"),
                // A `%` that was left bare could form a new escape with what follows.
                None => format!("%25{piece}"),
            };
    }
    normal
}

impl Origin {
    /// Returns the port that a URL means when it states none.
    pub fn usual_port(is_tls: bool) -> u16 {
        if is_tls { 443 } else { 80 }
    }

    /// Reads `HOST[:PORT]`, as in a `Host` header.
    pub fn from_authority(is_tls: bool, authority: &str) -> Option<Self> {
        let scheme = if is_tls { "https" } else { "http" };
        let is_bare = !authority.contains(['/', '\\', '?', '#', '@']);
        format!("{scheme}://{authority}").parse().ok().filter(|_| is_bare)
    }

    /// Returns `HOST[:PORT]`, with the port only if it is not the usual one.
    pub fn authority(&self) -> String {
        match self.port == Self::usual_port(self.is_tls) {
            true => self.host.to_string(),
            false => format!("{}:{}", self.host, self.port),
        }
    }
}

impl Target {
    /// Returns the path and the query, as a request line has them.
    pub fn path_and_query(&self) -> String {
        self.query.as_ref().map_or(self.path.clone(), |query| format!("{}?{query}", self.path))
    }

    /// Returns whether some server might still read a `..` in the path: through an escaped slash, a
    /// second decoding, a `;` parameter, or padding.
    pub fn may_climb(&self) -> bool {
        let mut path = self.path.as_bytes().to_vec();
        for _ in 0..4 {
            path = percent_decode(&path).collect();
        }
        let climbs = |segment: &[u8]| {
            let name = segment.split(|byte| b";?#\0".contains(byte)).next().unwrap_or_default();
            let visible: Vec<_> = name.iter().filter(|&&byte| byte > b' ').collect();
            visible.len() >= 2 && visible.iter().all(|&&byte| byte == b'.')
        };
        percent_decode(&path).ne(path.iter().copied())
            || str::from_utf8(&path).is_err()
            || path.split(|byte| b"/\\".contains(byte)).any(climbs)
    }
}

impl FromStr for Target {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let parse = || {
            let url = Url::parse(text).ok()?;
            let is_tls = url.scheme() == "https";
            let is_plain = url.username().is_empty() && url.password().is_none();
            let host = parse_host(url.host_str()?)?;
            let port = url.port_or_known_default()?;
            (is_plain && (is_tls || url.scheme() == "http")).then(|| Self {
                origin: Origin { is_tls, host, port },
                path: normalise_escapes(url.path()),
                query: url.query().map(Into::into),
            })
        };
        parse()
            .ok_or_else(|| InvalidValue::new(text, "an http:// or https:// URL with no user name"))
    }
}

impl FromStr for Origin {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let target = text.parse::<Target>().ok().filter(|target| target.path_and_query() == "/");
        let invalid =
            || InvalidValue::new(text, "an origin with no path, like https://api.example.org");
        target.map(|target| target.origin).ok_or_else(invalid)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.is_tls { "https" } else { "http" }, self.authority())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.path_and_query())
    }
}

ampoule_base::serde_as_text!(Origin);
