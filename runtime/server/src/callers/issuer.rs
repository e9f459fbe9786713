//! An OIDC issuer, as the callers file describes it.

use std::path::PathBuf;

use url::Url;

/// An OIDC issuer whose tokens can identify callers.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Issuer {
    /// The `iss` claim of its tokens.
    pub url: String,
    pub audience: String,
    pub keys: KeySource,
    /// The only root certificates that its server may use.
    pub ca_file: Option<PathBuf>,
    /// A bearer token that its server wants before it gives out its keys.
    pub token_file: Option<PathBuf>,
}

/// Where an issuer's public keys are.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeySource {
    /// The OIDC discovery document at this URL says where.
    Discovery(Url),
    Url(Url),
    File(PathBuf),
}

impl KeySource {
    /// Reads a URL from which nobody on the network can substitute keys.
    pub fn secure_url(text: &str) -> Option<Url> {
        let is_loopback = |url: &Url| match url.host() {
            Some(url::Host::Ipv4(address)) => address.is_loopback(),
            Some(url::Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(url::Host::Domain("localhost")),
        };
        let url = Url::parse(text.trim()).ok();
        url.filter(|url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)))
    }
}
