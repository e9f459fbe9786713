//! Runs the host's apt in a state folder of its own. apt checks the archive's signature, so each
//! digest that it reports is one that Debian signed.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs};

use ampoule_admission::component::debian::release_number;
use ampoule_base::Architecture;
use ampoule_base::text::{excerpt, printable_path};
use anyhow::{Context, Result, ensure};
use deb822_fast::{Deb822, Paragraph};
use jiff::Timestamp;
use xshell::{Shell, cmd};

use super::{STABLE, UNSTABLE};
use crate::cache::{Cache, Scratch};
use crate::pins::mirrors;
use crate::printer;
use crate::printer::Task;
use crate::process::stdout_of;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const SETTINGS: &str = r#"APT::Install-Recommends "false"; APT::Sandbox::User "root"; APT::Update::Error-Mode "any";
Acquire::Languages "none"; Acquire::ForceHash "SHA256"; Acquire::Retries "3";
"#;
/// The settings that are copied from the host's apt. They say how this host reaches its mirror, and
/// whether that mirror is known to lag.
const HOST_SETTINGS: [&str; 3] =
    ["Acquire::http::Proxy", "Acquire::https::Proxy", "Acquire::Check-Valid-Until"];

/// One of a suite's two indexes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Index {
    Binaries,
    Sources,
}

/// A fresh copy of one index of a suite, with its security updates.
pub struct Apt {
    state: Scratch,
    /// A shell whose variables point apt at the state folder.
    shell: Shell,
    /// A sentence for each part of the index that is past its date, and that the host's apt
    /// accepts.
    pub expired: Vec<String>,
}

impl Apt {
    /// Downloads the index into a new state folder.
    pub fn update(
        cache: &Cache,
        suite: &str,
        index: Index,
        architecture: Architecture,
    ) -> Result<Self> {
        let kind = if index == Index::Sources { "source" } else { "binary" };
        let _task =
            Task::start("Reading", &format!("Debian's index of {kind} packages in {suite}"));
        let mut apt = Self { state: cache.scratch()?, shell: Shell::new()?, expired: Vec::new() };
        let state = &apt.state.path;
        for folder in ["lists/partial", "archives/partial", "apt.conf.d", "preferences.d"] {
            fs::create_dir_all(state.join(folder))?;
        }
        fs::write(state.join("status"), "")?;
        fs::write(state.join("sources.list"), sources_list(suite, index, architecture)?)?;
        let folders = ["State", "Cache", "Etc"].map(|kind| format!("Dir::{kind} {state:?};\n"));
        let status = format!("Dir::State::status {:?};\n", state.join("status"));
        let name = architecture.debian_name();
        let architectures =
            format!("APT::Architecture \"{name}\"; APT::Architectures {{ \"{name}\"; }};\n");
        let of_host = stdout_of(cmd!(apt.shell, "apt-config dump {HOST_SETTINGS...}"))?;
        let settings = folders.concat() + &status + &architectures + SETTINGS + &of_host;
        fs::write(state.join("apt.conf"), settings)?;
        apt.shell.set_var("APT_CONFIG", state.join("apt.conf"));
        apt.shell.set_var("LC_ALL", "C");

        let is_code_name = release_number(suite).is_some_and(|number| !suite.contains(number));
        if !is_code_name && ![UNSTABLE, "unstable"].contains(&suite) {
            printer::note(format_args!(
                "warning: the suite {suite} is not a code name such as {STABLE}, so an SBOM could not tell scanners its release"
            ));
        }
        stdout_of(cmd!(apt.shell, "apt-get -qq update"))
            .with_context(|| format!("cannot read Debian's index of {suite}"))?;
        apt.expired = apt.find_expired()?;
        apt.expired.iter().for_each(|text| printer::note(format_args!("warning: {text}")));
        Ok(apt)
    }

    /// Returns the name of every package in the index, a line each.
    pub fn package_names(&self) -> Result<String> {
        stdout_of(cmd!(self.shell, "apt-cache pkgnames"))
    }

