//! Audits the kernel by the configuration that is embedded in it.

use ampoule_admission::Manifest;
use ampoule_admission::archive::Contents;
use ampoule_base::text::excerpt;
use ampoule_base::{Size, files};
use anyhow::Result;
use flate2::bufread::GzDecoder;

use super::{Findings, Requirements, Rule};
use crate::image;
use crate::image::architecture::architecture_of;
use crate::kconfig::{Config, Setting};

/// CONFIG_IKCONFIG's marker, and the start of the gzip stream after it.
const MARKER: &[u8] = b"IKCFG_ST\x1f\x8b";
const MAX_CONFIG: Size = Size::mib(1);

/// Checks the kernel's command line and configuration, and returns the number of `=y` options.
pub(super) fn check(
    image: &Contents,
    requirements: &Requirements,
    findings: &mut Findings,
) -> Result<usize> {
    let (Some(boot), Some(kernel), Some(stated)) =
        (&image.manifest.boot, &image.kernel, &image.kernel_config)
    else {
        return Ok(0);
    };
    // One word such as `mitigations=off` would undo the configuration.
    let found = &boot.command_line;
    let expected = image::command_line(architecture_of(image.manifest.platform))?;
    if *found != expected {
        findings.add(Rule::CommandLine, format!("it is `{}`, not `{expected}`", excerpt(found)));
    }

    let Some(text) = embedded_config(&kernel.to_vec()?) else {
        findings.add(Rule::EmbeddedConfig, "the kernel does not carry exactly one configuration");
        return Ok(0);
    };
    if text.as_bytes() != stated.to_vec()? {
        findings.add(Rule::EmbeddedConfig, "kernel.config is not what the kernel carries");
    }
    let config = Config::parse(&text);
    let forbidden = forbidden_for(&image.manifest, requirements);
    for (rule, settings) in
        [(Rule::ForbiddenOption, &forbidden), (Rule::HardeningOption, &requirements.hardening)]
    {
        for setting in config.unmet(settings) {
            let name = &setting.name;
            let found = excerpt(config.value(&setting.name));
            findings
                .add(rule, format!("{name} is {found}, not {}. {}", setting.value, setting.reason));
        }
    }
    Ok(config.enabled_count())
}

/// Returns the settings that keep out of the kernel what this image must not have.
fn forbidden_for(manifest: &Manifest, requirements: &Requirements) -> Vec<Setting> {
    let mut forbidden = requirements.forbidden.clone();
    if manifest.has_root_disk() {
        forbidden
            .retain(|setting| requirements.ordinary.iter().all(|own| own.name != setting.name));
        forbidden
            .extend(requirements.ordinary.iter().filter(|setting| setting.value == "n").cloned());
        return forbidden;
    }
    let capabilities = &manifest.capabilities;
    let network =
        if capabilities.egress.is_empty() { &requirements.sealed } else { &requirements.net };
    forbidden.extend(network.iter().cloned());
    let for_shares =
        requirements.share.iter().filter(|setting| setting.value == "y" && !capabilities.shares);
    let reason = "Only an image whose recipe sets `shares` may have 9p.";
    forbidden.extend(for_shares.map(|setting| Setting {
        value: "n".into(),
        reason: reason.into(),
        ..setting.clone()
    }));
    forbidden
}

fn embedded_config(kernel: &[u8]) -> Option<String> {
    // A second marker could be a decoy.
    let [start] = memchr::memmem::find_iter(kernel, MARKER).collect::<Vec<_>>()[..] else {
        return None;
    };
    let gzip = GzDecoder::new(&kernel[start + MARKER.len() - 2..]);
    String::from_utf8(files::read_to_limit(gzip, MAX_CONFIG).ok()?).ok()
}
