//! One call's gateway: its rules, its secrets and its certificate authority.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use ampoule_admission::VerifiedImage;
use ampoule_admission::egress::EgressRule;
use ampoule_protocol::{GATEWAY_CERTIFICATE, PROXY_ADDRESS};
use tokio::sync::Semaphore;

use crate::authority::Authority;
use crate::rules::Rules;
use crate::secrets::{LoadedSecret, SecretNames};
use crate::traffic::Traffic;
use crate::upstream::Upstream;
use crate::{GatewayError, limits};

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const CERTIFICATE_VARIABLES: [&str; 4] =
    ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"];

/// The only way out of one call's guest. [`crate::Tunnels`] runs it.
pub struct Gateway {
    pub(crate) rules: Rules,
    pub(crate) secrets: Vec<LoadedSecret>,
    pub(crate) authority: Authority,
    pub(crate) upstream: Upstream,
    pub(crate) traffic: Traffic,
    /// The times at which the last second's requests came.
    pub(crate) recent_requests: Mutex<Vec<Instant>>,
    /// Counts the connections: each holds a clone, until the last of its tasks is gone.
    pub(crate) connections: Arc<()>,
    pub(crate) request_buffers: Arc<Semaphore>,
    pub(crate) response_buffers: Arc<Semaphore>,
}

/// Returns the environment variables that lead a tool to the gateway, as `NAME=value`.
pub fn environment() -> impl Iterator<Item = String> {
    let proxies = PROXY_VARIABLES.map(|name| format!("{name}=http://{PROXY_ADDRESS}"));
    proxies
        .into_iter()
        .chain(CERTIFICATE_VARIABLES.map(|name| format!("{name}={GATEWAY_CERTIFICATE}")))
}

impl Gateway {
    /// Makes the gateway of one call, or returns `None` for an image that has no network.
    ///
    /// `allowed` holds the call's own egress rules, and each request is recorded in `traffic`. Of the
    /// policy's secrets it adds only those in `granted`, if that is given.
    pub fn new(
        image: &VerifiedImage,
        allowed: Vec<EgressRule>,
        granted: Option<&SecretNames>,
        traffic: Traffic,
    ) -> Result<Option<Self>, GatewayError> {
        let tool = &image.manifest().tool.name;
        let ceiling = image.manifest().capabilities.egress.clone();
        if ceiling.is_empty() || image.manifest().protocol == 1 {
            return match allowed.is_empty() {
                true => Ok(None),
                false => Err(GatewayError::NoNetwork { tool: tool.clone() }),
            };
        }
        let policy = image.egress_policy().clone();
        let rules = Rules { ceiling, call: allowed, policy: policy.clone() };
        // A secret that this call could not use is not even read.
        let secrets = policy.secrets.iter().filter(|secret| {
            secret.tools.as_ref().is_none_or(|tools| tools.contains(tool))
                && granted.is_none_or(|granted| granted.contains(secret))
                && rules.check_origin(&secret.origin).is_ok()
        });
        let secrets = secrets.map(LoadedSecret::load).collect::<Result<_, _>>()?;
        Self::from_parts(rules, secrets, traffic).map(Some)
    }

    pub(crate) fn from_parts(
        rules: Rules,
        secrets: Vec<LoadedSecret>,
        traffic: Traffic,
    ) -> Result<Self, GatewayError> {
        Ok(Self {
            authority: Authority::new().map_err(|source| GatewayError::Authority { source })?,
            upstream: Upstream::new(rules.policy.clone())?,
            rules,
            secrets,
            traffic,
            recent_requests: Mutex::default(),
            connections: Arc::default(),
            request_buffers: Semaphore::new(limits::HELD_BODIES).into(),
            response_buffers: Semaphore::new(limits::HELD_BODIES).into(),
        })
    }

    pub(crate) fn connection_count(&self) -> usize {
        Arc::strong_count(&self.connections) - 1
    }

    /// Returns, in PEM, the certificate of this call's authority, which the guest must trust.
    pub fn certificate(&self) -> String {
        self.authority.pem()
    }
}