    /// Returns a line for each file that installing `packages` on an empty system would download.
    /// apt takes the `assumed` packages for installed, and so leaves out all that only they need.
    pub fn downloads_for(
        &self,
        packages: &BTreeSet<String>,
        assumed: &BTreeSet<&str>,
    ) -> Result<String> {
        let assumed = assumed.iter().copied().filter(|name| !packages.contains(*name)).collect();
        // Without their own dependencies, these records describe a system that is whole.
        let installed = |record: &Paragraph| {
            let fields =
                ["Package", "Version", "Architecture", "Multi-Arch", "Provides"].into_iter();
            let fields = fields.filter_map(|name| Some(format!("{name}: {}\n", record.get(name)?)));
            fields.collect::<String>() + "Status: install ok installed\n\n"
        };
        let status = self.state.path.join("assumed");
        fs::write(
            &status,
            self.newest_records(&assumed)?.iter().map(installed).collect::<String>(),
        )?;
        stdout_of(cmd!(
            self.shell,
            "apt-get -qq -o Dir::State::status={status} install --print-uris -- {packages...}"
        ))
    }

    /// Returns the record of the newest version of each of `names` that the index has.
    pub fn newest_records(&self, names: &BTreeSet<&str>) -> Result<Vec<Paragraph>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        // apt would read a name that it does not know as a pattern, or fail on it.
        let known = self.package_names()?;
        match &known.lines().filter(|name| names.contains(name)).collect::<Vec<_>>()[..] {
            [] => Ok(Vec::new()),
            wanted => self.records(&[&["show", "--no-all-versions", "--"], wanted].concat()),
        }
    }

    /// Runs `apt-cache` with `arguments`, and returns the records that it prints.
    pub fn records(&self, arguments: &[&str]) -> Result<Vec<Paragraph>> {
        let text = stdout_of(cmd!(self.shell, "apt-cache {arguments...}"))?;
        let records: Deb822 = text.parse().context("apt printed a record that cannot be read")?;
        Ok(records.into_iter().collect())
    }

    fn find_expired(&self) -> Result<Vec<String>> {
        let mut expired = Vec::new();
        for entry in fs::read_dir(self.state.path.join("lists"))? {
            let path = entry?.path();
            if !path.as_os_str().as_encoded_bytes().ends_with(b"Release") {
                continue;
            }
            let release = fs::read_to_string(path)?;
            let field =
                |name| release.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
            let until = field("Valid-Until:").map(|date| date.replace("UTC", "+0000"));
            let until = until.and_then(|date| jiff::fmt::rfc2822::parse(&date).ok());
            if let Some(until) = until.filter(|until| until.timestamp() < Timestamp::now()) {
                expired.push(format!(
                    "the mirror's index of {} expired on {}, so it lacks any later fix; it is used \
                     because this host's apt sets Acquire::Check-Valid-Until to false",
                    excerpt(field("Codename:").unwrap_or("a suite")),
                    until.date()
                ));
            }
        }
        expired.sort();
        Ok(expired)
    }
}

fn sources_list(suite: &str, index: Index, architecture: Architecture) -> Result<String> {
    let keyring = env::var_os("AMPOULE_DEBIAN_KEYRING").filter(|path| !path.is_empty());
    let keyring = std::path::absolute(keyring.map_or(PathBuf::from(KEYRING), PathBuf::from))?;
    ensure!(
        keyring.exists(),
        "Debian's keys are not at {}; run `sudo apt-get install debian-archive-keyring`",
        printable_path(&keyring)
    );
    let keyring = keyring
        .to_str()
        .filter(|path| !path.contains(|c: char| c.is_whitespace() || "[],#".contains(c)));
    let keyring = keyring.context("apt cannot read a keyring at that path; give it a plain one")?;

    let kind = if index == Index::Sources { "deb-src" } else { "deb" };
    let options = format!("arch={} signed-by={keyring}", architecture.debian_name());
    let line = |mirrors: &[String], suite: &str| {
        let mirror = mirrors
            .first()
            .context("this host knows no Debian mirror; set AMPOULE_DEBIAN_MIRROR")?;
        anyhow::Ok(format!("{kind} [{options}] {mirror} {suite} main\n"))
    };
    // Of two equal versions apt takes the first, and the main pool keeps its files longer.
    let mut list = line(&mirrors::DEBIAN, suite)?;
    // Fixes reach these suites, and additions such as backports, as ordinary uploads.
    if !["sid", "unstable", "experimental"].contains(&suite) && !suite.contains('-') {
        list += &line(&mirrors::DEBIAN_SECURITY, &format!("{suite}-security"))?;
    }
    Ok(list)
}
