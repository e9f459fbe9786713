//! Resolves Debian packages with the host's apt, in a state folder of its own. apt checks the
//! archive's signature, so each digest is one that Debian signed.

use std::fs;
use std::path::Path;
use std::process::Command;

use ampoule_attestations::Digest;
use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;

use crate::cache::Cache;
use crate::pins::{self, Location, Pin, mirrors};
use crate::printer::Task;
use crate::process::stdout_of;
use crate::toolchain::DebianWishes;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub fn resolve(cache: &Cache, wishes: &DebianWishes, old: &[Pin]) -> Result<Vec<Pin>> {
    let _task = Task::start("Resolving", "Debian packages");
    let mirror = mirrors::DEBIAN
        .first()
        .context("this host knows no Debian mirror; set AMPOULE_DEBIAN_MIRROR")?;
    ensure!(
        Path::new(KEYRING).exists(),
        "Debian's keys are missing; run `sudo apt-get install debian-archive-keyring`"
    );

    let scratch = cache.scratch()?;
    let state = &scratch.path;
    for folder in ["lists/partial", "archives/partial", "apt.conf.d", "preferences.d"] {
        fs::create_dir_all(state.join(folder))?;
    }
    fs::write(state.join("status"), "")?;
    fs::write(
        state.join("sources.list"),
        format!("deb [arch=amd64 signed-by={KEYRING}] {mirror} {} main", wishes.suite),
    )?;
    let folders =
        ["State", "Cache", "Etc"].map(|kind| format!("Dir::{kind} {state:?};\n")).concat();
    let settings = r#"APT::Architecture "amd64"; APT::Install-Recommends "false"; APT::Sandbox::User "root";
        Acquire::Languages "none"; Acquire::ForceHash "SHA256"; APT::Update::Error-Mode "any";"#;
    fs::write(
        state.join("apt.conf"),
        format!("{folders}Dir::State::status {:?};\n{settings}", state.join("status")),
    )?;

    let apt = |arguments: &[&str]| {
        let mut apt = Command::new("apt-get");
        apt.env("APT_CONFIG", state.join("apt.conf")).arg("-qq").args(arguments);
        apt
    };
    stdout_of(&mut apt(&["update"]))?;
    let listing = stdout_of(apt(&["install", "--print-uris", "--"]).args(&wishes.packages))?;
    let parse =
        |line| pin_from(line).with_context(|| format!("apt printed an unexpected line: {line}"));
    let mut resolved = listing.lines().map(parse).collect::<Result<Vec<_>>>()?;
    resolved.retain(|pin| !wishes.alone || wishes.packages.contains(&pin.name));
    resolved.sort_by(|a, b| a.name.cmp(&b.name));

    // An unchanged package keeps its snapshot date, so that the lock's diff shows only news.
    let keep_old = |new: Pin| {
        pins::find(old, &new.name, &new.version)
            .filter(|old| old.digest == new.digest)
            .cloned()
            .unwrap_or(new)
    };
    Ok(resolved.into_iter().map(keep_old).collect())
}

/// Reads `'URL' NAME_VERSION_ARCH.deb SIZE SHA256:HEX`.
fn pin_from(line: &str) -> Option<Pin> {
    let [url, file, _size, hash] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
    let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    let path = decode(url.trim_matches('\'').rsplit_once("/pool/")?.1)?;
    let mut parts = file.split('_');
    Some(Pin {
        name: parts.next()?.into(),
        version: decode(parts.next()?)?,
        digest: Digest::from_hex(hash.strip_prefix("SHA256:")?).ok()?,
        locations: Location::with_snapshots(&[Location::Debian(format!("pool/{path}"))]),
    })
}
