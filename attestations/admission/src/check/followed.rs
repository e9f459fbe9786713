//! What the catalogues that a host follows mean for one image: whose votes count, and what else is
//! revoked.

use std::collections::BTreeSet;

use crate::bundle::Credential;
use crate::catalogue::InstalledRelease;
use crate::policy::CatalogueRule;
use crate::{HostState, Policy, Refusal, SignerName, ToolName};

/// The catalogues that a host follows, each with its installed release or why that cannot be read.
/// One that has never been synced is left out.
pub(super) struct Followed<'a>(Vec<(&'a CatalogueRule, Result<&'a InstalledRelease, &'a String>)>);

impl<'a> Followed<'a> {
    pub fn new(policy: &'a Policy, host: &'a HostState) -> Self {
        let with_release =
            |rule: &'a CatalogueRule| Some((rule, host.releases.get(&rule.name)?.as_ref()));
        Self(policy.catalogues().iter().filter_map(with_release).collect())
    }

    fn releases(&self) -> impl Iterator<Item = (&'a CatalogueRule, &'a InstalledRelease)> {
        self.0.iter().filter_map(|(rule, release)| Some((*rule, release.ok()?)))
    }

    /// Returns whether a release revokes the credential. It can do so only for its own parties.
    pub fn revokes(&self, party: &SignerName, credential: &Credential) -> bool {
        self.releases().any(|(rule, release)| {
            rule.names(party) && release.list.revoked.has_credential(credential)
        })
    }

    /// Returns the catalogue that `tool` comes from, if it comes from one.
    pub fn source_of(&self, tool: &ToolName) -> Result<Option<&'a CatalogueRule>, Refusal> {
        let mut sources = self
            .releases()
            .filter(|(rule, release)| rule.wants(tool) && release.followed.contains(tool));
        match (sources.next(), sources.next()) {
            (Some((first, _)), Some((second, _))) => Err(Refusal::TwoCatalogues {
                tool: tool.clone(),
                catalogues: [first.name.clone(), second.name.clone()],
            }),
            (Some((rule, _)), None) => Ok(Some(rule)),
            // The tool may be of a release that cannot be read, and would escape its quorum.
            (None, _) => match self.0.iter().find_map(|(_, release)| release.err()) {
                Some(cause) => Err(Refusal::UnreadableRelease(cause.clone())),
                None => Ok(None),
            },
        }
    }

    /// Returns the releases whose revocation lists apply to an image.
    ///
    /// A tool from a catalogue answers to that one alone, so one publisher cannot stop another's
    /// tools. Any other image answers to each publisher that signed it, so that a revoked image
    /// stays revoked once its tool has left the catalogue.
    pub fn with_lists_for(
        &self,
        source: Option<&CatalogueRule>,
        signers: &BTreeSet<&SignerName>,
    ) -> Vec<(&'a CatalogueRule, &'a InstalledRelease)> {
        let applies = |rule: &CatalogueRule| match source {
            Some(source) => rule.name == source.name,
            None => signers.contains(&rule.publisher),
        };
        self.releases().filter(|(rule, _)| applies(rule)).collect()
    }
}
