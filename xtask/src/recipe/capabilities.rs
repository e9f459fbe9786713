//! Turns what a recipe says that its tool may do into the manifest's capabilities.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ampoule_admission::egress::EgressRule;
use ampoule_admission::manifest::{
    Capabilities, Grant, Isolation, Limits, Platform, Syscall, UnknownSyscall,
};
use ampoule_base::toml_file::TomlFile;
use ampoule_base::{Size, Span};
use anyhow::{Result, bail};
use serde::Deserialize;
use toml::Spanned;

use super::profile::{self, Profile};

/// The default limit on threads and processes with the grant `subprocesses`. Under gVisor a library
/// may start a thread for each of the host's processors.
const GRANTED_PROCESSES: u32 = 128;

pub(super) struct RawCapabilities {
    pub isolation: Option<Isolation>,
    pub egress: Vec<EgressRule>,
    pub shares: bool,
    pub grants: BTreeSet<Grant>,
    pub variables: BTreeSet<String>,
    pub profile: Option<Profile>,
    pub limits: Option<Spanned<RawLimits>>,
    pub syscalls: Option<Spanned<RawSyscalls>>,
}

pub(super) type RawSyscalls = BTreeMap<String, Vec<Spanned<String>>>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RawLimits {
    time: Option<Span>,
    memory: Option<Size>,
    input: Option<Size>,
    output: Option<Size>,
    tmp: Option<Size>,
    processes: Option<u32>,
}

impl RawCapabilities {
    pub fn resolve(
        self,
        file: &TomlFile,
        platform: Platform,
        has_root_disk: bool,
    ) -> Result<Capabilities> {
        let (limits_span, raw_limits) = or_default(self.limits);
        let limits = raw_limits.resolve(self.grants.contains(&Grant::Subprocesses));
        limits.check().map_err(|message| file.error_at(limits_span, message))?;
        let weakest = if platform.is_linux() { Isolation::Gvisor } else { Isolation::Wasm };
        let mut capabilities = Capabilities::new(limits, self.isolation.unwrap_or(weakest));
        capabilities.egress = self.egress;
        capabilities.shares = self.shares;
        capabilities.variables = self.variables;
        capabilities.grants = self.grants;
        capabilities.grants = capabilities.all_grants();

        let (span, listed) = or_default(self.syscalls);
        capabilities.syscalls = parse_syscalls(file, &listed)?;
        if let Some(profile) = self.profile {
            capabilities.profile = Some(profile.name().into());
            capabilities.syscalls.extend(profile.syscalls(limits.processes > 1));
        }
        if capabilities.syscalls.is_empty() && platform.is_linux() {
            bail!(file.error_at(
                span,
                "list the tool's system calls under [syscalls], as \"reason\" = [\"name\", …]; start with \
                 exit = [\"exit_group\"], and `cargo xtask learn` finds the rest; or write profile = \"ordinary\""
            ));
        }
        // These stay when `learn` replaces the profile of a recipe that `new-recipe` wrote.
        if has_root_disk || self.profile.is_some() {
            capabilities.unavailable_syscalls =
                &profile::unavailable_syscalls() - &capabilities.syscalls;
        }
        if let Some(architecture) = platform.architecture() {
            capabilities.syscalls.retain(|call| call.has_meaning_on(architecture));
            capabilities.unavailable_syscalls.retain(|call| call.number_on(architecture).is_ok());
        }
        Ok(capabilities)
    }
}

impl RawLimits {
    fn resolve(self, has_subprocesses: bool) -> Limits {
        Limits {
            time: self.time.unwrap_or(Span::seconds(60)),
            memory: self.memory.unwrap_or(Size::mib(256)),
            input: self.input.unwrap_or(Size::mib(64)),
            output: self.output.unwrap_or(Size::mib(64)),
            tmp: self.tmp.unwrap_or(Size::mib(16)),
            processes: self.processes.unwrap_or(if has_subprocesses {
                GRANTED_PROCESSES
            } else {
                1
            }),
        }
    }
}

/// Returns a table with its place in the file, or an empty one.
pub(super) fn or_default<T: Default>(table: Option<Spanned<T>>) -> (Range<usize>, T) {
    table.map(|table| (table.span(), table.into_inner())).unwrap_or_default()
}

fn parse_syscalls(file: &TomlFile, listed: &RawSyscalls) -> Result<BTreeSet<Syscall>> {
    let parse = |name: &Spanned<String>| {
        name.get_ref()
            .parse()
            .map_err(|error: UnknownSyscall| file.error_at(name.span(), error.to_string()))
    };
    Ok(listed.values().flatten().map(parse).collect::<Result<_, _>>()?)
}
