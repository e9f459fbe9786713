//! What an operator lets any one call have. No request can ask for more.

use ampoule_admission::egress::EgressRule;
use ampoule_admission::manifest::Capabilities;
use ampoule_base::{Size, Span};

use crate::Request;
use crate::error::RequestError;

/// The most that a [`crate::Pool`] lets one call have. An image's own limit applies where it is
/// lower, and `None` leaves the matter to the image, the policy and the request.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Grants {
    /// The most time for one call. A request for more is refused.
    pub timeout: Option<Span>,
    /// The most stdout, stderr and files from one call.
    pub max_output: Option<Size>,
    /// The hosts that a tool with a network may reach. A request may name some of these very rules,
    /// and one that names none gets them all.
    pub hosts: Option<Vec<EgressRule>>,
}

impl Grants {
    /// Fails if `request` asks for more than is granted.
    pub(crate) fn check(&self, request: &Request) -> Result<(), RequestError> {
        if let Some((wanted, granted)) = request.timeout.zip(self.timeout)
            && wanted > granted
        {
            return Err(RequestError::TimeNotGranted { granted, wanted });
        }
        let is_granted = |rule| self.hosts.as_ref().is_none_or(|hosts| hosts.contains(rule));
        match request.allow_hosts.iter().find(|rule| !is_granted(rule)) {
            Some(rule) => Err(RequestError::HostNotGranted { rule: rule.clone() }),
            None => Ok(()),
        }
    }

    /// Gives `request` what is granted, as far as the image can take it.
    pub(crate) fn apply(
        &self,
        request: &mut Request,
        image: &Capabilities,
    ) -> Result<(), RequestError> {
        self.check(request)?;
        if let Some(granted) = self.timeout {
            request.timeout = Some(request.timeout.unwrap_or(granted).min(image.limits.time));
        }
        if let Some(granted) = self.max_output {
            let most = granted.min(image.limits.output);
            request.max_output = Some(request.max_output.unwrap_or(most).min(most));
        }
        if request.allow_hosts.is_empty() && !image.egress.is_empty() {
            request.allow_hosts = self.hosts.clone().unwrap_or_default();
        }
        Ok(())
    }
}
