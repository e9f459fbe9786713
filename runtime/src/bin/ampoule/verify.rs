//! `ampoule verify`: the verdict on an image, rule by rule.

use ampoule::attestations::{Assessment, BundleReport, Check, Policy, assess};
use ampoule::{AdmitError, ImageRef, Selector};
use anyhow::Result;
use serde_json::{Value, json};

use crate::failure::{refusal_code, status_of};
use crate::{Host, image_parser, printer, refusing_to};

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

struct Finding {
    image: ImageRef,
    /// Absent if the policy or the image could not even be read.
    assessment: Option<Assessment>,
    verdict: Result<()>,
}

pub fn run(host: &Host, options: &Options) -> Result<u8> {
    let Some(image) = options.image.clone() else { return verify_store(host, options.json) };
    let (finding, policy) = match host.policy() {
        Ok(policy) => (examine(host, image, &policy), Some(policy)),
        Err(error) => (Finding { image, assessment: None, verdict: Err(error.into()) }, None),
    };
    if options.json {
        printer::json(&to_json(&finding, policy.as_ref()))?;
    } else if let Some(assessment) = &finding.assessment {
        printer::result(to_text(&finding.image, assessment))?;
    }
    finding.verdict.map(|()| 0)
}

fn verify_store(host: &Host, as_json: bool) -> Result<u8> {
    let policy = host.policy()?;
    let (mut records, mut status) = (Vec::new(), 0);
    for stored in host.home.store().list()? {
        let image = ImageRef::Stored(stored.name, Selector::Measurement(stored.measurement));
        let finding = examine(host, image, &policy);
        records.push(to_json(&finding, Some(&policy)));
        if !as_json {
            let verdict = if finding.verdict.is_ok() { "admitted" } else { "refused " };
            let place = if stored.current { "  (current)" } else { "" };
            printer::result(format_args!("{verdict}  {}{place}", finding.image))?;
        }
        if let Err(error) = finding.verdict {
            printer::error(format_args!("{error:#}"));
            status = status_of(&error).max(status);
        }
    }
    if as_json {
        printer::json(&json!({ "format": FORMAT, "admitted": status == 0, "images": records }))?;
    } else if records.is_empty() {
        printer::note("the store is empty");
    }
    Ok(status)
}

fn examine(host: &Host, image: ImageRef, policy: &Policy) -> Finding {
    let assessed =
        host.home.read(&image).map(|(candidate, expected)| assess(&candidate, policy, &expected));
    let (verdict, assessment) = match assessed {
        Ok(it) => {
            (it.verdict.as_ref().map(drop).map_err(|it| AdmitError::Refused(it.clone())), Some(it))
        }
        Err(error) => (Err(error), None),
    };
    Finding { verdict: refusing_to("admit", &image, verdict), image, assessment }
}

fn to_text(image: &ImageRef, assessment: &Assessment) -> String {
    let rules = assessment.checks.iter().map(|check| {
        let mark = if check.outcome.is_ok() { "  pass" } else { "  FAIL" };
        [mark.into(), check.rule.to_string(), detail(check)]
    });
    let ignored = assessment.bundles.iter().filter_map(|BundleReport { file, outcome }| {
        Some(["  skip".into(), "bundle".into(), format!("{file}: {}", outcome.as_ref().err()?)])
    });
    let verdict = if assessment.verdict.is_ok() { "admitted" } else { "refused" };
    let name = assessment.manifest.as_ref().map_or(image.to_string(), |it| it.tool.to_string());
    let table = printer::table(&rules.chain(ignored).collect::<Vec<_>>());
    format!("{verdict}: {name}\n  {}\n{table}", assessment.measurement)
}

fn detail(check: &Check) -> String {
    check.outcome.clone().unwrap_or_else(|refusal| refusal.to_string())
}

/// docs/formats.md promises this shape. Fields may be added, and never change.
fn to_json(finding: &Finding, policy: Option<&Policy>) -> Value {
    let assessment = finding.assessment.as_ref();
    let tool = assessment.and_then(|it| it.manifest.as_ref()).map(|manifest| &manifest.tool);
    let rule = |check: &Check| json!({ "rule": check.rule.to_string(), "passed": check.outcome.is_ok(), "detail": detail(check) });
    let bundle = |BundleReport { file, outcome }: &BundleReport| match outcome {
        Ok(it) => json!({
            "file": file,
            "trusted": true,
            "kind": it.predicate.kind(),
            "signer": it.signer,
            "credential": it.credential,
            "timestamp": it.timestamp,
        }),
        Err(fault) => {
            json!({ "file": file, "trusted": false, "code": fault.code(), "detail": fault.to_string() })
        }
    };
    json!({
        "format": FORMAT,
        "image": finding.image.to_string(),
        "admitted": finding.verdict.is_ok(),
        "measurement": assessment.map(|it| it.measurement),
        "tool": tool.map(|it| json!({ "name": it.name, "version": it.version, "revision": it.revision })),
        "signers": assessment.and_then(|it| it.verdict.as_ref().ok()).map_or(&[][..], |it| it.signers()),
        "policy": policy.map(Policy::digest),
        "refusal": finding.verdict.as_ref().err().map(|error| {
            json!({ "code": refusal_code(error).unwrap_or("error"), "message": format!("{error:#}") })
        }),
        "rules": assessment.iter().flat_map(|it| &it.checks).map(rule).collect::<Value>(),
        "bundles": assessment.iter().flat_map(|it| &it.bundles).map(bundle).collect::<Value>(),
    })
}
