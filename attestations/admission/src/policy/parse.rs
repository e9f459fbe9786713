//! Reads `policy.toml` into a [`Policy`]. No field is ignored, and no entry may trust nobody or
//! everybody.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ampoule_base::files::ReadError;
use ampoule_base::text::printable_path;
use ampoule_base::toml_file::{LineError, TomlFile};
use ampoule_base::{Digest, Span};
use serde::Deserialize;
use toml::Spanned;

use super::catalogue::RawCatalogueRule;
use super::credentials::CredentialIndex;
use super::gateway::RawEgress;
use super::mcp::McpRules;
use super::scan::{RawScanRule, require_signer};
use super::{
    FORMAT, GrantRules, IsolationRules, ListRule, Minimum, Policy, PreparationRules, Requirements,
    Signer,
};
use crate::bundle::SigstoreRoot;
use crate::identity::Identity;
use crate::revocations::Revocations;
use crate::statement::Kind;
use crate::statement::provenance::Repository;
use crate::{PublicKey, SignerName, ToolName};

/// A policy as it is written, before the checks that involve more than one field.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct RawPolicy {
    #[serde(rename = "format")]
    _format: u32,
    #[serde(default)]
    signer: Vec<RawSigner>,
    #[serde(default)]
    catalogue: Vec<RawCatalogueRule>,
    #[serde(default)]
    require: RawRequirements,
    #[serde(default)]
    minimum: BTreeMap<ToolName, Minimum>,
    #[serde(default)]
    revoked: Revocations,
    revocation_list: Option<RawListRule>,
    scan: Option<RawScanRule>,
    sigstore: Option<RawSigstore>,
    #[serde(default)]
    isolation: IsolationRules,
    #[serde(default)]
    grants: GrantRules,
    #[serde(default)]
    egress: RawEgress,
    #[serde(default)]
    mcp: McpRules,
    #[serde(default)]
    preparation: PreparationRules,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawSigner {
    name: Spanned<SignerName>,
    #[serde(default)]
    keys: Vec<Spanned<PublicKey>>,
    #[serde(default)]
    keyless: Vec<Spanned<Identity>>,
    tools: Option<Spanned<BTreeSet<ToolName>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct RawRequirements {
    quorum: Option<Spanned<usize>>,
    attestations: Vec<Spanned<Kind>>,
    source_repository: Option<Spanned<toml::Value>>,
    clean_tree: bool,
    max_age: Option<Span>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct RawListRule {
    signer: Spanned<SignerName>,
    #[serde(default)]
    minimum_serial: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct RawSigstore {
    trusted_root: Spanned<PathBuf>,
    require_log: Option<bool>,
}

pub(super) fn policy(
    file: &TomlFile,
    read_file: impl FnOnce(&Path) -> Result<String, ReadError>,
) -> Result<Policy, LineError> {
    let raw: RawPolicy = file.parse(FORMAT)?;
    let list_signer = raw.revocation_list.as_ref().map(|rule| rule.signer.get_ref());
    let scanners = raw.scan.iter().flat_map(RawScanRule::signers);
    let of_catalogues: BTreeSet<_> =
        raw.catalogue.iter().flat_map(RawCatalogueRule::parties).collect();
    let with_other_roles: BTreeSet<_> =
        list_signer.into_iter().chain(scanners).chain(of_catalogues.iter().copied()).collect();
    let mut signers = Vec::new();
    let mut names = BTreeSet::new();
    let mut credentials = CredentialIndex::default();
    for raw_signer in raw.signer {
        let name = raw_signer.name.get_ref();
        if !names.insert(name.clone()) {
            let message =
                format!("\"{name}\" is named twice; put all its credentials in one entry");
            return Err(file.error_at(raw_signer.name.span(), message));
        }
        let signer = signer(file, raw_signer, &signers, &credentials, &with_other_roles)?;
        credentials.add(signers.len(), &signer);
        signers.push(signer);
    }
    let votes = |signer: &&Signer| {
        signer.tools.as_ref().is_none_or(|tools| !tools.is_empty())
            || of_catalogues.contains(&signer.name)
    };
    let require = requirements(file, raw.require, signers.iter().filter(votes).count())?;
    let mut catalogues = Vec::new();
    for rule in raw.catalogue {
        catalogues.push(rule.check(file, &signers, require.quorum, &catalogues)?);
    }
    let (egress, gateway) = raw.egress.resolve(file.path.parent().unwrap_or(Path::new("")));
    Ok(Policy {
        digest: Digest::of(&file.text),
        require,
        credentials,
        catalogues,
        list_rule: raw.revocation_list.map(|rule| list_rule(file, rule, &signers)).transpose()?,
        scan: raw.scan.map(|rule| rule.check(file, &signers)).transpose()?,
        sigstore_root: raw
            .sigstore
            .map(|section| sigstore_root(file, section, read_file))
            .transpose()?
            .unwrap_or_default(),
        signers,
        minimums: raw.minimum,
        revoked: raw.revoked,
        isolation: raw.isolation,
        grants: raw.grants,
        egress: egress.into(),
        gateway: gateway.into(),
        mcp: raw.mcp.into(),
        preparation: raw.preparation,
    })
}

/// Checks one `[[signer]]` entry, which must share no credential with an `earlier` one.
fn signer(
    file: &TomlFile,
    raw: RawSigner,
    earlier: &[Signer],
    credentials: &CredentialIndex,
    with_other_roles: &BTreeSet<&SignerName>,
) -> Result<Signer, LineError> {
    let name = raw.name.get_ref();
    if raw.keys.is_empty() && raw.keyless.is_empty() {
        let message = format!("\"{name}\" would trust nobody; give it `keys` or `keyless`");
        return Err(file.error_at(raw.name.span(), message));
    }
    // With no tools, a party can approve no image but those of a catalogue that names it.
    if let Some(tools) = &raw.tools
        && tools.get_ref().is_empty()
        && !with_other_roles.contains(name)
    {
        let message = format!(
            "\"{name}\" could sign nothing; name tools, or remove `tools` for all, or list it in `scan.signers`"
        );
        return Err(file.error_at(tools.span(), message));
    }

    let shared = |span, owner: usize| {
        let owner = &earlier[owner].name;
        let message =
            format!("\"{owner}\" has this credential too, so one holder would vote twice");
        Err(file.error_at(span, message))
    };
    for key in &raw.keys {
        if let Some((owner, _)) = credentials.key(key.get_ref().fingerprint()) {
            return shared(key.span(), owner);
        }
    }
    let mut identities = Vec::new();
    for entry in &raw.keyless {
        let identity = entry.get_ref().clone();
        if let Some(owner) = credentials.overlapping(&identity) {
            return shared(entry.span(), owner);
        }
        identities.push(identity);
    }
    Ok(Signer {
        name: raw.name.into_inner(),
        keys: raw.keys.into_iter().map(Spanned::into_inner).collect(),
        identities,
        tools: raw.tools.map(Spanned::into_inner),
    })
}

/// Checks the `[require]` section. The quorum must be one that this many `voters` can reach.
fn requirements(
    file: &TomlFile,
    raw: RawRequirements,
    voters: usize,
) -> Result<Requirements, LineError> {
    let quorum = match raw.quorum.map(|quorum| (quorum.span(), quorum.into_inner())) {
        None => 1,
        Some((span, 0)) => return Err(file.error_at(span, "a quorum of 0 would trust everybody")),
        Some((span, quorum)) if quorum > voters => {
            let message = format!(
                "a quorum of {quorum} would trust nobody, since the signers number {voters}; \
                 lower it or add a signer"
            );
            return Err(file.error_at(span, message));
        }
        Some((_, quorum)) => quorum,
    };
    let RawRequirements { attestations, source_repository, clean_tree, max_age, .. } = raw;
    let attestations = attestations.into_iter().map(|kind| match kind.get_ref() {
        // A scan that only had to be present could say anything.
        Kind::Scan => Err(file.error_at(kind.span(), "require a scan with a [scan] section")),
        _ => Ok(kind.into_inner()),
    });
    let attestations = attestations.collect::<Result<_, _>>()?;
    let source_repositories =
        source_repository.map(|value| repositories(file, value)).transpose()?;
    Ok(Requirements { quorum, attestations, source_repositories, clean_tree, max_age })
}

/// Reads `source-repository`, which is one repository or a list of them.
fn repositories(file: &TomlFile, raw: Spanned<toml::Value>) -> Result<Vec<Repository>, LineError> {
    let items = raw.get_ref().as_array().map_or(std::slice::from_ref(raw.get_ref()), Vec::as_slice);
    if items.is_empty() {
        return Err(
            file.error_at(raw.span(), "an empty list would match no image; name a repository")
        );
    }
    let parse = |item: &toml::Value| item.as_str().unwrap_or_default().parse::<Repository>();
    items
        .iter()
        .map(parse)
        .collect::<Result<_, _>>()
        .map_err(|error| file.error_at(raw.span(), error.to_string()))
}

/// Checks that the `[revocation-list]` section names one of `signers`.
fn list_rule(file: &TomlFile, raw: RawListRule, signers: &[Signer]) -> Result<ListRule, LineError> {
    require_signer(file, &raw.signer, signers)?;
    Ok(ListRule { signer: raw.signer.into_inner(), minimum_serial: raw.minimum_serial })
}

/// Loads the trusted root that the `[sigstore]` section names, relative to the policy's folder.
fn sigstore_root(
    file: &TomlFile,
    raw: RawSigstore,
    read_file: impl FnOnce(&Path) -> Result<String, ReadError>,
) -> Result<SigstoreRoot, LineError> {
    let path = file.path.parent().unwrap_or(Path::new("")).join(raw.trusted_root.get_ref());
    let at_line = |message| file.error_at(raw.trusted_root.span(), message);
    let json = read_file(&path).map_err(|error| at_line(error.to_string()))?;
    let root = SigstoreRoot::from_json(&json).map_err(|cause| {
        at_line(format!("{} is not a Sigstore trusted root: {cause}", printable_path(&path)))
    })?;
    Ok(if raw.require_log == Some(false) { root.with_optional_log() } else { root })
}
