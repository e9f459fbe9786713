//! The policy's `[[catalogue]]` entries, and the check of a release against one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ampoule_base::Digest;
use ampoule_base::toml_file::{LineError, TomlFile};
use serde::Deserialize;
use toml::Spanned;

use super::scan::require_signer;
use super::{HostState, Policy, Signer};
use crate::bundle::{Bundle, Credential};
use crate::catalogue::{
    self, Blob, Catalogue, CatalogueFault, CatalogueName, Release, ReleaseBundles,
};
use crate::revocations::{RevocationList, Revocations};
use crate::statement::Statement;
use crate::{BundleFault, SignerName, ToolName};

/// A catalogue that a host follows. Only `signers` may vote for its tools, and `quorum` of them must.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CatalogueRule {
    /// The name that its releases must have.
    pub name: CatalogueName,
    /// Where its releases are fetched from.
    pub address: String,
    /// The folder from which an address that is a relative path starts.
    pub policy_folder: PathBuf,
    /// Whether its registry is reached without TLS.
    pub plain_http: bool,
    /// The party that signs its releases.
    pub publisher: SignerName,
    /// The parties whose votes count for its tools.
    pub signers: BTreeSet<SignerName>,
    /// How many of them must vote for an image.
    pub quorum: usize,
    /// The only tools that are taken from it. `None` means all.
    pub tools: Option<BTreeSet<ToolName>>,
    /// The tools that are not taken from it.
    pub except: BTreeSet<ToolName>,
    /// The lowest serial that is accepted, even by a host that has no release yet.
    pub minimum_serial: u64,
    /// How many earlier images of each tool a sync leaves in the store. `None` means all.
    pub keep: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct RawCatalogueRule {
    name: Spanned<CatalogueName>,
    address: String,
    #[serde(default)]
    plain_http: bool,
    publisher: Spanned<SignerName>,
    signers: Vec<Spanned<SignerName>>,
    quorum: Spanned<usize>,
    tools: Option<BTreeSet<ToolName>>,
    #[serde(default)]
    except: BTreeSet<ToolName>,
    #[serde(default)]
    minimum_serial: u64,
    keep: Option<usize>,
}

impl RawCatalogueRule {
    /// Lists the publisher and the signers.
    pub fn parties(&self) -> impl Iterator<Item = &SignerName> {
        self.signers.iter().chain([&self.publisher]).map(Spanned::get_ref)
    }

    /// Checks the entry against the policy's signers and quorum, and the `earlier` entries.
    pub fn check(
        self,
        file: &TomlFile,
        known: &[Signer],
        least_quorum: usize,
        earlier: &[CatalogueRule],
    ) -> Result<CatalogueRule, LineError> {
        if earlier.iter().any(|rule| rule.name == *self.name.get_ref()) {
            let message = format!("the catalogue {} is named twice", self.name.get_ref());
            return Err(file.error_at(self.name.span(), message));
        }
        for party in self.signers.iter().chain([&self.publisher]) {
            require_signer(file, party, known)?;
        }
        let signers: BTreeSet<_> = self.signers.into_iter().map(Spanned::into_inner).collect();
        let quorum = *self.quorum.get_ref();
        if !(least_quorum..=signers.len()).contains(&quorum) {
            let message = format!(
                "a catalogue's quorum must be at least the policy's own, {least_quorum}, and at most \
                 the number of its signers, {}; name more signers, or change the quorum",
                signers.len()
            );
            return Err(file.error_at(self.quorum.span(), message));
        }
        Ok(CatalogueRule {
            name: self.name.into_inner(),
            address: self.address.trim().into(),
            policy_folder: file.path.parent().unwrap_or(Path::new("")).into(),
            plain_http: self.plain_http,
            publisher: self.publisher.into_inner(),
            signers,
            quorum,
            tools: self.tools,
            except: self.except,
            minimum_serial: self.minimum_serial,
            keep: self.keep,
        })
    }
}

