//! `ampoule inspect`: a verified image on one screen.

use std::collections::BTreeSet;

use ampoule_admission::manifest::{Capabilities, Limits, Manifest, McpServer, Preparation, Start};
use ampoule_admission::statement::audit::AuditedFile;
use ampoule_admission::statement::provenance::Checkout;
use ampoule_admission::statement::{Audit, Predicate, Provenance, Resource, Sbom};
use ampoule_admission::{SignedScan, VerifiedImage, initrd, newest_scans};
use ampoule_base::Digest;
use ampoule_base::text::{list, printable, shell_word};
use ampoule_store::ImageRef;
use ampoule_store::diff::{listing_texts, visible};
use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::host::{Host, image_parser};
use crate::{printer, scans};

/// The version of the JSON that `inspect` prints.
const FORMAT: u32 = 1;
const FILES_SHOWN: usize = 6;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = image_parser())]
    image: ImageRef,
    /// Print JSON, with every file and the statements in full
    #[arg(long)]
    json: bool,
}

/// What `inspect` shows of an image. It has the first statement of each kind.
struct ImageSummary<'a> {
    image: &'a VerifiedImage,
    provenance: Option<&'a Provenance>,
    sbom: Option<&'a Sbom>,
    audit: Option<&'a Audit>,
    /// The image's regular files, executables first. It is `None` if they cannot be listed.
    files: Option<Vec<AuditedFile>>,
    kernel_options: usize,
}

pub fn run(host: &Host, options: &Options) -> Result<()> {
    let policy = host.policy()?;
    let image = host.admit("inspect", &options.image, &policy).inspect_err(|_| {
        // A scan may be the reason for the refusal, and is then wanted most.
        if let Ok(signed) = host.home.open_signed(&options.image, &policy) {
            for scan in newest_scans(&signed.attestations, Timestamp::now()) {
                printer::note(format_args!("scan {}", scans::summary(&scan).replace('\n', "\n  ")));
            }
        }
    })?;
    let summary = ImageSummary::of(&image)?;
    if options.json {
        printer::json(&summary.to_json())
    } else {
        printer::result(summary.to_text())
    }
}

impl<'a> ImageSummary<'a> {
    fn of(image: &'a VerifiedImage) -> Result<Self> {
        let config =
            image.kernel_config().map(|member| member.to_vec()).transpose()?.unwrap_or_default();
        let kernel_options =
            String::from_utf8_lossy(&config).lines().filter(|line| line.ends_with("=y")).count();
        let mut files = Vec::new();
        let listed = image.contents().for_each_entry(|entry| files.extend(initrd::files(&[entry])));
        files.sort_by_key(|file| !file.executable);
        let files = listed.ok().map(|()| files);
        let mut summary =
            Self { image, provenance: None, sbom: None, audit: None, files, kernel_options };
        for attestation in image.attestations().iter().rev() {
            match &*attestation.predicate {
                Predicate::Provenance(provenance) => summary.provenance = Some(provenance),
                Predicate::Sbom(sbom) => summary.sbom = Some(sbom),
                Predicate::Audit(audit) => summary.audit = Some(audit),
                _ => {}
            }
        }
        Ok(summary)
    }

    fn to_json(&self) -> Value {
        let attestations = self.image.attestations().iter().map(|attestation| {
            json!({
                "kind": attestation.predicate.kind(),
                "signer": attestation.signer,
                "credential": attestation.credential,
                "timestamp": attestation.timestamp,
                "predicate": attestation.statement.predicate,
            })
        });
        json!({
            "format": FORMAT,
            "measurement": self.image.measurement(),
            "manifest": self.image.manifest(),
            "signers": self.image.signers(),
            "kernel_options": self.kernel_options,
            "files": self.files,
            "scans": self.newest_scans().iter().map(scans::summary_json).collect::<Value>(),
            "attestations": attestations.collect::<Value>(),
        })
    }

