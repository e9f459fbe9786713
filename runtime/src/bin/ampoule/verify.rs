//! `ampoule verify`: the verdict on an image, rule by rule.

use ampoule_admission::component::Inventory;
use ampoule_admission::{Assessment, BundleReport};
use ampoule_base::text::{excerpt, suggestion};
use ampoule_engine::{Launcher, Preferences};
use ampoule_store::{AdmitError, HostPolicy, ImageRef, StoredImage};
use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};

use crate::host::{Host, image_parser, refusing_to};
use crate::{allocator, failure, printer};

/// The version of the JSON that `verify` prints.
const FORMAT: u32 = 1;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = image_parser(), required_unless_present = "all")]
    image: Option<ImageRef>,
    /// Verify every image in the store; with --policy, this tries a policy before rollout
    #[arg(long, conflicts_with = "image")]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The verdict on one image, and how it was reached.
struct Verification {
    image: ImageRef,
    /// Admission's account. It is absent if the policy or the image could not even be read.
    assessment: Option<Assessment>,
    rules: Vec<RuleResult>,
    verdict: Result<()>,
}

#[derive(Serialize)]
struct RuleResult {
    rule: String,
    passed: bool,
    detail: String,
}

pub fn run(host: &Host, options: &Options) -> Result<u8> {
    allocator::reuse_large_buffers();
    let Some(image) = options.image.clone() else { return verify_store(host, options.json) };
    let (verification, policy) = match host.policy() {
        Ok(policy) => (examine(host, image, &policy), Some(policy)),
        Err(error) => (
            Verification { image, assessment: None, rules: Vec::new(), verdict: Err(error.into()) },
            None,
        ),
    };
    if options.json {
        printer::json(&to_json(&verification, policy.as_ref()))?;
    } else if let Some(assessment) = &verification.assessment {
        printer::result(to_text(&verification, assessment))?;
    }
    verification.verdict.map(|()| 0)
}

/// Verifies every image in the store, and returns the highest exit status among them.
fn verify_store(host: &Host, as_json: bool) -> Result<u8> {
    let policy = host.policy()?;
    let mut records = Vec::new();
    let mut inventories = Vec::new();
    let mut status = 0;
    let images = host.home.store().list()?;
    for stored in &images {
        let verification = examine(host, stored.reference(), &policy);
        inventories.extend(
            verification.assessment.as_ref().and_then(|assessment| assessment.inventory(&policy)),
        );
        records.push(to_json(&verification, Some(&policy)));
        if !as_json {
            let verdict = if verification.verdict.is_ok() { "admitted" } else { "refused " };
            let place = if stored.current { "  (current)" } else { "" };
            printer::result(format_args!("{verdict}  {}{place}", verification.image))?;
        }
        if let Err(error) = verification.verdict {
            printer::error(failure::message(&error));
            status = failure::classify(&error).status().max(status);
        }
    }
    let warnings = entries_that_match_nothing(&policy, &images, &inventories);
    warnings.iter().for_each(printer::warning);
    if as_json {
        printer::json(
            &json!({ "format": FORMAT, "admitted": status == 0, "images": records, "warnings": warnings }),
        )?;
    } else if records.is_empty() {
        printer::note("the store is empty");
    }
    Ok(status)
}

/// Returns a warning for each revoked range or rule that names nothing in the store. A
/// misspelled name in a policy withdraws nothing, and would otherwise pass in silence.
fn entries_that_match_nothing(
    policy: &HostPolicy,
    images: &[StoredImage],
    inventories: &[Inventory],
) -> Vec<String> {
    // A list that is unusable has refused every image already.
    let ranges = policy.revocations().map(|revoked| revoked.components).unwrap_or_default();
    let of_ranges = ranges.iter().filter_map(|range| range.warning_if_unmatched(inventories));
    let absent = policy
        .tools_with_rules()
        .into_iter()
        .filter(|&tool| images.iter().all(|image| image.name != *tool));
    let of_tools = absent.map(|tool| {
        let advice = suggestion(tool.as_str(), images.iter().map(|image| image.name.as_str()));
        format!(
            "the policy's rule for `{tool}` matches nothing: no stored tool has that name{advice}"
        )
    });
    let stored = || inventories.iter().flat_map(Inventory::packages).map(|package| package.name());
    let absent = policy
        .components_in_scan_rule()
        .into_iter()
        .filter(|&name| stored().all(|known| known != name));
    let of_components = absent.map(|name| {
        let advice = suggestion(name, stored().map(excerpt));
        format!(
            "`{}` in [scan] matches nothing: no stored image has a component of that name{advice}",
            excerpt(name)
        )
    });
    of_ranges.chain(of_tools).chain(of_components).collect()
}

