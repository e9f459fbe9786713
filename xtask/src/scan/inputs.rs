//! Gathers what a scan needs to know of an image: its components, and its kernel's files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ampoule_admission::archive::{Contents, unpack_unverified};
use ampoule_admission::component::Inventory;
use ampoule_admission::manifest::Tool;
use ampoule_admission::statement::{Kind, Predicate, Statement};
use ampoule_admission::{Candidate, Expected, PublicKey, Refusal, limits};
use ampoule_base::files;
use ampoule_base::toml_file::TomlFile;
use ampoule_scanner::{Answers, KernelEvidence, Report, Subject};
use ampoule_store::{AdmitError, Home, HostPolicy, PolicyError};
use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;

use crate::recipe::Recipe;
use crate::{checkout, claimed, image_folder, printer};

/// What an image's statements say that it holds.
pub struct ScanInputs {
    pub tool: Tool,
    pub inventory: Inventory,
    pub kernel: Option<KernelEvidence>,
    pub warnings: Vec<String>,
}

impl ScanInputs {
    /// Loads the policy at `path`, or this machine's. On a machine that has none, the holder of
    /// `own_key` trusts only the statements that it signed itself.
    pub fn policy(
        home: &Home,
        path: Option<&Path>,
        own_key: Option<&PublicKey>,
    ) -> Result<HostPolicy> {
        match (home.policy(path), own_key) {
            (Err(PolicyError::Missing { .. }), Some(key)) if path.is_none() => {
                printer::note(
                    "note: there is no policy here, so only what this key signed is trusted",
                );
                let text =
                    format!("format = 1\n[[signer]]\nname = 'this key'\nkeys = ['''{key}''']");
                Ok(HostPolicy::parse(&TomlFile { path: "the signing key's policy".into(), text })?)
            }
            (policy, _) => Ok(policy?),
        }
    }

    /// Reads the statements that `policy` trusts. Its other rules may refuse the image, which then
    /// needs a new scan all the more.
    pub fn verified(
        candidate: &Candidate,
        expected: &Expected,
        policy: &HostPolicy,
    ) -> Result<Self> {
        let image = policy.open_signed(candidate, expected).map_err(AdmitError::Refused)?;
        // Without the revocation list, a statement by a stolen key would count.
        if let Some(
            refusal @ (Refusal::RevocationList(_)
            | Refusal::OtherTool { .. }
            | Refusal::OtherMeasurement { .. }),
        ) = image.refusal
        {
            return Err(AdmitError::Refused(refusal).into());
        }
        // One party could otherwise write a flattering statement, and leave out the others'.
        let parties = |kind| {
            let of_kind = image.attestations.iter().filter(|one| one.predicate.kind() == kind);
            of_kind.map(|attestation| attestation.signer.clone()).collect::<BTreeSet<_>>()
        };
        let needed = image.quorum;
        let found = Vec::from_iter(parties(Kind::Sbom));
        if found.len() < needed {
            return Err(AdmitError::Refused(match found.is_empty() {
                true => Refusal::MissingAttestation(Kind::Sbom),
                false => Refusal::TooFewAttestations { kind: Kind::Sbom, needed, found },
            })
            .into());
        }
        let has_kernel_quorum = parties(Kind::KernelFiles).len() >= needed;
        let all =
            image.attestations.iter().map(|attestation| Predicate::clone(&attestation.predicate));
        let counted =
            all.filter(|predicate| predicate.kind() != Kind::KernelFiles || has_kernel_quorum);
        Self::new(&image.contents, &counted.collect::<Vec<_>>())
    }

    /// Reads whatever the bundles in `folder` claim, or the statements that an unsigned build left
    /// there. `cause` says why they could not be verified.
    pub fn unverified(candidate: &Candidate, folder: &Path, cause: &anyhow::Error) -> Result<Self> {
        let unsigned = Kind::OF_A_BUILD.iter().filter_map(|&kind| {
            let json = files::read_regular(
                &folder.join(image_folder::statement_name(kind)),
                limits::BUNDLE,
            );
            claimed::in_statement(&Statement::from_json(&json.ok()?)?, candidate.measurement())
        });
        let statements: Vec<_> =
            claimed::in_bundles(candidate).into_iter().chain(unsigned).collect();
        let contents = unpack_unverified(candidate.image())
            .map_err(|fault| anyhow!("this is not an Ampoule image: {fault}"))?;
        let mut inputs = Self::new(&contents, &statements)?;
        ensure!(
            inputs.inventory.has_sbom(),
            "no SBOM describes it; get the bundles that came with it"
        );
        let cause = cause.to_string();
        let cause = cause.lines().next().unwrap_or_default();
        inputs
            .warnings
            .insert(0, format!("this scan rests on statements that are not verified: {cause}"));
        Ok(inputs)
    }

    /// Compares the image's components with the records in `advisories`.
    pub fn scan<'a>(&'a self, answers: &'a Answers, advisories: &[PathBuf]) -> Result<Report<'a>> {
        let subject = Subject { inventory: &self.inventory, kernel: self.kernel.as_ref(), answers };
        Ok(ampoule_scanner::scan(
            &subject,
            advisories,
            checkout::last_commit_time,
            Timestamp::now(),
        )?)
    }

    fn new(contents: &Contents, statements: &[Predicate]) -> Result<Self> {
        let kernel =
            KernelEvidence::agreed(statements.iter().filter_map(|statement| match statement {
                Predicate::KernelFiles(files) => Some(files),
                _ => None,
            }))?;
        let lacks_evidence = contents.kernel.is_some() && kernel.is_none();
        let warning = "no kernel CVE can be ruled out, since the image lacks enough signed lists of \
                       the files that were compiled; `build-image` and `rebuild` each sign one";
        let tool = contents.manifest.tool.clone();
        Ok(Self {
            inventory: Inventory::new(&tool, statements.iter()),
            tool,
            kernel,
            warnings: Vec::from_iter(lacks_evidence.then(|| warning.into())),
        })
    }
}

/// Reads the answers beside `recipe`, or without one beside the tool's stock recipe.
pub fn read_answers(tool: &Tool, recipe: Option<&Recipe>) -> Result<Answers> {
    let root = checkout::root()?;
    let recipe = match recipe {
        Some(recipe) => recipe,
        None if Recipe::stock_names(&root)?.contains(&tool.name.to_string()) => {
            &Recipe::find(&root, tool.name.as_str().as_ref())?
        }
        None => return Ok(Answers::default()),
    };
    ensure!(
        recipe.tool.name == tool.name,
        "the image is {}, and --recipe names the recipe of {}",
        tool.name,
        recipe.tool.name
    );
    Ok(Answers::read(&recipe.build.folder)?)
}
