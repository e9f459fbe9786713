//! Audits each program in the initrd by its contents.

use ampoule_admission::initrd::Entry;
use ampoule_admission::manifest::Platform;
use ampoule_base::text::excerpt;
use auditable_serde::VersionInfo;
use object::elf;

use super::{Findings, Rule, module};
use crate::forbidden_programs::{Linkage, is_for, is_loadable, shell_or_debugger};
use crate::image::architecture::architecture_of;
use crate::image::initrd::RUNNER;

const MAX_AUDITABLE_JSON: usize = 8 << 20;

pub(super) fn is_program(contents: &[u8]) -> bool {
    contents.starts_with(&elf::ELFMAG) || contents.starts_with(b"\0asm")
}

/// Returns the crates that cargo-auditable recorded in `program`.
pub fn auditable_data(program: &[u8]) -> Option<VersionInfo> {
    auditable_info::audit_info_from_slice(program, MAX_AUDITABLE_JSON).ok()
}

/// Checks a file of a root disk. Whole packages bring scripts, and code that a guest cannot load.
pub(super) fn check_on_disk(entry: &Entry, platform: Platform, findings: &mut Findings) {
    if entry.kind().is_file() && is_loadable(&entry.contents, architecture_of(platform)) {
        check(entry, platform, findings);
    }
}

pub(super) fn check(entry: &Entry, platform: Platform, findings: &mut Findings) {
    if !entry.is_executable() && !is_program(&entry.contents) {
        return;
    }
    let mut report =
        |rule, problem: &str| findings.add(rule, format!("{} {problem}", excerpt(&entry.path)));
    if let Some(what) = shell_or_debugger(&entry.path, &entry.contents) {
        report(Rule::ShellOrDebugger, &format!("is {what}"));
    }
    if platform == Platform::WasiP1 {
        return module::check(&entry.contents, report);
    }
    let Ok(linkage) = Linkage::of(&entry.contents) else {
        return report(
            Rule::ExecutableStack,
            "is not a 64-bit ELF program, so its stack cannot be checked",
        );
    };
    if !is_for(&entry.contents, architecture_of(platform)) {
        report(
            Rule::Processor,
            &format!("is not for {platform}; a script must compile it with $CC"),
        );
    }
    if linkage.executable_stack {
        report(Rule::ExecutableStack, "has an executable stack; link it with -z noexecstack");
    }
    if entry.path == RUNNER {
        if linkage.dynamic {
            report(Rule::StaticRunner, "is dynamically linked");
        }
        if !linkage.position_independent {
            report(Rule::StaticRunner, "has a fixed address");
        }
        if auditable_data(&entry.contents).is_none_or(|data| data.packages.is_empty()) {
            report(Rule::AuditableRunner, "lacks its cargo-auditable data");
        }
    }
}
