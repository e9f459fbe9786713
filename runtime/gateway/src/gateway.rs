//! One call's gateway: its rules, its secrets and its certificate authority.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use ampoule_admission::VerifiedImage;
use ampoule_admission::egress::EgressRule;
use ampoule_admission::policy::DummyRule;
use ampoule_base::text::suggestion;
use ampoule_protocol::{GATEWAY_CERTIFICATE, PROXY_ADDRESS};
use tokio::sync::Semaphore;

use crate::authority::Authority;
use crate::dummies::Dummies;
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
    pub(crate) dummies: Dummies,
    /// Whether the guest may speak to the gateway as if that were the origin, and not a proxy, and
    /// may send plain HTTP through a tunnel.
    pub(crate) takes_direct_connections: bool,
    pub(crate) authority: Authority,
    pub(crate) upstream: Upstream,
    /// Where requests are recorded. Each call of an MCP session has its own, and between them there
    /// is none.
    pub(crate) traffic: Mutex<Option<Traffic>>,
    /// The times at which the last second's requests came.
    pub(crate) recent_requests: Mutex<Vec<Instant>>,
    /// Counts the connections: each holds a clone, until the last of its tasks is gone.
    pub(crate) connections: Arc<()>,
    pub(crate) request_buffers: Arc<Semaphore>,
    pub(crate) response_buffers: Arc<Semaphore>,
}

/// What one call may reach, within what its image and the policy allow.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CallAccess<'a> {
    /// The call's own egress rules.
    pub hosts: Vec<EgressRule>,
    /// Whether those come from a callers file, so that no flag could add to them.
    pub is_from_callers_file: bool,
    /// The policy's secrets that the call may use, if that is not all of them.
    pub granted_secrets: Option<&'a SecretNames>,
    /// Secrets for an MCP server's dummies, beside those in the policy.
    pub own_secrets: &'a [DummyRule],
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
    /// Each request is recorded in `traffic`.
    pub fn new(
        image: &VerifiedImage,
        access: CallAccess<'_>,
        traffic: Traffic,
    ) -> Result<Option<Self>, GatewayError> {
        let CallAccess { hosts, is_from_callers_file, granted_secrets, own_secrets } = access;
        let manifest = image.manifest();
        let tool = &manifest.tool.name;
        let variables = || manifest.mcp.iter().flat_map(|server| &server.secrets);
        let has_dummy = |rule: &DummyRule| variables().any(|name| *name == rule.name);
        if let Some(rule) = own_secrets.iter().find(|rule| !has_dummy(rule)) {
            return Err(GatewayError::NoDummy {
                tool: tool.clone(),
                name: rule.name.clone(),
                advice: suggestion(&rule.name, variables()),
            });
        }
        let ceiling = manifest.capabilities.egress.clone();
        if ceiling.is_empty() || manifest.protocol == 1 {
            return match hosts.is_empty() {
                true => Ok(None),
                false => Err(GatewayError::NoNetwork { tool: tool.clone() }),
            };
        }
        let policy = image.egress_policy().clone();
        let more = image.gateway_rules();
        let get_bodies = more.get_bodies.clone();
        let rules = Rules {
            ceiling,
            call: hosts,
            is_from_callers_file,
            get_bodies,
            policy: policy.clone(),
        };

        // A secret that this call could not use is not even read.
        let is_granted = |source| granted_secrets.is_none_or(|granted| granted.contains(source));
        let secrets = policy.secrets.iter().filter(|secret| {
            secret.tools.as_ref().is_none_or(|tools| tools.contains(tool))
                && is_granted(&secret.source)
                && rules.check_origin(&secret.origin).is_ok()
        });
        let secrets = secrets.map(LoadedSecret::load).collect::<Result<_, _>>()?;
        let in_policy = more.dummies.iter().filter(|rule| {
            rule.tools.contains(tool) && has_dummy(rule) && is_granted(&rule.source)
        });
        let usable = own_secrets
            .iter()
            .chain(in_policy)
            .filter(|rule| rules.check_origin(&rule.origin).is_ok());
        let dummies = Dummies::load(tool, variables(), usable)?;
        let gateway = Self::from_parts(rules, secrets, traffic)?;
        Ok(Some(Self { dummies, takes_direct_connections: manifest.mcp.is_some(), ..gateway }))
    }

    pub(crate) fn from_parts(
        rules: Rules,
        secrets: Vec<LoadedSecret>,
        traffic: Traffic,
    ) -> Result<Self, GatewayError> {
        Ok(Self {
            authority: Authority::new()?,
            upstream: Upstream::new(rules.policy.clone())?,
            rules,
            secrets,
            dummies: Dummies::default(),
            takes_direct_connections: false,
            traffic: Some(traffic).into(),
            recent_requests: Mutex::default(),
            connections: Arc::default(),
            request_buffers: Semaphore::new(limits::HELD_BODIES).into(),
            response_buffers: Semaphore::new(limits::HELD_BODIES).into(),
        })
    }

    pub(crate) fn connection_count(&self) -> usize {
        Arc::strong_count(&self.connections) - 1
    }

    /// Takes the authority that a prepared guest has come to trust already.
    pub fn adopt(&mut self, authority: Authority) {
        self.authority = authority;
    }

    /// Returns, in PEM, the certificate of this call's authority, which the guest must trust.
    pub fn certificate(&self) -> String {
        self.authority.pem()
    }
}
