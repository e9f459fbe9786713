//! What the catalogues that a host follows mean for one image: whose votes count, and what else is
//! revoked.

use std::collections::BTreeSet;

use crate::bundle::Credential;
use crate::catalogue::InstalledRelease;
use crate::policy::CatalogueRule;
use crate::{HostState, Policy, Refusal, SignerName, ToolName};

/// A followed catalogue, and the release of it that the host has installed.
#[derive(Clone, Copy)]
pub(super) struct Installed<'a> {
    pub rule: &'a CatalogueRule,
    pub release: &'a InstalledRelease,
}

/// The catalogues that a host follows. One that has never been synced is left out.
pub(super) struct Followed<'a> {
    policy: &'a Policy,
    installed: Vec<Installed<'a>>,
    /// Why some catalogue's release cannot be read, if one cannot.
    unreadable: Option<&'a String>,
}

impl Installed<'_> {
    /// Returns whether the release revokes the credential. It can do so only for its own parties.
    pub fn revokes(&self, party: &SignerName, credential: &Credential) -> bool {
        self.rule.names(party) && self.release.list.revoked.has_credential(credential)
    }
}

impl<'a> Followed<'a> {
    pub fn new(policy: &'a Policy, host: &'a HostState) -> Self {
        let mut followed = Self { policy, installed: Vec::new(), unreadable: None };
        for rule in policy.catalogues() {
            match host.releases.get(&rule.name) {
                Some(Ok(release)) => followed.installed.push(Installed { rule, release }),
                Some(Err(cause)) => followed.unreadable = Some(cause),
                None => {}
            }
        }
        followed
    }

    /// Returns whether the credential could count for no tool at all. That is known before an image
    /// is opened, so a stolen key cannot even get one unpacked.
    pub fn revokes_for_every_tool(&self, party: &SignerName, credential: &Credential) -> bool {
        let has_no_own_tools = || {
            let tools = self.policy.signer_of(credential).and_then(|signer| signer.tools.as_ref());
            tools.is_some_and(BTreeSet::is_empty) && !self.policy.signs_lists_or_scans(party)
        };
        let naming = || self.installed.iter().filter(|installed| installed.rule.names(party));
        naming().next().is_some()
            && naming().all(|installed| installed.revokes(party, credential))
            && has_no_own_tools()
    }

    /// Returns the catalogue whose signers and quorum apply to `tool`, if any does. A withdrawn tool
    /// keeps those of its last catalogue, so that a publisher cannot shed a quorum by withdrawing it.
    pub fn source_of(&self, tool: &ToolName) -> Result<Option<&'a CatalogueRule>, Refusal> {
        let wanting = || self.installed.iter().filter(|installed| installed.rule.wants(tool));
        let mut sources = wanting().filter(|installed| installed.release.followed.contains(tool));
        match (sources.next(), sources.next(), self.unreadable) {
            (Some(first), Some(second), _) => Err(Refusal::TwoCatalogues {
                tool: tool.clone(),
                catalogues: [first.rule.name.clone(), second.rule.name.clone()],
            }),
            (Some(only), None, _) => Ok(Some(only.rule)),
            // The tool may be of the release that cannot be read, and would escape its quorum.
            (None, _, Some(cause)) => Err(Refusal::UnreadableRelease(cause.clone())),
            (None, _, None) => Ok(wanting()
                .find(|installed| installed.release.withdrawn.contains(tool))
                .map(|last| last.rule)),
        }
    }

    /// Returns the releases whose revocation lists apply to an image.
    ///
    /// A tool from a catalogue answers to that one alone, so one publisher cannot stop another's
    /// tools. Any other image answers to each publisher among its `signers`, so that a revoked image
    /// stays revoked however it reaches the host.
    pub fn with_lists_for(
        &self,
        source: Option<&CatalogueRule>,
        signers: &BTreeSet<&SignerName>,
    ) -> Vec<Installed<'a>> {
        let applies = |Installed { rule, .. }: &Installed<'_>| match source {
            Some(source) => rule.name == source.name,
            None => signers.contains(&rule.publisher),
        };
        self.installed.iter().copied().filter(applies).collect()
    }
}
