//! Where a request goes, in one spelling. What is checked is this, and so is what is sent.

use std::fmt;
use std::str::FromStr;

use ampoule_base::InvalidValue;
use percent_encoding::percent_decode;
use url::{Host, Url};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    pub is_tls: bool,
    pub host: Host,
    pub port: u16,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub origin: Origin,
    /// With no dot segments, and no escape that changes nothing.
    pub path: String,
    pub query: Option<String>,
}

/// Lower case, ASCII, and with no final dot. Every spelling of an IPv4 address becomes that address.
pub(super) fn parse_host(text: &str) -> Option<Host> {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
    };
    match Host::parse(text).ok()? {
        Host::Domain(name) => {
            let name = name.strip_suffix('.').unwrap_or(&name);
            (name.len() <= 253 && name.split('.').all(is_label)).then(|| Host::Domain(name.into()))
        }
        address => Some(address),
    }
}

/// RFC 3986's normal form for escapes.
fn normalise_escapes(path: &str) -> String {
    let mut pieces = path.split('%');
    let mut normal = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let escape = piece
            .split_at_checked(2)
            .filter(|(hex, _)| hex.bytes().all(|it| it.is_ascii_hexdigit()));
        normal +=
            &match escape.and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest))) {
                Some((byte, rest)) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                    format!("{}{rest}", byte as char)
                }
                Some((byte, rest)) => format!("%{byte:02X}{rest}"),
                // Left bare, it could form a new escape with what follows.
                None => format!("%25{piece}"),
            };
    }
    normal
}

impl Origin {
    pub fn usual_port(is_tls: bool) -> u16 {
        if is_tls { 443 } else { 80 }
    }

    /// From `HOST[:PORT]`, as in a `Host` header.
    pub fn from_authority(is_tls: bool, authority: &str) -> Option<Self> {
        let scheme = if is_tls { "https" } else { "http" };
        let is_bare = !authority.contains(['/', '\\', '?', '#', '@']);
        format!("{scheme}://{authority}").parse().ok().filter(|_| is_bare)
    }

    pub fn authority(&self) -> String {
        match self.port == Self::usual_port(self.is_tls) {
            true => self.host.to_string(),
            false => format!("{}:{}", self.host, self.port),
        }
    }
}

impl Target {
    pub fn path_and_query(&self) -> String {
        self.query.as_ref().map_or(self.path.clone(), |query| format!("{}?{query}", self.path))
    }

    /// Whether some server might still read a step upwards in the path: through an escaped slash,
    /// a second decoding, a `;` parameter, or padding.
    pub fn may_climb(&self) -> bool {
        let mut path = self.path.as_bytes().to_vec();
        for _ in 0..4 {
            path = percent_decode(&path).collect();
        }
        let climbs = |segment: &[u8]| {
            let name = segment.split(|it| b";?#\0".contains(it)).next().unwrap_or_default();
            let visible: Vec<_> = name.iter().filter(|&&it| it > b' ').collect();
            visible.len() >= 2 && visible.iter().all(|&&it| it == b'.')
        };
        percent_decode(&path).ne(path.iter().copied())
            || str::from_utf8(&path).is_err()
            || path.split(|it| b"/\\".contains(it)).any(climbs)
    }
}

impl FromStr for Target {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let parse = || {
            let url = Url::parse(text).ok()?;
            let is_tls = url.scheme() == "https";
            let is_plain = url.username().is_empty() && url.password().is_none();
            let (host, port) = (parse_host(url.host_str()?)?, url.port_or_known_default()?);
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
        let target = text.parse::<Target>().ok().filter(|it| it.path_and_query() == "/");
        let invalid =
            || InvalidValue::new(text, "an origin with no path, like https://api.example.org");
        target.map(|it| it.origin).ok_or_else(invalid)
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
