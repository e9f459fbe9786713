//! The party that signs a release, and what it believes of a registry: only its own signatures.

use std::path::Path;

use ampoule_admission::SignerName;
use ampoule_admission::bundle::Credential;
use ampoule_admission::catalogue::{CatalogueFault, Release, ReleaseBundles};
use ampoule_admission::identity::Identity;
use ampoule_admission::revocations::Revocations;
use ampoule_base::toml_file::TomlFile;
use ampoule_store::{Home, HostPolicy, PolicyError};
use anyhow::{Result, bail, ensure};
use serde_json::json;

use crate::signing::Signer;

const PARTY: &str = "the publisher";

pub struct Publisher {
    pub signer: Signer,
    pub credential: Credential,
    /// A policy that trusts this party alone. Whoever else may push to the registry, such as a
    /// rebuilder, must not be able to put anything there that this party would then sign.
    pub policy: HostPolicy,
}

impl Publisher {
    /// The policy at `path`, or else this machine's, gives the Sigstore root and what is revoked.
    /// With `other_credentials`, all that it lists under the signer's name count as the publisher's.
    pub fn new(
        home: &Home,
        signer: Signer,
        path: Option<&Path>,
        other_credentials: bool,
    ) -> Result<Self> {
        let credential = signer.credential()?;
        let policy_path = path.map_or(home.policy_path(), Path::to_owned);
        let (known, mut own) = match home.policy(path) {
            Err(PolicyError::Missing { .. }) if path.is_none() => (None, toml::Table::new()),
            policy => (
                policy?.signer_of(&credential).cloned(),
                TomlFile::read(&policy_path)?.text.parse()?,
            ),
        };
        ensure!(
            known.is_some() || !other_credentials,
            "the policy does not know this signer\n  hint: trust each of your credentials under one name, with `ampoule trust add --name NAME`"
        );
        own.retain(|section, _| ["sigstore", "revoked"].contains(&section));
        let party = match (known.filter(|_| other_credentials), &credential, signer.public_key()) {
            (Some(party), ..) => {
                json!({ "name": PARTY, "keys": party.keys, "keyless": party.identities })
            }
            (None, _, Some(key)) => json!({ "name": PARTY, "keys": [key] }),
            (None, Credential::Certificate(claims), None) => {
                let identity = Identity::new(&claims.issuer, Some(&claims.identity), None, None);
                json!({ "name": PARTY, "keyless": [identity.map_err(anyhow::Error::msg)?] })
            }
            (None, Credential::Key(_), None) => bail!("the signer has no public key"),
        };
        own.insert("format".into(), 1.into());
        own.insert("signer".into(), toml::Value::try_from([party])?);
        let policy = HostPolicy::parse(&TomlFile { path: policy_path, text: own.to_string() })?;
        Ok(Self { signer, credential, policy })
    }

    /// Verifies that this party signed the release, however old it is, with nothing in `revoked`.
    pub fn read_release(
        &self,
        bundles: &ReleaseBundles,
        revoked: &Revocations,
    ) -> Result<Release, CatalogueFault> {
        let party: SignerName = PARTY.parse().expect("letters and a space make a name");
        self.policy.read_release(&party, bundles, revoked)
    }
}
