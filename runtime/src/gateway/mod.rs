//! The egress gateway: a guest's only way out, made for one call and denying by default.
//!
//! `tunnels` carries connections off the channel, `front` speaks proxy and TLS on them, `exchange`
//! inspects each request and response by `rules`, and `upstream` reaches the real server.

mod address;
mod authority;
mod body;
mod exchange;
mod front;
mod rules;
mod secrets;
mod traffic;
mod tunnels;
mod upstream;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use ampoule_attestations::VerifiedImage;
use ampoule_attestations::egress::EgressRule;
use ampoule_protocol::{GATEWAY_CERTIFICATE, PROXY_ADDRESS};
use tokio::sync::Semaphore;

use self::authority::Authority;
use self::rules::Rules;
use self::secrets::LoadedSecret;
pub use self::traffic::{Denial, Exchange, Traffic};
pub(crate) use self::tunnels::Tunnels;
use self::upstream::Upstream;
use crate::{RunError, limits};

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const CERTIFICATE_VARIABLES: [&str; 4] =
    ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"];

pub(crate) struct Gateway {
    rules: Rules,
    secrets: Vec<LoadedSecret>,
    authority: Authority,
    upstream: Upstream,
    traffic: Traffic,
    /// When the last second's requests came.
    recent: Mutex<Vec<Instant>>,
    /// Each connection holds a clone, until the last of its tasks is gone.
    connections: Arc<()>,
    held_requests: Arc<Semaphore>,
    held_responses: Arc<Semaphore>,
}

/// What leads a tool to the gateway, as `NAME=value`.
pub(crate) fn environment() -> impl Iterator<Item = String> {
    let proxies = PROXY_VARIABLES.map(|name| format!("{name}=http://{PROXY_ADDRESS}"));
    proxies
        .into_iter()
        .chain(CERTIFICATE_VARIABLES.map(|name| format!("{name}={GATEWAY_CERTIFICATE}")))
}

impl Gateway {
    /// `None` for an image that has no network.
    pub fn new(
        image: &VerifiedImage,
        allowed: Vec<EgressRule>,
        traffic: Traffic,
    ) -> Result<Option<Self>, RunError> {
        let (tool, ceiling) =
            (&image.manifest().tool.name, image.manifest().capabilities.egress.clone());
        if ceiling.is_empty() || image.manifest().protocol == 1 {
            return match allowed.is_empty() {
                true => Ok(None),
                false => Err(RunError::Request(format!(
                    "{tool}'s image has no network, so no host can be allowed\n  \
                     hint: a recipe asks for one with `egress`"
                ))),
            };
        }
        let policy = image.egress_policy().clone();
        let rules = Rules { ceiling, call: allowed, policy: policy.clone() };
        // A secret that this call could not use is not even read.
        let secrets = policy.secrets.iter().filter(|secret| {
            secret.tools.as_ref().is_none_or(|it| it.contains(tool))
                && rules.check_origin(&secret.origin).is_ok()
        });
        let secrets = secrets.map(LoadedSecret::load).collect::<Result<_, _>>()?;
        Self::with(rules, secrets, traffic).map(Some)
    }

    fn with(rules: Rules, secrets: Vec<LoadedSecret>, traffic: Traffic) -> Result<Self, RunError> {
        Ok(Self {
            authority: Authority::new().map_err(std::io::Error::other)?,
            upstream: Upstream::new(rules.policy.clone())?,
            rules,
            secrets,
            traffic,
            recent: Mutex::default(),
            connections: Arc::default(),
            held_requests: Semaphore::new(limits::HELD_BODIES).into(),
            held_responses: Semaphore::new(limits::HELD_BODIES).into(),
        })
    }

    fn connection_count(&self) -> usize {
        Arc::strong_count(&self.connections) - 1
    }

    pub fn certificate(&self) -> String {
        self.authority.pem()
    }
}