impl CatalogueRule {
    /// Returns whether the host wants `tool` from this catalogue, if the catalogue has it.
    pub fn wants(&self, tool: &ToolName) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.contains(tool)) && !self.except.contains(tool)
    }

    /// Returns whether `party` is the publisher or one of the signers.
    pub fn names(&self, party: &SignerName) -> bool {
        self.publisher == *party || self.signers.contains(party)
    }
}

impl Policy {
    /// Returns the catalogues that the host follows.
    pub fn catalogues(&self) -> &[CatalogueRule] {
        &self.catalogues
    }

    /// Decides whether `bundles` are a release that `host` may install for `rule`.
    pub fn check_release(
        &self,
        rule: &CatalogueRule,
        bundles: &ReleaseBundles,
        host: &HostState,
    ) -> Result<Release, CatalogueFault> {
        let installed = host.releases.get(&rule.name).and_then(|read| read.as_ref().ok());
        // A revocation holds even if the list that brought it has expired.
        let mut revoked = Revocations::default();
        let own_list = host.list_bundle.iter().flat_map(|bytes| self.read_revocation_list(bytes));
        for list in own_list.chain(installed.map(|installed| installed.list.clone())) {
            revoked.extend(list.revoked);
        }
        let release = self.read_release(&rule.publisher, bundles, &revoked)?;

        let Catalogue { name, serial, expires, .. } = &release.catalogue;
        if *name != rule.name {
            return Err(CatalogueFault::OtherCatalogue {
                expected: rule.name.clone(),
                found: name.clone(),
            });
        }
        if *serial < rule.minimum_serial {
            return Err(CatalogueFault::Rollback { found: *serial, minimum: rule.minimum_serial });
        }
        let expires = release.list.expires.min(*expires);
        if expires <= host.now {
            return Err(CatalogueFault::Expired(expires));
        }
        installed.map_or(Ok(()), |installed| installed.check_successor(&release))?;
        Ok(release)
    }

    /// Verifies that `publisher` signed both parts of a release, however old it is. Its credential
    /// must not be revoked by the policy, by `revoked`, or by the release itself.
    pub fn read_release(
        &self,
        publisher: &SignerName,
        bundles: &ReleaseBundles,
        revoked: &Revocations,
    ) -> Result<Release, CatalogueFault> {
        let (statement, of_catalogue) =
            self.signed_by(publisher, &bundles.catalogue, catalogue::SUBJECT)?;
        let catalogue = Catalogue::from_statement(&statement)?;
        if catalogue.revocations != Blob::of(&bundles.list) {
            return Err(CatalogueFault::MixedReleases);
        }
        let (statement, of_list) =
            self.signed_by(publisher, &bundles.list, catalogue::LIST_SUBJECT)?;
        let list = RevocationList::from_release_statement(&statement)?;
        for credential in [of_catalogue, of_list] {
            if [&self.revoked, revoked, &list.revoked]
                .iter()
                .any(|one| one.has_credential(&credential))
            {
                return Err(CatalogueFault::RevokedCredential(credential.to_string()));
            }
        }
        Ok(Release { catalogue, list })
    }

    fn signed_by(
        &self,
        publisher: &SignerName,
        bytes: &[u8],
        subject: &str,
    ) -> Result<(Statement, Credential), CatalogueFault> {
        let verify = || {
            let bundle = Bundle::parse(bytes)?;
            let (signer, signed) = self.verify(&bundle, Digest::of(subject), &mut 1)?;
            Ok::<_, BundleFault>((signer, signed.statement()?, signed.credential))
        };
        match verify().map_err(CatalogueFault::Unsigned)? {
            (signer, statement, credential) if signer.name == *publisher => {
                Ok((statement, credential))
            }
            (signer, ..) => Err(CatalogueFault::OtherPublisher {
                expected: publisher.clone(),
                found: signer.name.clone(),
            }),
        }
    }
}
