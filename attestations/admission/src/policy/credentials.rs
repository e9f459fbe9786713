//! Finds the party that holds a credential, in a time that does not grow with the number of parties.

use std::collections::BTreeMap;

use ampoule_base::Digest;

use super::Signer;
use crate::PublicKey;
use crate::identity::Identity;

/// The position in the policy of the party that holds each credential.
#[derive(Debug, Default)]
pub(super) struct CredentialIndex {
    keys: BTreeMap<Digest, (usize, PublicKey)>,
    /// Each identity, by the loose spelling of its subject or its repository.
    identities: BTreeMap<String, Vec<(usize, Identity)>>,
}

impl CredentialIndex {
    /// Records the credentials of the party at `position`.
    pub fn add(&mut self, position: usize, signer: &Signer) {
        for key in &signer.keys {
            self.keys.insert(key.fingerprint(), (position, key.clone()));
        }
        for identity in &signer.identities {
            self.identities
                .entry(identity.loose_name())
                .or_default()
                .push((position, identity.clone()));
        }
    }

    /// Returns the key with `fingerprint`, and the position of its holder.
    pub fn key(&self, fingerprint: Digest) -> Option<(usize, &PublicKey)> {
        self.keys.get(&fingerprint).map(|(position, key)| (*position, key))
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &PublicKey> {
        self.keys.values().map(|(_, key)| key)
    }

    /// Returns the position of a party with an identity that could have the same holder.
    pub fn overlapping(&self, identity: &Identity) -> Option<usize> {
        // A workflow's name starts with its repository's, so one name is a prefix of the other.
        let name = identity.loose_name();
        let ends = name.match_indices('/').map(|(end, _)| end).chain([name.len()]);
        let shorter = ends.filter_map(|end| self.identities.get(&name[..end]));
        let longer = self.identities.range(format!("{name}/")..format!("{name}0"));
        let mut related = shorter.chain(longer.map(|(_, identities)| identities)).flatten();
        related.find(|(_, known)| known.overlaps(identity)).map(|(position, _)| *position)
    }
}
