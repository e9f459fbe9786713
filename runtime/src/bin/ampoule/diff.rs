//! `ampoule diff`: what the reviewer of an update needs to know.

use ampoule_admission::SignedImage;
use ampoule_base::text::{excerpt, printable};
use ampoule_store::diff::{Change, Section, visible, word_by_word};
use ampoule_store::{AdmitError, HostPolicy, ImageRef};
use anyhow::Result;
use serde_json::{Value, json};

use crate::host::{Host, image_parser, refusing_to};
use crate::printer;

/// The version of the JSON that `diff` prints.
const FORMAT: u32 = 1;
/// The most changed files that the text lists, since an update of Python changes hundreds. A change
/// that widens what the tool may do is never left out.
const FILES_SHOWN: usize = 40;

#[derive(clap::Args)]
pub struct Options {
    /// The image in use; it may be revoked
    #[arg(value_name = "A", value_parser = image_parser())]
    old: ImageRef,
    /// The image that would replace it
    #[arg(value_name = "B", value_parser = image_parser())]
    new: ImageRef,
    /// Print JSON, with every change
    #[arg(long)]
    json: bool,
}

pub fn run(host: &Host, options: &Options) -> Result<()> {
    let policy = host.policy()?;
    let old = open(host, &options.old, &policy)?;
    let new = open(host, &options.new, &policy)?;
    let changes = ampoule_store::diff::images(&old, &new)?;
    if !options.json {
        return printer::result(to_text(&old, &new, &changes));
    }
    printer::json(&json!({
        "format": FORMAT,
        "old": summary(&old),
        "new": summary(&new),
        "widens": changes.iter().any(|change| change.widens),
        "changes": changes,
    }))
}

fn open(host: &Host, image: &ImageRef, policy: &HostPolicy) -> Result<SignedImage> {
    let signed = host.home.read(image).and_then(|(candidate, expected)| {
        policy.open_signed(&candidate, &expected).map_err(AdmitError::Refused)
    });
    let signed = refusing_to("open", image, signed)?;
    if !signed.inventory.has_sbom() {
        printer::warning(format_args!(
            "{image} has no trusted SBOM, so components are not compared"
        ));
    }
    Ok(signed)
}

fn summary(image: &SignedImage) -> Value {
    let tool = &image.contents.manifest.tool;
    let refusal = image.refusal.as_ref();
    json!({
        "measurement": image.measurement,
        "tool": { "name": tool.name, "version": tool.version, "revision": tool.revision },
        "has_sbom": image.inventory.has_sbom(),
        "refusal": refusal.map(|refusal| json!({ "code": refusal.code(), "message": refusal.to_string() })),
    })
}

fn to_text(old: &SignedImage, new: &SignedImage, changes: &[Change]) -> String {
    let mut lines = Vec::new();
    for (label, image) in [("A", old), ("B", new)] {
        lines.push(format!("{label}  {}  {}", image.contents.manifest.tool, image.measurement));
        lines.extend(
            image.refusal.iter().map(|refusal| format!("   the policy refuses it: {refusal}")),
        );
    }
    let (widening, others) = changes.split_at(changes.partition_point(|change| change.widens));
    lines.push(match (widening, others) {
        ([], []) => "\nThey do not differ.".into(),
        ([], _) => "\nNothing widens what the tool may do.".into(),
        _ => "\nWidens what the tool may do".into(),
    });
    lines.extend(
        widening.iter().map(|change| format!("  {}: {}", change.section.title(), line(change))),
    );
    for section in others.chunk_by(|left, right| left.section == right.section) {
        lines.push(format!("\n{}", section[0].section.title()));
        let most = if section[0].section == Section::Files { FILES_SHOWN } else { usize::MAX };
        lines.extend(section.iter().take(most).map(|change| format!("  {}", line(change))));
        let hidden = section.len().saturating_sub(most);
        lines.extend((hidden > 0).then(|| format!("  and {hidden} more, which --json lists")));
    }
    lines.join("\n")
}

/// Describes one change in a line. Values are never cut, since the part that was left out could be
/// the one that changed.
fn line(Change { section, name, old, new, .. }: &Change) -> String {
    if *section == Section::Listing {
        let name = visible(name);
        return match (old, new) {
            (Some(old), Some(new)) => format!("~ {name}: {}", word_by_word(old, new)),
            (Some(old), None) => format!("- {name} {}", visible(old)),
            (None, new) => format!("+ {name} {}", visible(new.as_deref().unwrap_or_default())),
        };
    }
    let name = excerpt(name);
    // A file is listed because its digest or mode changed. The digest itself tells a reader
    // nothing.
    let shown = |value: &String| match value.split_once(", sha256:") {
        Some((mode_and_size, _digest)) if *section == Section::Files => {
            format!("({mode_and_size})")
        }
        _ => value.clone(),
    };
    let text = match (old.as_ref().map(shown), new.as_ref().map(shown)) {
        (Some(old), Some(new)) if old == new => format!("~ {name} {new}"),
        (Some(old), Some(new)) => format!("~ {name} {old} -> {new}"),
        (Some(old), None) => format!("- {name} {old}"),
        (None, new) => format!("+ {name} {}", new.as_deref().unwrap_or_default()),
    };
    printable(text.trim_end())
}