    fn to_text(&self) -> String {
        let manifest = self.image.manifest();
        let Capabilities { limits, egress, shares, isolation, variables, .. } =
            &manifest.capabilities;
        let Limits { time, memory, input, output, tmp, processes } = limits;
        let mut rows = vec![
            ("measurement", self.image.measurement().to_string()),
            ("platform", manifest.platform.to_string()),
            ("signers", self.signers()),
        ];
        rows.extend(self.provenance.into_iter().flat_map(build_rows));
        rows.extend([
            ("components", self.sbom.map_or("no signed SBOM".into(), components)),
            ("audit", self.audit.map_or("no signed audit".into(), audit_summary)),
            ("scan", self.scans()),
            ("kernel", match &manifest.boot {
                Some(boot) => format!("{} options; {}", self.kernel_options, boot.command_line),
                None => "none; it is WebAssembly".into(),
            }),
            ("files", self.files.as_deref().map_or("its initrd or root disk is malformed".into(), files)),
            ("system calls", match manifest.boot {
                Some(_) => system_calls(&manifest.capabilities),
                None => "WASI preview 1, on files in memory".into(),
            }),
            ("limits", format!(
                "time {time}, memory {memory}, input {input}, output {output}, /tmp {tmp}, processes {processes}"
            )),
            ("network", if egress.is_empty() { "none".into() } else { printable(list(egress)) }),
            ("isolation", format!("{isolation:?} or stronger").to_lowercase()),
        ]);
        let grants = manifest.capabilities.all_grants();
        rows.push(("grants", if grants.is_empty() { "none".into() } else { list(grants) }));
        if !variables.is_empty() {
            rows.push(("variables", printable(format!("a caller may set {}", list(variables)))));
        }
        rows.extend(
            self.image
                .root()
                .map(|disk| ("root", format!("a read-only disk of {} bytes", disk.length()))),
        );
        rows.extend((!manifest.start.is_empty()).then(|| ("command", command(manifest))));
        rows.extend(shares.then(|| ("shares", "a call may share host folders, read-only".into())));
        rows.extend(
            manifest.tool.warm_up.iter().map(|call| ("warm-up", printable(call.args.join(" ")))),
        );
        rows.extend(manifest.preparation.iter().map(|work| ("preparation", preparation(work))));
        rows.extend(manifest.tool.usage.iter().map(|usage| ("usage", printable(&usage.args))));
        rows.extend(manifest.mcp.iter().map(|server| ("MCP server", server_needs(server))));
        let rows: Vec<_> = rows.into_iter().map(|(label, text)| [label.into(), text]).collect();
        format!(
            "{}: {}\n\n{}{}",
            manifest.tool,
            printable(&manifest.tool.description),
            printer::table(&rows),
            manifest.mcp.as_ref().map(listing).unwrap_or_default()
        )
    }

    fn newest_scans(&self) -> Vec<SignedScan<'_>> {
        newest_scans(self.image.attestations(), Timestamp::now())
    }

    /// Describes each party's newest scan.
    fn scans(&self) -> String {
        let newest = self.newest_scans();
        match newest.is_empty() {
            true => "no signed scan".into(),
            false => newest.iter().map(scans::summary).collect::<Vec<_>>().join("\n"),
        }
    }

    /// Describes each credential that signed, with its party and the kinds of statement.
    fn signers(&self) -> String {
        let all = self.image.attestations();
        let lines = all.iter().map(|attestation| {
            let same = all.iter().filter(|other| other.credential == attestation.credential);
            let kinds: BTreeSet<_> = same.map(|other| other.predicate.kind()).collect();
            format!("{} ({})\n{}", attestation.signer, list(kinds), attestation.credential)
        });
        lines.collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join("\n")
    }
}

fn preparation(work: &Preparation) -> String {
    let variables = work.environment.iter().map(|(name, value)| format!("{name}={value:?}"));
    let words = Vec::from_iter(variables.chain(work.args.iter().cloned()));
    let sharing = if work.reseed.is_some() { "it can reseed" } else { "it is never shared" };
    format!("starts before its call, and {sharing}; {}", printable(words.join(" ")))
        .trim_end_matches([';', ' '])
        .into()
}

fn server_needs(server: &McpServer) -> String {
    let life = if server.stateful {
        "stateful, if the policy agrees"
    } else {
        "a new sandbox for each call"
    };
    let lists = [("folders at", &server.folders), ("secrets in", &server.secrets)];
    let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
    lists.fold(life.into(), |text, (what, names)| {
        format!("{text}\nexpects {what} {}", printable(list(names)))
    })
}