/// Judges `image` by the rules of admission, and then by the policy's isolation rules.
fn examine(host: &Host, image: ImageRef, policy: &HostPolicy) -> Verification {
    let assessment = match host.home.read(&image) {
        Ok((candidate, expected)) => policy.assess(&candidate, &expected),
        Err(error) => {
            let verdict = refusing_to("admit", &image, Err(error));
            return Verification { image, assessment: None, rules: Vec::new(), verdict };
        }
    };
    let checks = assessment.checks.iter().map(|check| RuleResult {
        rule: check.rule.to_string(),
        passed: check.outcome.is_ok(),
        detail: check.outcome.clone().unwrap_or_else(|refusal| refusal.to_string()),
    });
    let mut rules: Vec<_> = checks.collect();
    let admitted = assessment
        .verdict
        .as_ref()
        .map(drop)
        .map_err(|refusal| AdmitError::Refused(refusal.clone()));
    let mut verdict = refusing_to("admit", &image, admitted);

    // `run` applies the `[isolation]` rules after admission, when it chooses a back end.
    let isolation_error = assessment.manifest.as_ref().and_then(|manifest| {
        let launcher = Launcher::new(policy, Preferences::default());
        launcher.and_then(|launcher| launcher.check_policy(manifest)).err()
    });
    if let Some(error) = isolation_error {
        let detail = error.first_line();
        rules.push(RuleResult { rule: "isolation".into(), passed: false, detail });
        verdict = verdict.and(Err(error).context(format!("refusing to admit {image}")));
    }
    Verification { image, assessment: Some(assessment), rules, verdict }
}

fn to_text(
    Verification { image, rules, verdict, .. }: &Verification,
    assessment: &Assessment,
) -> String {
    let rules = rules.iter().map(|RuleResult { rule, passed, detail }| {
        [if *passed { "  pass" } else { "  FAIL" }.into(), rule.clone(), detail.clone()]
    });
    let ignored = assessment.bundles.iter().filter_map(|BundleReport { file, outcome, .. }| {
        Some(["  skip".into(), "bundle".into(), format!("{file}: {}", outcome.as_ref().err()?)])
    });
    let verdict = if verdict.is_ok() { "admitted" } else { "refused" };
    let name = assessment
        .manifest
        .as_ref()
        .map_or(image.to_string(), |manifest| manifest.tool.to_string());
    let table = printer::table(&rules.chain(ignored).collect::<Vec<_>>());
    format!("{verdict}: {name}\n  {}\n{table}", assessment.measurement)
}

/// Returns the JSON that docs/formats.md promises. Fields may be added, and never change.
fn to_json(verification: &Verification, policy: Option<&HostPolicy>) -> Value {
    let assessment = verification.assessment.as_ref();
    let tool = assessment
        .and_then(|assessment| assessment.manifest.as_ref())
        .map(|manifest| &manifest.tool);
    let bundle = |BundleReport { file, outcome, .. }: &BundleReport| match outcome {
        Ok(attestation) => json!({
            "file": file,
            "trusted": true,
            "kind": attestation.predicate.kind(),
            "signer": attestation.signer,
            "credential": attestation.credential,
            "timestamp": attestation.timestamp,
        }),
        Err(fault) => {
            json!({ "file": file, "trusted": false, "code": fault.code(), "detail": fault.to_string() })
        }
    };
    json!({
        "format": FORMAT,
        "image": verification.image.to_string(),
        "admitted": verification.verdict.is_ok(),
        "measurement": assessment.map(|assessment| assessment.measurement),
        "tool": tool.map(|tool| json!({ "name": tool.name, "version": tool.version, "revision": tool.revision })),
        "signers": assessment.and_then(|assessment| assessment.verdict.as_ref().ok()).map_or(&[][..], |image| image.signers()),
        "policy": policy.map(|policy| policy.digest()),
        "refusal": verification.verdict.as_ref().err().map(|error| {
            let class = failure::classify(error);
            let code = if class.is_refusal() { class.code() } else { "error" };
            json!({ "code": code, "message": failure::message(error) })
        }),
        "rules": verification.rules,
        "bundles": assessment.iter().flat_map(|assessment| &assessment.bundles).map(bundle).collect::<Value>(),
    })
}