/// Shows every word that a server's image tells a model. None is cut, since any could be the attack.
fn listing(server: &McpServer) -> String {
    let mut shown = String::from("\n\nMCP listing");
    // The server's own texts come first. Then each item's name comes with no text, and becomes the
    // heading of the fields whose names start with it.
    let mut heading = String::new();
    for (name, text) in listing_texts(&server.listing) {
        let is_first_heading = heading.is_empty() && text.is_empty();
        if let Some(field) = name.strip_prefix(&heading).filter(|_| !is_first_heading) {
            shown += &format!("\n  {}: {}", visible(field.trim_start()), visible(&text));
        } else {
            shown += &format!("\n\n{}", visible(&name));
            heading = name;
        }
    }
    shown
}

fn system_calls(capabilities: &Capabilities) -> String {
    let names = |calls| list(calls).replace(',', "");
    let Capabilities { syscalls, unavailable_syscalls, profile, .. } = capabilities;
    let profile = profile.iter().map(|name| format!(", from the profile {}", printable(name)));
    let mut text =
        format!("{}{}: {}", syscalls.len(), profile.collect::<String>(), names(syscalls));
    if !unavailable_syscalls.is_empty() {
        text += &format!("\nthese fail, and do not stop the tool: {}", names(unavailable_syscalls));
    }
    text
}

/// Describes how the program is started, with the caller's arguments as `ARGS`.
fn command(manifest: &Manifest) -> String {
    let Start { args, default_args, workdir, .. } = &manifest.start;
    let words = |words: &[String]| {
        words.iter().map(|word| format!(" {}", shell_word(word))).collect::<String>()
    };
    let mut text = format!("{}{} ARGS", shell_word(&manifest.tool.program), words(args));
    if !default_args.is_empty() {
        text += &format!(", which default to{}", words(default_args));
    }
    text + &workdir.iter().map(|folder| format!(", in {}", shell_word(folder))).collect::<String>()
}

/// Returns the table's rows on how the image was built.
fn build_rows(provenance: &Provenance) -> [(&'static str, String); 4] {
    let definition = &provenance.build_definition;
    let annotation = |resource: &Resource, key| {
        printable(resource.annotations.get(key).and_then(Value::as_str).unwrap_or(""))
    };
    let with_role = |roles: &'static [&str]| {
        definition
            .resolved_dependencies
            .iter()
            .filter(move |input| roles.contains(&&*annotation(input, "role")))
    };
    let sources = with_role(&["source", "patch", "prebuilt"]).map(|source| {
        let digest = source.sha256().as_ref().map(Digest::to_string).unwrap_or_default();
        let origin = if annotation(source, "role") == "prebuilt" { " (prebuilt)" } else { "" };
        format!("{} {}{origin} {digest}", printable(&source.name), annotation(source, "version"))
    });
    let flags = definition
        .internal_parameters
        .flags
        .iter()
        .map(|(of, flags)| printable(format!("{of}: {flags}")));
    [
        ("built from", provenance.checkouts().map(checkout).collect::<Vec<_>>().join("\n")),
        ("sources", sources.collect::<Vec<_>>().join("\n")),
        (
            "toolchain",
            format!("{} packages, each pinned by digest", with_role(&["toolchain"]).count()),
        ),
        ("flags", flags.collect::<Vec<_>>().join("\n")),
    ]
}

fn checkout(Checkout { repository, commit, dirty }: &Checkout) -> String {
    printable(format!(
        "{}, {}, {}",
        repository.as_deref().unwrap_or("no stated repository"),
        commit.as_deref().unwrap_or("no stated commit"),
        dirty.map_or("state unknown", |dirty| if dirty { "DIRTY" } else { "clean" }),
    ))
}

fn components(sbom: &Sbom) -> String {
    let all = sbom.all_components().into_iter().skip(sbom.metadata.component.iter().len());
    printable(list(all.map(|component| {
        format!("{}@{}", component.name, component.version.as_deref().unwrap_or("?"))
    })))
}

fn audit_summary(audit: &Audit) -> String {
    if audit.passed() {
        return format!("passed {} rules", audit.rules.len());
    }
    printable(format!("FAILED: {}", list(audit.findings.iter().map(|finding| &finding.message))))
}

fn files(files: &[AuditedFile]) -> String {
    let shown = files.iter().take(FILES_SHOWN).map(|file| {
        let kind = if file.executable { "executable" } else { "data" };
        format!("{} ({kind}, {} bytes)", printable(&file.path), file.size)
    });
    let rest = files.len().checked_sub(FILES_SHOWN).filter(|&rest| rest > 0);
    shown.chain(rest.map(|rest| format!("and {rest} more"))).collect::<Vec<_>>().join("\n")
}
